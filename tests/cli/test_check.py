import json
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest
from click.testing import CliRunner
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from loadlens.cli.main import main
from tests.support.installation import NOW_S, OfflinePipeline
from tests.support.payloads import DEVICES, publish_retained
from tests.support.servers import create_self_signed_certificate
from tests.support.waiting import wait_until

REGISTER = '{ topic = "meter/main", kind = "register", unit = "kWh", value = "kwh", time = "t?" }'
REGISTER_WITH_POWER = REGISTER.replace(" }", ', power = { value = "w", unit = "W" } }')
READING = {"meter/main": {"kwh": 12.5}}


@pytest.fixture
def run_check(tmp_path):
    def invoke_check(url, *options, mains=REGISTER, site="flat", extra_config="", listen_s=0.3):
        path = tmp_path / "loadlens.toml"
        home = f'[[home]]\nid = "{site}"\nmains = {mains}'
        path.write_text(f'timezone = "UTC"\n[mqtt]\nurl = "{url}"\n{extra_config}\n{home}')
        arguments = ["check", "--config", str(path), "--listen", str(listen_s), *options]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return invoke_check


def make_influx_table(url, database):
    return f'[influxdb]\nurl = "{url}"\ndatabase = "{database}"'


@contextmanager
def connect_client(broker, client_id="", **options):
    client = Client(CallbackAPIVersion.VERSION2, client_id, **options)
    client.connect("127.0.0.1", broker.port)
    client.loop_start()
    wait_until(client.is_connected, "the connection")
    yield client
    client.disconnect()
    client.loop_stop()


def test_a_valid_setup_passes_without_writing_anything(run_check, mosquitto, influxdb, tmp_path):
    publish_retained(mosquitto, READING)
    result = run_check(
        mosquitto.url, extra_config=make_influx_table(influxdb.url, influxdb.database), listen_s=30
    )
    assert result.exit_code == 0
    assert 'flat mains: 12.500 kWh, retained\n        meter/main  {"kwh": 12.5}' in result.stdout
    assert influxdb.query("SHOW MEASUREMENTS") == []
    assert not (tmp_path / "state").exists()


def test_a_bad_config_exits_with_2_and_names_the_key(run_check, mosquitto):
    result = run_check(mosquitto.url, mains=REGISTER.replace("value", "valeu"))
    assert result.exit_code == 2
    assert "home[0].mains.valeu" in result.stderr


def test_a_topic_without_messages_lists_similar_topics(run_check, mosquitto):
    publish_retained(mosquitto, {"porch/light": "on", "meter/mains": {"kwh": 1}})
    result = run_check(mosquitto.url)
    assert result.exit_code == 1
    assert "nothing arrived on meter/main" in result.stdout
    assert '--listen\n        did arrive: meter/mains  {"kwh": 1}' in result.stdout


def test_an_offline_device_is_named_as_the_cause(run_check, mosquitto):
    publish_retained(mosquitto, {"tele/m/LWT": "Offline"})
    result = run_check(mosquitto.url, mains='{ preset = "tasmota", topic = "tele/m/SENSOR" }')
    assert "The device is offline" in result.stdout


def test_an_undecodable_payload_is_shown_with_suggested_keys(run_check, mosquitto):
    publish_retained(mosquitto, {"meter/main": DEVICES["p1"].messages["p1/telegram"]})
    result = run_check(mosquitto.url)
    assert result.exit_code == 1
    assert "meter/main  /TST5 kitchen-table" in result.stdout
    assert 'this reads it: preset = "p1", topic = "meter/main"' in result.stdout


def test_a_phase_without_messages_is_reported(run_check, mosquitto):
    publish_retained(mosquitto, {"l1": "5"})
    result = run_check(mosquitto.url, mains='{ topic = ["l1", "l2"], kind = "power", unit = "W" }')
    assert "no power came on l2" in result.stdout


def test_clock_skew_is_reported(run_check, mosquitto):
    done = threading.Event()

    def publish_readings(meter):
        while not done.wait(0.05):
            meter.publish("meter/main", f'{{"kwh": 1, "t": {time.time() - 3600}}}')

    with connect_client(mosquitto) as meter:
        threading.Thread(target=publish_readings, args=[meter], daemon=True).start()
        result = run_check(mosquitto.url, listen_s=30)
        done.set()
    assert "its times are 1.0 h behind" in result.stdout


@pytest.mark.parametrize(
    ("step_s", "step_kwh", "watts", "expected"),
    [
        (600, 0, 900, "FAIL  flat mains: 12.345 kWh, 900 W; the register did not move in "),
        (10, 0, 900, "note  flat mains: 12.345 kWh, 900 W; the register did not move in "),
        (600, 0, -900, "ok    flat mains"),
        (600, 0.15, 900, "ok    flat mains"),
    ],
)
def test_register_is_compared_with_power(run_check, mosquitto, step_s, step_kwh, watts, expected):
    done = threading.Event()

    def publish_readings(meter):
        for index, _ in enumerate(iter(lambda: done.wait(0.01), True)):
            reading = {"kwh": 12.345 + index * step_kwh, "w": watts, "t": NOW_S + index * step_s}
            meter.publish("meter/main", json.dumps(reading))

    with connect_client(mosquitto) as meter:
        threading.Thread(target=publish_readings, args=[meter], daemon=True).start()
        result = run_check(mosquitto.url, mains=REGISTER_WITH_POWER, listen_s=2)
        done.set()
    assert expected in result.stdout


