"""Real Mosquitto and InfluxDB servers on loopback, for tests and benchmarks."""

import getpass
import json
import os
import random
import shutil
import socket
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

from tests.support.waiting import wait_until

LOOPBACK = "127.0.0.1"
UNPACKED_BIN_DIRECTORY = Path(__file__).parents[2] / ".servers" / "bin"

_reservations = []
_proxyless_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class MissingProgramError(Exception):
    pass


def find_program(name):
    """Return the path of `name` as installed, or else as unpacked by scripts/get-servers."""
    directories = [*os.get_exec_path(), "/usr/local/sbin", "/usr/sbin", str(UNPACKED_BIN_DIRECTORY)]
    path = shutil.which(name, path=os.pathsep.join(directories))
    if path is None:
        raise MissingProgramError(f"{name} is not installed; see docs/development.md")
    return path


def reserve_port():
    """Reserve a loopback TCP port for this process, also while its server is stopped.

    The port is below the kernel's ephemeral range. Binding the UDP port of the same number keeps
    parallel test runs from choosing it.
    """
    for port in random.SystemRandom().sample(range(20_000, 32_000), 200):
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind((LOOPBACK, port))
            with socket.socket() as probe:
                probe.bind((LOOPBACK, port))
        except OSError:
            reservation.close()
        else:
            _reservations.append(reservation)
            return port
    raise OSError("no free loopback port")


class ServerProcess:
    """A server that runs inside `with`. A restart keeps its port and its files."""

    def __init__(self, directory, command, port):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.port = port
        self.log_path = directory / "server.log"
        self.process = None
        self._command = command

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()

    def start(self):
        if self.process is not None:
            return
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            wait_until(self._is_listening, f"{self._command[0]} to listen")
        except BaseException:
            self.kill()
            raise

    def stop(self):
        """Shut down gracefully, so that the server saves its state."""
        if self.process is not None:
            self.process.terminate()
            self.process.wait(timeout=60)
            self.process = None

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None

    def _is_listening(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"{self._command[0]} exited:\n{self.log_path.read_text()}")
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self.port)) == 0


class Mosquitto(ServerProcess):
    """A broker with persistent sessions and a large queue. `lines` override its default config."""

    def __init__(self, directory, *lines):
        config = directory / "mosquitto.conf"
        super().__init__(directory, [find_program("mosquitto"), "-c", str(config)], reserve_port())
        self.url = f"mqtt://{LOOPBACK}:{self.port}"
        defaults = {
            "user": getpass.getuser(),  # started by root, it would otherwise switch to nobody
            "allow_anonymous": "true",
            "persistence": "true",
            "persistence_location": f"{directory}/",
            "max_queued_messages": 2_000_000,
        }
        overridden_keys = {line.split()[0] for line in lines}
        default_lines = [
            f"{key} {value}" for key, value in defaults.items() if key not in overridden_keys
        ]
        config.write_text(
            "\n".join([*default_lines, f"listener {self.port} {LOOPBACK}", *lines, ""])
        )


class InfluxDB(ServerProcess):
    """InfluxDB 1.x. `http_lines` go into the [http] table of its config."""

    def __init__(self, directory, *http_lines):
        config = directory / "influxdb.conf"
        super().__init__(
            directory, [find_program("influxd"), "-config", str(config)], reserve_port()
        )
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.database = ""
        self._database_count = 0
        lines = [
            "reporting-disabled = true",
            "reporting-enabled = false",  # Debian's spelling
            f'bind-address = "{LOOPBACK}:{reserve_port()}"',
            f'[meta]\ndir = "{directory}/meta"',
            f'[data]\ndir = "{directory}/data"\nwal-dir = "{directory}/wal"',
            "[monitor]\nstore-enabled = false",
            '[logging]\nlevel = "warn"',
            f'[http]\nbind-address = "{LOOPBACK}:{self.port}"\nlog-enabled = false',
            *http_lines,
        ]
        config.write_text("\n".join(lines) + "\n")

    def create_database(self):
        """Create an empty database, make it `self.database` and return its name."""
        self._database_count += 1
        self.database = f"energy{self._database_count}"
        self.query(f"CREATE DATABASE {self.database}")
        return self.database

    def query(self, statement, **parameters):
        """Return the rows of `statement` as dicts, with `time` in Unix seconds.

        `parameters`, such as `db`, are added to the query string.
        """
        parameters = {"db": self.database, "epoch": "s", **parameters}
        address = f"{self.url}/query?{urllib.parse.urlencode(parameters)}"
        form = urllib.parse.urlencode({"q": statement}).encode()
        with _proxyless_opener.open(address, form, timeout=60) as response:
            (result,) = json.load(response)["results"]
        if "error" in result:
            raise RuntimeError(f"{statement}: {result['error']}")
        return [
            series.get("tags", {}) | dict(zip(series["columns"], values, strict=True))
            for series in result.get("series", [])
            for values in series.get("values", [])
        ]


def create_self_signed_certificate(directory, name="server"):
    """Create a self-signed loopback certificate in `directory`; return its path and its key's."""
    certificate, key = directory / f"{name}.crt", directory / f"{name}.key"
    options = (
        "-x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
        f" -subj /CN={name} -addext subjectAltName=IP:{LOOPBACK},DNS:localhost"
    )
    command = ["openssl", "req", *options.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key
