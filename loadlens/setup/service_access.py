"""Sharing files with the installed service, and checking that it has what its config names."""

import os
import pwd
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from loadlens.config import service_account
from loadlens.config.endpoints import read_secret
from loadlens.config.settings import Config, find_required_files
from loadlens.setup.check_results import CheckResult

ENVIRONMENT_SECRETS = (
    "mqtt.password",
    "influxdb.password",
    "influxdb.token",
    "web.password",
    "home_assistant.token",
    "notifications.urls",
)


def share_file(path: Path, account: pwd.struct_passwd, *, write: bool = False) -> None:
    """Let the group of `account` read `path`, and optionally `write` to it."""
    os.chown(path, -1, account.pw_gid)
    path.chmod(path.stat().st_mode | (0o060 if write else 0o040))


def check_service_access(config_path: Path, config: Config) -> Iterator[CheckResult]:
    """Yield a failure for each file or secret of `config` that root has and the service lacks."""
    account = service_account.find_service_account(config_path)
    if account is None:
        return
    unit_text = service_account.read_units(config_path)
    text = config_path.read_text(encoding="utf-8-sig")
    files = {config_path: "the config"} | find_required_files(config, text, config_path)
    failures = list(service_account.iter_access_failures(account, files, config.state_dir))
    tables = tomllib.loads(text)
    for secret in ENVIRONMENT_SECRETS:
        table, key = secret.split(".")
        is_used = table in tables and f"{key}_file" not in tables[table]
        is_passed = re.search(r"^Environment(File=|=.*LOADLENS_)", unit_text, re.MULTILINE)
        if unit_text and is_used and not is_passed and read_secret(secret, None):
            failures.append(f"{secret} is only in this shell's environment. Set {secret}_file")
    for failure in failures:
        yield CheckResult("FAIL", "service", failure)
    if not failures:
        yield CheckResult("ok", "service", f"the user {account.pw_name} has access to every file")
