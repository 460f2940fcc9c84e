"""The shipped systemd units, and the daemon under the restrictions that they impose."""

import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

import loadlens
from tests.support.installation import (
    DaemonProcess,
    make_constant_load_messages,
    publish_messages,
    read_stored_points,
    write_config,
)
from tests.support.skipping import skip_unless_in_ci
from tests.support.waiting import wait_until

REPOSITORY = Path(__file__).parents[2]
DEPLOY_DIRECTORY = REPOSITORY / "deploy"
UNITS = ["loadlens.service", "loadlens@.service"]
NOBODY_UID = 65534


@pytest.mark.parametrize("name", UNITS)
def test_systemd_verifies_the_unit_and_rates_its_exposure_low(tmp_path, program, name):
    unit = tmp_path / name.replace("@", "@north")
    text = (DEPLOY_DIRECTORY / "systemd" / name).read_text()
    unit.write_text(text.replace("/opt/loadlens/bin/loadlens", sys.executable))

    def run_systemd_analyze(*arguments):
        command = [program("systemd-analyze"), *arguments, unit]
        result = subprocess.run(command, capture_output=True, text=True, check=True)
        return result.stdout + result.stderr

    assert "loadlens" not in run_systemd_analyze("verify")
    exposure = re.search(
        r"exposure level for \S+ ([\d.]+)", run_systemd_analyze("security", "--offline=true")
    )
    assert float(exposure[1]) <= 2.5


def test_template_unit_differs_only_in_instance_names():
    single, template = (
        (DEPLOY_DIRECTORY / "systemd" / name).read_text().splitlines() for name in UNITS
    )
    differing = [
        line for line, unit_line in zip(template, single, strict=True) if line != unit_line
    ]
    assert [line.split("=")[0] for line in differing] == [
        "Description",
        "ExecStart",
        "StateDirectory",
    ]
    assert all("%i" in line for line in differing)


def test_mosquitto_starts_with_the_shipped_settings(start_mosquitto):
    lines = (DEPLOY_DIRECTORY / "mosquitto/loadlens.conf").read_text().splitlines()
    broker = start_mosquitto(*(line for line in lines if line and not line.startswith("#")))
    publish_messages(broker, [("a", b"1")])
    assert "Error" not in broker.log_path.read_text()


@pytest.fixture
def public_directory():
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)
        yield Path(directory)


def provide_unprivileged_python(directory):
    """Return an interpreter that NOBODY_UID can run, installing one in `directory` if necessary.

    The current interpreter may be in root's home directory, which other users cannot read.
    """
    name = f"python{sys.version_info.major}.{sys.version_info.minor}"
    for python in (sys.executable, f"/usr/bin/{name}"):
        with suppress(OSError, subprocess.CalledProcessError):
            subprocess.run([python, "-c", "import sqlite3"], user=NOBODY_UID, check=True)
            return python
    command = [REPOSITORY / "scripts/get-python", directory]
    result = subprocess.run(command, capture_output=True, text=True, umask=0o022)
    if result.returncode:
        skip_unless_in_ci(f"no {name} that another user can run: {result.stderr}")
    return directory / "bin" / name


def test_daemon_notifies_systemd_as_an_unprivileged_user_on_a_read_only_installation(
    public_directory, mosquitto
):
    site, state = public_directory / "site", public_directory / "state"
    shutil.copytree(Path(loadlens.__file__).parent, site / "loadlens")
    state.mkdir()
    python, options = sys.executable, {}
    if os.geteuid() == 0:
        python = provide_unprivileged_python(public_directory / "python")
        libraries = sysconfig.get_path("purelib")
        # Use hard links, because other users may be unable to read the checkout.
        link_result = subprocess.run(["cp", "-aln", f"{libraries}/.", site], capture_output=True)
        if link_result.returncode:
            subprocess.run(["cp", "-an", f"{libraries}/.", site], check=False)
        os.chown(state, NOBODY_UID, NOBODY_UID)
        options = {"user": NOBODY_UID, "group": NOBODY_UID, "extra_groups": []}
    else:
        subprocess.run(["chmod", "-R", "a-w", site], check=True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(public_directory / "notify"))
        (public_directory / "notify").chmod(0o777)
        systemd.settimeout(120)
        environment = {
            "PYTHONPATH": str(site),
            "HOME": "/nonexistent",
            "NOTIFY_SOCKET": str(public_directory / "notify"),
            "WATCHDOG_USEC": "2000000",
            "STATE_DIRECTORY": str(state),
        }
        config = write_config(public_directory / "etc", broker=mosquitto)
        command = (python, "-m", "loadlens")
        with DaemonProcess(config, command, env=environment, cwd=site, **options) as daemon:
            assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", *[b"WATCHDOG=1"] * 2]
            daemon.wait_for_event("ready")
            publish_messages(mosquitto, make_constant_load_messages("a", 30))

            def has_all_estimates():
                systemd.recv(99)
                points = read_stored_points(state, "appliance_energy_live")
                return len({key[-1] for key in points}) == 30

            wait_until(has_all_estimates, "live estimates", timeout_s=120)
            assert daemon.stop() == 0
            wait_until(lambda: systemd.recv(99) == b"STOPPING=1", "the STOPPING notification")
