"""Running `loadlens import --from`, and reading what it has stored."""

from click.testing import CliRunner

from loadlens.cli.main import main
from tests.support.installation import read_stored_points
from tests.support.tables import parse_unix_time

START_S = parse_unix_time("2024-01-15T00:00Z")
HOME_TABLE = """
[[home]]
id = "flat"
mains = {topic = "flat/mains", kind = "power", unit = "W"}
submeters.dishwasher = {topic = "flat/dishwasher", kind = "power", unit = "W"}
"""
BUILDING_TABLE = """
[[building]]
id = "office"
variables.electricity = {topic = "e", kind = "interval", period = "15m", unit = "kWh"}
variables.pump = {topic = "p", kind = "power", unit = "W"}
variables.air = {topic = "a", kind = "gauge", unit = "°C"}
variables.mode = {topic = "m", kind = "state"}
"""


class ImportTarget:
    """A config with `tables`, and its store, in `directory`."""

    def __init__(self, directory, *tables):
        directory.mkdir(exist_ok=True)
        self.directory, self.config_path = directory, directory / "loadlens.toml"
        self.config_path.write_text("\n".join(['timezone = "UTC"', *tables]))

    def run_import(self, *arguments, series=(), exit_code=0):
        """Run the command with a `--series` for each of `series`, and return its output."""
        options = [f"--series={spec}" for spec in series]
        command = ["import", "--config", self.config_path, *arguments, *options]
        result = CliRunner().invoke(main, list(map(str, command)))
        assert result.exit_code == exit_code, result.output + repr(result.exception)
        return result.output

    def read_points(self, measurement):
        return read_stored_points(self.directory / "state", measurement)

    def read_hours(self, channel="mains", field="kwh"):
        """Return `field` of the stored hours of `channel`, by hours since START_S."""
        return {
            (time_s - START_S) // 3600: fields[field]
            for (_, name, time_s), fields in self.read_points("energy_hourly").items()
            if name == channel
        }
