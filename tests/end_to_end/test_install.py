"""The install steps of docs/service.md, run as written on copy-on-write system directories."""

import os
import re
import select
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from paho.mqtt import publish

from tests.support.pages import PageClient
from tests.support.servers import LOOPBACK
from tests.support.waiting import wait_until

REPOSITORY = Path(__file__).parents[2]
PASSWORD = "hunter2"
MOUNT_SCRIPT = """
for name in etc opt usr var; do
    mkdir -p $name/upper $name/work
    mount -t overlay -o lowerdir=/$name,upperdir=$name/upper,workdir=$name/work overlay /$name
done
# No step may reach the machine's own service manager.
mkdir -p /usr/local/sbin
printf '#!/bin/sh\\n' >/usr/local/sbin/systemctl
printf '#!/bin/sh\\nexec "$@"\\n' >/usr/local/sbin/sudo
chmod +x /usr/local/sbin/systemctl /usr/local/sbin/sudo
echo mounted
exec cat
"""
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

pytestmark = pytest.mark.skipif(
    os.environ.get("CI") != "true", reason="downloads and installs everything; set CI=true"
)


@pytest.fixture
def start_command(tmp_path):
    """Yield a function that starts a shell command in a private mount namespace."""
    arguments = ["unshare", "--mount", "sh", "-ec", MOUNT_SCRIPT]
    pipe = subprocess.PIPE
    with subprocess.Popen(arguments, cwd=tmp_path, stdin=pipe, stdout=pipe) as holder:
        if holder.stdout.readline() != b"mounted\n":
            pytest.skip("requires root, mount namespaces and overlayfs")
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PYTHON", "LOADLENS", "NUMBA"))
        } | {"PATH": SYSTEM_PATH}
        prefix = ["nsenter", f"--target={holder.pid}", "--mount", f"--wd={REPOSITORY}", "sh", "-c"]
        yield lambda command, **options: subprocess.Popen(
            [*prefix, command], env=environment, start_new_session=True, **options
        )
    subprocess.run(["rm", "-rf", "etc", "opt", "usr", "var"], cwd=tmp_path, check=True)


def run_in_terminal(start_command, command, answers=(), expected_exit_code=0):
    """Run `command` and return its output. A prompt gets its entry in `answers`, or Enter."""
    controller, terminal = os.openpty()
    process = start_command(command, stdin=terminal, stdout=terminal, stderr=terminal)
    os.close(terminal)
    output = ""
    with os.fdopen(controller, "r+b", buffering=0) as stream, suppress(OSError):  # EIO at the exit
        while chunk := stream.read(65536):
            output += chunk.decode(errors="replace")
            if output.endswith(": ") and not select.select([stream], [], [], 0.2)[0]:
                prompt = output.splitlines()[-1]
                answer = next((answers[text] for text in answers if text in prompt), "")
                stream.write(f"{answer}\n".encode())
    assert process.wait() == expected_exit_code, output
    return output


def test_documented_install_ends_in_an_unprivileged_daemon_with_a_password(
    tmp_path, start_command, start_mosquitto, program
):
    passwords = tmp_path / "passwords"
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", passwords, "me", PASSWORD], check=True)
    broker = start_mosquitto("allow_anonymous false", f"password_file {passwords}")
    payload = '{"ENERGY": {"Total": 12.5, "Power": 300}}'
    publish.single(
        "tele/meter/SENSOR",
        payload,
        qos=1,
        retain=True,
        hostname=LOOPBACK,
        port=broker.port,
        auth={"username": "me", "password": PASSWORD},
    )

    manual = (REPOSITORY / "docs/service.md").read_text()
    steps = re.search(r"(?m)(^    sudo .*\n)+", manual)[0].splitlines()
    answers = {"The broker": broker.url, "username": "me", "password": PASSWORD}
    for step in steps:
        run_in_terminal(start_command, step, answers)
    assert steps[-1].split() == ["sudo", "systemctl", "enable", "--now", "loadlens"]

    unit_text = run_in_terminal(start_command, "cat /etc/systemd/system/loadlens.service")
    unit = dict(re.findall(r"(?m)^(\w+)=(.*?)\r?$", unit_text))
    assert "time-sync.target" in unit["After"].split()
    run_in_terminal(start_command, "sed -i 's/^port = 8321/port = 0/' /etc/loadlens/loadlens.toml")
    log_path = tmp_path / "daemon.log"
    with log_path.open("w") as log:
        daemon = start_command(
            # A read-only /etc with one writable path, as under ProtectSystem=strict.
            f"cd / && umask {unit['UMask']} && exec unshare --mount sh -ec '"
            f"mount --bind {unit['ReadWritePaths']} {unit['ReadWritePaths']};"
            " mount -o remount,bind,ro /etc;"
            f" exec setpriv --reuid {unit['User']}"
            f" --regid {unit['Group']} --clear-groups --no-new-privs --reset-env"
            f" {unit['ExecStart']}'",
            stderr=log,
        )
    try:
        wait_until(
            lambda: '"ready"' in log_path.read_text() or daemon.poll(), "ready", timeout_s=120
        )
        assert daemon.poll() is None, log_path.read_text()
        page = PageClient(re.search(r'"url": "(.*?)"', log_path.read_text())[1])
        page.fetch_token()
        assert "Saved" in page.post("setup-tariff", price="0.37").text
        command = "cd /etc/loadlens && stat -c '%U %a' loadlens.toml && cat loadlens.toml"
        assert re.match(r"(?s)root 660.*price = 0.37", run_in_terminal(start_command, command))
        wait_until(lambda: log_path.read_text().count('"ready"') == 2, "the new session")
        run_in_terminal(start_command, "sudo loadlens backup /var/tmp/backup.db")
        run_in_terminal(start_command, "sudo loadlens restore /var/tmp/backup.db")
        wait_until(lambda: log_path.read_text().count('"ready"') == 3, "the restart")
        daemon.terminate()
        assert daemon.wait(60) == 0
    finally:
        daemon.kill()

    run_in_terminal(start_command, "chmod 0600 /etc/loadlens/loadlens.mqtt-password")
    output = run_in_terminal(start_command, "sudo loadlens check", expected_exit_code=1)
    assert "the user loadlens cannot read /etc/loadlens/loadlens.mqtt-password" in output
