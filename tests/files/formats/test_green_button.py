import pytest

from loadlens.errors import InputError
from tests.support.tables import (
    parse_unix_time,
    read_single_home,
    read_single_home_channels,
    write_lines,
)

START_S = parse_unix_time("2024-03-10T00:00-08:00")
PACIFIC = {
    "dstEndRule": "B40E2000",
    "dstOffset": 3600,
    "dstStartRule": "360E2000",
    "tzOffset": -28800,
}


def make_entry(kind, body, **links):
    tags = "".join(f'<link rel="{rel}" href="{href}"/>' for rel, href in links.items())
    if isinstance(body, dict):
        body = "".join(f"<e:{name}>{value}</e:{name}>" for name, value in body.items())
    return f"<entry>{tags}<content><e:{kind}>{body}</e:{kind}></content></entry>"


def make_block(meter_number, values, duration_s=1800, start_s=START_S):
    readings = "".join(
        f"<e:IntervalReading><e:timePeriod><e:duration>{duration_s}</e:duration>"
        f"<e:start>{start_s + duration_s * index}</e:start></e:timePeriod>"
        f"<e:value>{value}</e:value></e:IntervalReading>"
        for index, value in enumerate(values)
    )
    return make_entry("IntervalBlock", readings, up=f"Point/1/Meter/{meter_number}/IntervalBlock")


def make_meter(number, **reading_type):
    href = f"Point/1/Meter/{number}"
    return make_entry("MeterReading", "", self=href, related=f"Type/{number}") + make_entry(
        "ReadingType", reading_type, self=f"Type/{number}"
    )


def write_feed(directory, *entries, local_time=PACIFIC):
    opening = '<feed xmlns="http://www.w3.org/2005/Atom" xmlns:e="http://naesb.org/espi">'
    point = make_entry("UsagePoint", "", self="Point/1") + make_entry(
        "LocalTimeParameters", local_time
    )
    return write_lines(directory, opening, point, *entries, "</feed>", name="usage.xml")


def test_blocks_use_linked_reading_type_and_local_time(tmp_path):
    path = write_feed(
        tmp_path,
        make_block(1, [250_000] * 6),
        make_block(2, [0] * 6),
        make_block(3, [9] * 6),
        make_meter(2, uom=72, flowDirection=19),
        make_meter(1, uom=72, flowDirection=1, powerOfTenMultiplier=-3),
        make_meter(3, uom=169, commodity=7),
    )
    home = read_single_home(path)
    assert (home.start_s[0], home.mains_kwh.tolist()) == (START_S, [0.5] * 3)
    assert (home.offset_s // 3600).tolist() == [-8, -8, -7]
    assert read_single_home_channels(path)["export"].value.tolist() == [0] * 3


def test_daily_totals_are_rejected(tmp_path):
    with pytest.raises(InputError, match="not daily or billing totals"):
        read_single_home(
            write_feed(tmp_path, make_meter(1, uom=72), make_block(1, [9000] * 3, 86400))
        )


def test_truncated_xml_is_rejected(tmp_path):
    with pytest.raises(InputError, match="not well-formed Green Button XML"):
        read_single_home(write_lines(tmp_path, "<feed><entry>", name="usage.xml"))


@pytest.mark.parametrize(
    "local_time",
    [{}, PACIFIC | {"tzOffset": 0}, PACIFIC | {"tzOffset": 3600, "dstEndRule": "B60E"}],
)
def test_undefined_local_time_requires_a_time_zone(tmp_path, local_time):
    path = write_feed(
        tmp_path, make_meter(1, uom=72), make_block(1, [250] * 6), local_time=local_time
    )
    with pytest.raises(InputError, match="Give --timezone"):
        read_single_home(path)
    home = read_single_home(path, zone="America/Los_Angeles")
    assert (home.start_s[0], (home.offset_s // 3600).tolist()) == (START_S, [-8, -8, -7])


def test_american_offset_settles_a_malformed_rule(tmp_path):
    local_time = PACIFIC | {"dstEndRule": "B60E"}
    path = write_feed(
        tmp_path, make_meter(1, uom=72), make_block(1, [250] * 6), local_time=local_time
    )
    assert (read_single_home(path).offset_s // 3600).tolist() == [-8, -8, -7]


def test_clock_times_encoded_as_unix_times_are_localized(tmp_path):
    block = make_block(1, [250] * 6, start_s=parse_unix_time("2024-01-15"))
    path = write_feed(tmp_path, make_meter(1, uom=72), block, local_time=PACIFIC | {"tzOffset": 0})
    home = read_single_home(path, zone="America/Los_Angeles")
    assert home.start_s[0] == parse_unix_time("2024-01-15T00:00-08:00")
