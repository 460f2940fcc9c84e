import subprocess
import sys
import time

import pytest

from loadlens.config.endpoints import InfluxConfig
from loadlens.sinks.base import PermanentWriteError, RefusedLine, RetryableWriteError
from loadlens.sinks.influx.writer import InfluxWriter
from tests.support.http import StubResponse, serve_posts
from tests.support.servers import create_self_signed_certificate

LINES = [f"energy,site=a kwh={index}.0 {index}000000000" for index in range(20)]


def create_v1_writer(server, **keys):
    return InfluxWriter(InfluxConfig(**{"url": server.url, "database": server.database} | keys))


def create_v2_writer(server, directory, token="s3cret-token"):
    (directory / "token").write_text(token)
    keys = {"org": "my org", "bucket": "energy", "token_file": directory / "token"}
    return InfluxWriter(InfluxConfig(url=server.url, **keys))


def query_kwh(server):
    return [row["kwh"] for row in server.query("SELECT kwh FROM energy")]


def test_only_invalid_lines_are_refused(influxdb):
    malformed, conflicting = "energy kwh=nan 5", 'energy,site=b kwh="text" 5'

    refused = create_v1_writer(influxdb).write_lines(
        [*LINES[:3], malformed, *LINES[3:11], conflicting, *LINES[11:]]
    )

    assert [entry.line for entry in refused] == [malformed, conflicting]
    assert "field type conflict" in refused[1].reason
    assert query_kwh(influxdb) == list(range(20))


def test_lines_past_the_retention_are_refused_and_the_rest_stored(influxdb):
    influxdb.query(f"ALTER RETENTION POLICY autogen ON {influxdb.database} DURATION 8d")

    refused = create_v1_writer(influxdb).write_lines([*LINES, f"energy kwh=99.0 {time.time_ns()}"])

    assert [entry.line for entry in refused] == LINES
    assert query_kwh(influxdb) == [99]


def test_oversized_batch_is_split(start_influxdb):
    server = start_influxdb("max-body-size = 100")
    server.create_database()
    oversized_line = f'energy note="{"x" * 200}" 1'

    assert [
        entry.line for entry in create_v1_writer(server).write_lines([*LINES, oversized_line])
    ] == [oversized_line]
    assert query_kwh(server) == list(range(20))


def test_outage_is_retryable_and_the_same_writer_recovers(influxdb):
    writer = create_v1_writer(influxdb)
    writer.write_lines(LINES[:1])
    influxdb.stop()
    with pytest.raises(RetryableWriteError, match="cannot be reached"):
        writer.write_lines(LINES)
    influxdb.start()

    assert writer.write_lines(LINES) == []
    assert query_kwh(influxdb) == list(range(20))


def test_check_finds_a_missing_database_and_stores_nothing(influxdb):
    with pytest.raises(PermanentWriteError, match=r"404.*create the database"):
        create_v1_writer(influxdb, database="absent").check_connection()
    create_v1_writer(influxdb).check_connection()
    assert influxdb.query("SHOW MEASUREMENTS") == []


def test_v1_endpoint_authenticates_with_the_password(start_influxdb, tmp_path):
    server = start_influxdb("auth-enabled = true")
    server.query("CREATE USER meter WITH PASSWORD 'pä:ss word' WITH ALL PRIVILEGES")
    server.query("CREATE DATABASE energy", u="meter", p="pä:ss word")
    keys = {"database": "energy", "username": "meter", "password_file": tmp_path / "password"}

    keys["password_file"].write_text("wrong")
    with pytest.raises(PermanentWriteError, match=r"401.*credentials"):
        create_v1_writer(server, **keys).write_lines(LINES)
    keys["password_file"].write_text("pä:ss word\n")
    assert create_v1_writer(server, **keys).write_lines(LINES) == []


def test_tls_is_verified_and_plain_http_on_its_port_refuses_no_line(start_influxdb, tmp_path):
    certificate, key = create_self_signed_certificate(tmp_path)
    server = start_influxdb(
        "https-enabled = true",
        f'https-certificate = "{certificate}"',
        f'https-private-key = "{key}"',
    )
    https_keys = {"url": server.url.replace("http:", "https:"), "database": "absent"}

    with pytest.raises(PermanentWriteError, match="ca_file"):
        create_v1_writer(server, **https_keys).write_lines(LINES)
    with pytest.raises(PermanentWriteError, match="database not found"):
        create_v1_writer(server, **https_keys, ca_file=certificate).write_lines(LINES)
    with pytest.raises(
        (PermanentWriteError, RetryableWriteError)
    ):  # the server may disconnect before its 400 is read
        create_v1_writer(server, database="absent").write_lines(LINES)


def test_v2_endpoint_verifies_tls(start_influxdb, tmp_path):
    certificate, key = create_self_signed_certificate(tmp_path)
    server = start_influxdb(
        "https-enabled = true",
        f'https-certificate = "{certificate}"',
        f'https-private-key = "{key}"',
    )
    keys = {"url": server.url.replace("http:", "https:"), "bucket": "absent"}

    with pytest.raises(PermanentWriteError, match="ca_file"):
        InfluxWriter(InfluxConfig(**keys)).write_lines(LINES)
    with pytest.raises(PermanentWriteError, match="404"):
        InfluxWriter(InfluxConfig(**keys, ca_file=certificate)).write_lines(LINES)


def test_v2_request_has_the_path_token_and_lines(tmp_path):
    with serve_posts(lambda request: StubResponse()) as server:
        assert create_v2_writer(server, tmp_path).write_lines(LINES) == []

    (request,) = server.requests
    assert request.path == "/api/v2/write?org=my+org&bucket=energy&precision=ns"
    assert request.headers["Authorization"] == "Token s3cret-token"
    assert request.body.splitlines() == LINES