def test_open_alert_of_a_frozen_register_fails_the_meter(run_check, mosquitto, tmp_path):
    publish_retained(mosquitto, {"meter/main": {"kwh": 12.5, "w": 900}})
    assert run_check(mosquitto.url, mains=REGISTER_WITH_POWER, listen_s=1).exit_code == 0
    OfflinePipeline(tmp_path / "loadlens.toml").ingest_messages(
        (
            "meter/main",
            json.dumps({"kwh": 12.5, "w": 900 + index, "t": NOW_S - index * 300}).encode(),
        )
        for index in range(60, 0, -1)
    )
    result = run_check(mosquitto.url, mains=REGISTER_WITH_POWER, listen_s=1)
    assert result.exit_code == 1
    assert "an alert is open: mains has an invalid register" in result.stdout


def test_the_persistent_session_of_the_daemon_is_preserved(run_check, mosquitto):
    with connect_client(mosquitto, "daemon", clean_session=False) as daemon:
        subscribed = threading.Event()
        daemon.on_subscribe = lambda *_: subscribed.set()
        daemon.subscribe("meter/main", 1)
        assert subscribed.wait(30)
    publish_retained(mosquitto, READING)
    assert run_check(mosquitto.url, extra_config='client_id = "daemon"', listen_s=30).exit_code == 0

    queued = []
    daemon.on_message = lambda _, __, message: queued.append(message.payload)
    daemon.reconnect()
    wait_until(lambda: daemon.loop(0.05) or queued, "the queued reading")
    daemon.disconnect()
    assert queued == [b'{"kwh": 12.5}']


def test_an_unreachable_broker_and_a_missing_database_are_both_reported(
    run_check, mosquitto, influxdb
):
    mosquitto.stop()
    result = run_check(mosquitto.url, extra_config=make_influx_table(influxdb.url, "absent"))
    assert result.exit_code == 1
    assert "FAIL  broker: cannot reach" in result.stdout
    assert "create the database" in result.stdout


def test_a_wrong_password_is_reported_and_not_shown(run_check, start_mosquitto, program, tmp_path):
    users, secret = tmp_path / "users", tmp_path / "secret"
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", users, "me", "right"], check=True)
    broker = start_mosquitto("allow_anonymous false", f"password_file {users}")
    extra_config = 'username = "me"\npassword_file = "secret"'
    secret.write_text("hunter2\n")
    rejected_output = run_check(broker.url, extra_config=extra_config).stdout
    assert "refused the connection" in rejected_output
    assert "hunter2" not in rejected_output
    secret.write_text("right\n")
    assert "ok    broker" in run_check(broker.url, extra_config=extra_config).stdout


def test_an_untrusted_certificate_is_reported(run_check, start_mosquitto, tmp_path):
    certificate, key = create_self_signed_certificate(tmp_path, "broker")
    url = start_mosquitto(f"certfile {certificate}", f"keyfile {key}").url.replace(":", "s:", 1)
    assert "CA certificate" in run_check(url).stdout
    assert "ok    broker" in run_check(url, extra_config=f'ca_file = "{certificate}"').stdout


def test_a_fleet_is_counted_and_sized(run_check, mosquitto, influxdb):
    publish_retained(mosquitto, {f"meter/{index}": {"kwh": index} for index in range(7)})
    fleet = {
        "site": "{id}",
        "mains": REGISTER.replace("main", "{id}"),
        "extra_config": make_influx_table(influxdb.url, influxdb.database),
    }
    assert "7 homes make 203 series" in run_check(mosquitto.url, **fleet).stdout
    planned = run_check(mosquitto.url, "--homes", "50000", **fleet)
    assert planned.exit_code == 1
    assert 'default million; set detail = "daily"' in planned.stdout


def test_an_invalid_model_file_fails_once_and_skips_the_fleet_size(
    run_check, mosquitto, influxdb, tmp_path
):
    publish_retained(mosquitto, READING)
    (tmp_path / "model.npz").write_text("not a model")
    result = run_check(
        mosquitto.url,
        "--homes",
        "10",
        mains=f'{REGISTER}\nmodel = "model.npz"',
        extra_config=make_influx_table(influxdb.url, influxdb.database),
        listen_s=30,
    )
    assert (result.exit_code, result.stdout.count("FAIL")) == (1, 1)
    assert "FAIL  model:" in result.stdout
    assert "fleet:" not in result.stdout
