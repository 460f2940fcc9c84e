import tomllib

import pytest

from loadlens.setup.toml_editing import CommentedTable, update_toml

METER = {"topic": 'a "b" #c', "where": {"x.y": 1}}
DOTTED = """\
timezone = "UTC"  # trailing
# Above InfluxDB.
[influxdb]
url = "http://a"

# Above the homes.
[[home]]
id = "a"
mains = { topic = "m" }
submeters.tv = { topic = "t" }  # in the lounge
absent = ["ev"]  # no car
submeters.ev = { topic = "e" }

# Above b.
[[home]]
id = "b"
mains = { topic = "n" }
# The end.
"""
SUBTABLES = """\
timezone = "UTC"  # trailing
[[home]]
id = "a"
absent = [
  # no car
  "ev",
]
[home.mains]
topic = "m"
[home.submeters.tv]
topic = "t"
[influxdb]
url = "http://a"
# Above b.
[[home]]
id = "b"
[home.mains]
topic = "n"
"""
INLINE = """\
timezone = "UTC"  # trailing
influxdb.url = "http://a"
# The homes.
home = [
  {id = "a", mains = {topic = "m"}, submeters = {tv = {topic = "t"}}},
  {id = "b", mains = {topic = "n"}},
]"""
CHANGES = {
    "top-level key": lambda tables: tables.update(currency="€", timezone="Asia/Tokyo"),
    "new table": lambda tables: tables.update(notifications={"weekly_summary": True}),
    "empty table": lambda tables: tables.update(home_assistant={}),
    "removed table": lambda tables: tables.pop("influxdb"),
    "tariff": lambda tables: tables.update(tariff=[{"price": 1.0, "periods": [{"price": 0.5}]}]),
    "absent": lambda tables: [home.update(absent=["hvac"]) for home in tables["home"]],
    "mains": lambda tables: tables["home"][0].update(mains=CommentedTable(METER, "Tasmota")),
    "submeter": lambda tables: tables["home"][0]["submeters"].update({"a.b": METER}),
    "first submeters": lambda tables: tables["home"][1].update(submeters={"x": METER, "y": METER}),
    "removed submeters": lambda tables: tables["home"][0].pop("submeters"),
    "new home": lambda tables: tables["home"].append({"id": "c", "mains": METER}),
    "removed home": lambda tables: tables["home"].pop(0),
    "building": lambda tables: tables.update(building=[{"id": "o", "variables": {"e": METER}}]),
}


@pytest.mark.parametrize("text", [DOTTED, SUBTABLES, INLINE], ids=["dotted", "subtables", "inline"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_keeps_the_other_values_and_the_comment_lines(text, change):
    tables = tomllib.loads(text)
    CHANGES[change](tables)

    new_text = update_toml(text, tables)

    assert tomllib.loads(new_text) == tables
    assert [line for line in text.splitlines() if line.strip().startswith("#")] == [
        line for line in new_text.splitlines() if line.strip().startswith("#")
    ]
    assert "# trailing" in new_text


def test_changing_a_value_changes_only_its_line():
    tables = tomllib.loads(DOTTED)
    tables["home"][0]["absent"] = ["hvac"]

    assert update_toml(DOTTED, tables) == DOTTED.replace('["ev"]', '["hvac"]')
