from contextlib import ExitStack

import pytest
import structlog
from threadpoolctl import threadpool_limits

from tests.support.data import format_missing_data_message, get_data_directory
from tests.support.home_assistant import HomeAssistant
from tests.support.servers import InfluxDB, MissingProgramError, Mosquitto, find_program
from tests.support.skipping import skip_unless_in_ci


@pytest.fixture(autouse=True, scope="session")
def _limit_blas_threads():
    """Use one thread as the commands do, since the number changes how float32 products round."""
    with threadpool_limits(1):
        yield


@pytest.fixture(autouse=True)
def _reset_logging():
    """A command that a test runs in this process sets the log level for all later tests."""
    yield
    structlog.reset_defaults()


@pytest.fixture(scope="session")
def program():
    """Return a function from a program's name to its path, which skips the test if it is missing.

    With CI=true, a missing program fails the test.
    """

    def find_or_skip(name):
        try:
            return find_program(name)
        except MissingProgramError as error:
            skip_unless_in_ci(str(error))

    return find_or_skip


@pytest.fixture(scope="session")
def data_dir():
    directory = get_data_directory()
    if not directory.is_dir():
        pytest.skip(format_missing_data_message(directory))
    return directory


@pytest.fixture
def start_mosquitto(program, tmp_path_factory):
    """Return a function that starts a broker with the given extra lines of mosquitto.conf."""
    program("mosquitto")
    with ExitStack() as stack:
        yield lambda *lines: stack.enter_context(
            Mosquitto(tmp_path_factory.mktemp("mosquitto"), *lines)
        )


@pytest.fixture
def mosquitto(start_mosquitto):
    return start_mosquitto()


@pytest.fixture(scope="session")
def start_influxdb(program, tmp_path_factory):
    """Return a function that starts a server with the given extra lines of its [http] table."""
    program("influxd")
    with ExitStack() as stack:
        yield lambda *lines: stack.enter_context(
            InfluxDB(tmp_path_factory.mktemp("influxdb"), *lines)
        )


@pytest.fixture(scope="session")
def _shared_influxdb(start_influxdb):
    return start_influxdb()


@pytest.fixture
def influxdb(_shared_influxdb):
    """A running server with a fresh database."""
    _shared_influxdb.start()
    _shared_influxdb.create_database()
    return _shared_influxdb


@pytest.fixture(scope="session")
def home_assistant(program, tmp_path_factory):
    """A real Home Assistant and its `broker`. Tests share both, so each uses its own site ids."""
    program("mosquitto")
    with Mosquitto(tmp_path_factory.mktemp("mosquitto")) as broker:
        try:
            server = HomeAssistant(tmp_path_factory.mktemp("home_assistant"), broker)
        except MissingProgramError as error:
            skip_unless_in_ci(str(error))
        with server:
            yield server
