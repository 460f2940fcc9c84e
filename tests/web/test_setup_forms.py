"""The settings forms, on a config file without a daemon."""

import tomllib
from concurrent.futures import Future
from datetime import date

import pytest

from loadlens.config.settings import load_config
from loadlens.errors import InputError
from loadlens.setup import config_file
from loadlens.setup.config_editor import ConfigEditor
from loadlens.setup.endpoint_changes import set_endpoint
from tests.support.installation import FLEET_CONFIG
from tests.support.pages import serve_pages

# Nothing connects to these addresses.
CONFIG = f"""\
timezone = "Europe/Berlin"  # my zone

[[tariff]]
price = 0.3
periods = [{{ from = "23:00", to = "06:00", days = ["sat"], price = 0.1 }}]

[mqtt]
url = "mqtt://broker.invalid"
username = "me"
password_file = "stored"

[influxdb]
url = "http://influx.invalid"
bucket = "energy"
token_file = "stored"

[[home]]
id = "flat"
mains = {{ preset = "tasmota", topic = "tele/meter/SENSOR" }}
{FLEET_CONFIG}"""
FLAT_KEY = "home flat tele/meter/SENSOR"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "stored").write_text("stored-secret")
    (tmp_path / "state").mkdir()
    path = tmp_path / "loadlens.toml"
    path.write_text(CONFIG)
    return path


@pytest.fixture
def server(path):
    with serve_pages(load_config(path), config_path=path) as server:
        yield server


def change_endpoint(path, name, **fields):
    editor = ConfigEditor(path, load_config(path))
    set_endpoint(draft := editor.read_draft(), name, fields)
    editor.save_draft(draft)
    return getattr(load_config(path), name)


@pytest.mark.parametrize("is_in_environment", [False, True])
def test_a_stored_secret_never_follows_a_change_of_address(path, monkeypatch, is_in_environment):
    if is_in_environment:
        path.write_text(CONFIG.replace('_file = "stored"', "_file = 'x'").replace("\ntoken", "\n#"))
        path.write_text(path.read_text().replace("\npassword", "\n#"))
        for name in ("MQTT_PASSWORD", "INFLUXDB_TOKEN", "INFLUXDB_PASSWORD"):
            monkeypatch.setenv(f"LOADLENS_{name}", "stored-secret")
    same = change_endpoint(path, "influxdb", url="http://influx.invalid/", bucket="other")
    assert same.read_token() == "stored-secret"

    # In two steps, so that the second change keeps the new address.
    change_endpoint(path, "influxdb", url="http://other.invalid", database="d")
    assert not change_endpoint(
        path, "influxdb", url="http://other.invalid", bucket="b"
    ).read_token()
    influx = change_endpoint(
        path, "influxdb", url="http://other.invalid", database="d", username="u"
    )
    assert not influx.read_password()
    change_endpoint(path, "mqtt", url="mqtt://broker.invalid:1884")
    mqtt = change_endpoint(path, "mqtt", url="mqtt://broker.invalid:1884", username="me")
    assert not mqtt.read_password()


def test_a_typed_secret_is_in_a_private_file_and_never_on_the_page(server, path):
    for token in ("first-secret", "second-secret", "/etc/passwd"):
        fields = {"url": "http://ha.invalid", "token": token, "token_file": "stored"}
        page = server.post("setup-output", table="home_assistant", **fields)

    settings = load_config(path).home_assistant
    assert settings.read_token() == "/etc/passwd"
    assert settings.token_file.stat().st_mode & 0o777 == 0o600
    assert "first-secret" not in [file.read_text() for file in settings.token_file.parent.iterdir()]
    assert "Saved" in page.text
    for text in (page.source, path.read_text()):
        assert not any(secret in text for secret in ("-secret", "/etc/passwd"))


@pytest.mark.parametrize(
    "keys",
    [
        {"model": "other.npz"},
        {"web": {"password_file": "other"}},
        {"tariff": [{"dynamic": {"file": "other"}}]},
    ],
)
def test_no_change_can_name_a_file(path, keys):
    editor = ConfigEditor(path, load_config(path))
    draft = editor.read_draft()
    draft.tables.update(keys)

    with pytest.raises(InputError, match="cannot name a file"):
        editor.save_draft(draft)


