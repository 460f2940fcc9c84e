"""A real Home Assistant on loopback, queried through its WebSocket API."""

import json
from pathlib import Path

from websockets.sync.client import connect

from tests.support.servers import (
    LOOPBACK,
    UNPACKED_BIN_DIRECTORY,
    MissingProgramError,
    ServerProcess,
    reserve_port,
)
from tests.support.waiting import wait_until

ENVIRONMENT_DIRECTORY = UNPACKED_BIN_DIRECTORY.parent / "home-assistant"
HOST_SCRIPT = Path(__file__).with_name("home_assistant_host.py")


class HomeAssistant(ServerProcess):
    """The server that scripts/get-home-assistant installs, connected to the Mosquitto `broker`."""

    def __init__(self, directory, broker):
        if not (ENVIRONMENT_DIRECTORY / "requirements.txt").exists():
            raise MissingProgramError("Home Assistant is not installed; run scripts/get-servers")
        port = reserve_port()
        arguments = [HOST_SCRIPT, directory, port, broker.port]
        # -I keeps this directory's modules, such as http.py, off the import path.
        command = [ENVIRONMENT_DIRECTORY / "bin" / "python", "-I", *arguments]
        super().__init__(directory, list(map(str, command)), port)
        self.broker = broker
        self.url = f"http://{LOOPBACK}:{port}"
        self.admin_token_path = directory / "admin-token"
        self.user_token_path = directory / "user-token"

    def start(self):
        if self.process is None:
            self.user_token_path.unlink(missing_ok=True)
            super().start()
            wait_until(lambda: self._is_listening() and self.user_token_path.exists(), "the tokens")

    def run_command(self, command_type, **parameters):
        """Return the result of one WebSocket command, sent as an administrator."""
        address = f"ws://{LOOPBACK}:{self.port}/api/websocket"
        with connect(address, proxy=None, max_size=None) as socket:
            for message in (
                {"type": "auth", "access_token": self.admin_token_path.read_text()},
                {"id": 1, "type": command_type, **parameters},
            ):
                socket.recv(60)
                socket.send(json.dumps(message))
            response = json.loads(socket.recv(60))
        assert response["success"], response
        return response["result"]

    def read_states(self, site_id):
        """Return the state objects of the entities of `site_id`, by entity id."""
        return {
            state["entity_id"]: state
            for state in self.run_command("get_states")
            if state["entity_id"].partition(".")[2].startswith(f"{site_id}_")
        }

    def list_statistics(self, prefix):
        """Return the metadata of the sum statistics whose id starts with `prefix`, by id."""
        return {
            entry["statistic_id"]: entry
            for entry in self.run_command("recorder/list_statistic_ids", statistic_type="sum")
            if entry["statistic_id"].startswith(prefix)
        }

    def read_hourly_changes(self, prefix):
        """Return what the Energy dashboard draws, as {statistic id: {start in seconds: change}}."""
        if not (statistic_ids := list(self.list_statistics(prefix))):
            return {}
        rows_by_id = self.run_command(
            "recorder/statistics_during_period",
            statistic_ids=statistic_ids,
            start_time="2000-01-01T00:00:00Z",
            period="hour",
            types=["change"],
        )
        return {
            statistic_id: {row["start"] // 1000: row["change"] for row in rows}
            for statistic_id, rows in rows_by_id.items()
        }

    def finish_hour(self):
        """Advance the clock to the next hour, and compile the sensors' statistics of this one."""
        return self.run_command("test/finish_hour")