@pytest.mark.parametrize("status", [400, 422])
def test_valid_lines_are_resent_if_an_invalid_one_fails_the_batch(tmp_path, status):
    stored_lines = []

    def respond_atomically(request):
        if not request.body:
            return StubResponse(400, b"incoming write was empty")
        if LINES[7] in request.body:
            return StubResponse(status, b"no")
        stored_lines.extend(request.body.splitlines())
        return StubResponse()

    with serve_posts(respond_atomically) as server:
        assert create_v2_writer(server, tmp_path).write_lines(LINES) == [
            RefusedLine(LINES[7], "no")
        ]
    assert set(stored_lines) == set(LINES) - {LINES[7]}


@pytest.mark.parametrize(("expired_count", "expected_request_count"), [(1000, 1), (700, 3)])
def test_expired_lines_are_found_from_their_count(tmp_path, expired_count, expected_request_count):
    lines = [f"energy,site=a kwh=1.0 {index * 7 % 1000}" for index in range(1000)]

    def drop_expired_lines(request):
        count = sum(int(line.split()[-1]) < expired_count for line in request.body.splitlines())
        violation = f"point energy,site={'a' * 150} violates a Retention Policy Lower Bound"
        message = (  # the format of 2.7.12 and later
            f"partial write: dropped {count} points outside retention policy of duration 24h0m0s"
            f" - oldest {violation}, newest {violation} dropped={count} for database: 9f28"
            " for retention policy: autogen"
        )
        return StubResponse(422, message.encode()) if count else StubResponse()

    with serve_posts(drop_expired_lines) as server:
        refused = create_v2_writer(server, tmp_path).write_lines(lines)
    assert sorted(int(entry.line.split()[-1]) for entry in refused) == list(range(expired_count))
    assert len(server.requests) == expected_request_count


def test_partial_write_of_influxdb_cloud_refuses_only_the_invalid_line(tmp_path):
    def store_valid_lines(request):
        if LINES[7] not in request.body:
            return StubResponse()
        status = 400 if request.body == LINES[7] else 201
        return StubResponse(status, b'{"code":"invalid","message":"partial write has occurred"}')

    with serve_posts(store_valid_lines) as server:
        refused = create_v2_writer(server, tmp_path).write_lines(LINES)
    assert [entry.line for entry in refused] == [LINES[7]]


@pytest.mark.parametrize("line_count", [1, 20])
@pytest.mark.parametrize(
    "response",
    [
        StubResponse(400, b"write buffer error: error from wal: wal is shutdown"),
        StubResponse(400, b"an error of a future release"),
        StubResponse(422, b"partial write: Adding a new database would exceed limit of 5"),
    ],
)
def test_server_failure_with_a_client_error_status_is_retryable(tmp_path, response, line_count):
    with (
        serve_posts(lambda request: response if request.body else StubResponse()) as server,
        pytest.raises(RetryableWriteError, match=response.body.decode()),
    ):
        create_v2_writer(server, tmp_path).write_lines(LINES[:line_count])
    assert len(server.requests) < 12


def test_no_line_is_refused_if_the_server_recovers_during_the_write(tmp_path):
    def fail_first_requests(request):
        is_failing = request.body and len(server.requests) <= 6
        return StubResponse(400, b"unknown error") if is_failing else StubResponse()

    with serve_posts(fail_first_requests) as server:
        assert create_v2_writer(server, tmp_path).write_lines(LINES) == []


@pytest.mark.parametrize(
    ("response", "retry_after_s"),
    [
        (StubResponse(429, headers=(("Retry-After", "30"),)), 30),
        (StubResponse(503, headers=(("Retry-After", "999999"),)), 3600),
        (StubResponse(503, headers=(("Retry-After", "soon"),)), None),
        (StubResponse(500, b"timeout"), None),
        (StubResponse(502, "Störung".encode("latin-1")), None),
    ],
)
def test_overloaded_server_is_retryable(tmp_path, response, retry_after_s):
    with (
        serve_posts(lambda request: response) as server,
        pytest.raises(RetryableWriteError) as raised,
    ):
        create_v2_writer(server, tmp_path).write_lines(LINES)
    assert raised.value.retry_after_s == retry_after_s


@pytest.mark.parametrize("status", [200, 302, 400, 401, 403, 404, 405])
def test_configuration_error_is_permanent_and_masks_the_token(tmp_path, status):
    def echo_authorization(request):
        return StubResponse(status, request.headers["Authorization"].encode())

    with (
        serve_posts(echo_authorization) as server,
        pytest.raises(PermanentWriteError, match=str(status)) as raised,
    ):
        create_v2_writer(server, tmp_path).write_lines(LINES)
    assert "s3cret" not in str(raised.value)


def test_invalid_token_is_not_quoted(tmp_path):
    with (
        serve_posts(lambda request: StubResponse()) as server,
        pytest.raises(PermanentWriteError) as raised,
    ):
        create_v2_writer(server, tmp_path, token="s3cret\nmore").write_lines(LINES)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(("key", "expected"), [("database", False), ("bucket", True)])
def test_client_library_is_imported_only_for_the_v2_endpoint(key, expected):
    code = f"""if True:
        import sys
        from loadlens.config.endpoints import InfluxConfig
        from loadlens.sinks.influx.writer import InfluxWriter
        print("influxdb_client" in sys.modules)
        InfluxWriter(InfluxConfig(url="http://127.0.0.1:1", {key}="energy"))
        print("influxdb_client" in sys.modules)
    """
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.split() == ["False", str(expected)]