@pytest.mark.parametrize(
    ("action", "fields", "expected_text"),
    [
        ("setup-output", {"table": "web"}, "Give table as influxdb or"),
        ("setup-output", {"table": "influxdb", "url": "file:///x", "bucket": "b"}, "http://"),
        ("setup-output", {"table": "home_assistant", "url": "http://ha.invalid"}, "access token"),
        ("setup-output", {"table": "notifications", "urls": "syslog://"}, "must start with"),
        (
            "setup-output",
            {"table": "notifications", "urls": "slack://a/b/c?to=x;templ%61te=stored"},
            "only the parameters",
        ),
        ("setup-tariff", {"price": "nan"}, "is not a price"),
        ("setup-tariff", {}, "price: this key is required"),
        ("setup-site", {"source": FLAT_KEY, "absent": "yacht"}, "cannot be absent"),
        ("setup-site", {"source": FLAT_KEY, "remove_meter": "mains"}, "mains: this key is"),
        ("setup-meter", {"site_kind": "home", "site": "b", "channel": "tv"}, "needs a meter for"),
        ("setup-meters", {"site_kind": "home"}, "at least one meter"),
        ("setup-broker", {"timezone": "../../etc/passwd", "url": "mqtt://x.invalid"}, "timezone"),
    ],
)
def test_an_invalid_change_is_explained_and_not_saved(server, path, action, fields, expected_text):
    page = server.post(action, **fields)

    assert (page.status, expected_text in page.text) == (400, True), page.text
    assert path.read_text() == CONFIG


def test_a_tariff_keeps_unshown_keys_and_a_new_start_date_adds_one(server, path):
    period = {"period_from": ["22:00", ""], "period_to": ["06:00", ""], "period_price": ["0", ""]}
    server.post("setup-tariff", currency="€", price="0.4", **period)
    server.post(
        "setup-tariff", price="-0.1", start="2027-01-01", demand_price_per_kw="12", **period
    )

    periods = [{"from": "22:00", "to": "06:00", "days": ["sat"], "price": 0}]
    later_keys = {"start": date(2027, 1, 1), "demand_charges": [{"price_per_kw": 12}]}
    assert tomllib.loads(path.read_text())["tariff"] == [
        {"price": 0.4, "periods": periods},
        {"price": -0.1, "periods": periods, **later_keys},
    ]


def test_a_building_is_added_with_names_that_stay_text(server, path):
    name = '"]]<i>#office'
    fields = {"topic": "o/t", "kind": "gauge", "unit": "°C", "model": "stored"}
    server.post("setup-meter", site_kind="building", site=name, channel="air.1", **fields)
    page = server.post("setup-site", source=f"building {name} o/t", holidays="DE-BY, 2027-12-24")

    (building,) = load_config(path).building
    assert (building.id, list(building.variables)) == (name, ["air.1"])
    assert building.holidays == {"DE-BY", date(2027, 12, 24)}
    assert name in page.text
    assert "<i>" not in page.source


def test_one_home_of_a_fleet_gets_its_own_entry_for_absent(path):
    editor = ConfigEditor(path, load_config(path))

    editor.set_absent("flat", {"hvac"})
    editor.set_absent("17", {"ev", "hvac"})
    editor.set_absent("17", {"ev"})

    config = load_config(path)
    assert [config.find_entry(name).absent for name in ("flat", "17", "18")] == [
        {"hvac"},
        {"ev"},
        set(),
    ]
    assert config.find_entry("17").mains.topic == ("homes/17/mains",)
    assert "# my zone" in path.read_text()


def test_a_change_that_the_daemon_cannot_apply_is_reverted(path):
    failure = Future()
    failure.set_exception(InputError("it cannot start"))
    editor = ConfigEditor(path, config := load_config(path), lambda *_: failure)

    with pytest.raises(InputError, match="it cannot start"):
        editor.set_absent("flat", {"ev"})

    assert (path.read_text(), editor.config) == (CONFIG, config)


def test_a_read_only_config_is_explained(server, path, monkeypatch):
    monkeypatch.setattr(config_file.os, "access", lambda *_: False)

    assert "nothing can be saved here" in server.get("setup").text
    assert "may not write to" in server.post("setup-tariff", price="1").text
