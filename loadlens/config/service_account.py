"""What the installed service can access, for commands that run as root and can access anything."""

import os
import pwd
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
lazy import subprocess

UNIT_DIRECTORY = Path("/etc/systemd/system")
# The units set ProtectHome and PrivateTmp.
HIDDEN_DIRECTORIES = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")


def find_service_account(config_path: Path) -> pwd.struct_passwd | None:
    """Return the account of the service that runs `config_path`, if this process runs as root.

    That is the owner of `state` beside the config, which the installer links to the store.
    """
    with suppress(OSError, KeyError):
        if os.geteuid() == 0 and (uid := config_path.with_name("state").stat().st_uid):
            return pwd.getpwuid(uid)
    return None


def can_access(account: pwd.struct_passwd, path: Path, *, write: bool = False) -> bool:
    """Return whether the service, running as `account`, can read `path` or else `write` to it."""
    if _is_hidden(path):
        return False
    result = subprocess.run(
        ["test", "-w" if write else "-r", path.absolute()],
        user=account.pw_uid,
        group=account.pw_gid,
        extra_groups=os.getgrouplist(account.pw_name, account.pw_gid),
    )
    return result.returncode == 0


def find_restricting_account(config_path: Path) -> pwd.struct_passwd | None:
    """Return the account of an installed service that can write to `config_path`, for root only.

    Root must not follow such a config to a file that the account cannot access.
    """
    account = find_service_account(config_path)
    is_writable = (
        account and read_units(config_path) and can_access(account, config_path, write=True)
    )
    return account if is_writable else None


def iter_access_failures(
    account: pwd.struct_passwd, keys_by_path: Mapping[Path, str], state_dir: Path
) -> Iterator[str]:
    """Yield a message if `account` cannot write to `state_dir`, and for each unreadable file.

    `keys_by_path` gives each file's config key.
    """
    for path, key in keys_by_path.items():
        if path.exists() and not can_access(account, path):
            remedy = _describe_remedy(path, account)
            yield f"{key}: the user {account.pw_name} cannot read {path}. {remedy}"
    if state_dir.exists() and not can_access(account, state_dir, write=True):
        yield (
            f"state_dir: the user {account.pw_name} cannot write to {state_dir}. "
            "Use the unit's StateDirectory, owned by that user"
        )


def list_credentials(config_path: Path) -> set[str]:
    """Return the names of the files that the unit for `config_path` passes as credentials."""
    pattern = r"^(?:Load|Set)Credential\w*=([^:\s]+)"
    return set(re.findall(pattern, read_units(config_path), re.MULTILINE))


def read_units(config_path: Path) -> str:
    """Return the text of the installed unit for `config_path`, followed by its drop-ins."""
    instance = config_path.stem
    names = ["loadlens"] if instance == "loadlens" else ["loadlens@", f"loadlens@{instance}"]
    return "\n".join(
        path.read_text(encoding="utf-8", errors="replace")
        for name in names
        for pattern in (f"{name}.service", f"{name}.service.d/*.conf")
        for path in UNIT_DIRECTORY.glob(pattern)
        if path.is_file()
    )


def _is_hidden(path: Path) -> bool:
    """Return whether an installed unit's sandbox hides `path`."""
    is_installed = (UNIT_DIRECTORY / "loadlens.service").exists()
    return is_installed and any(map(path.resolve().is_relative_to, HIDDEN_DIRECTORIES))


def _describe_remedy(path: Path, account: pwd.struct_passwd) -> str:
    if _is_hidden(path):
        return "The unit hides that directory, so move the file to /etc/loadlens"
    return f"Run `chgrp {account.pw_gid} {path}` and `chmod g+r {path}`, and check its directory"
