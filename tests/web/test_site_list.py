import time

import pytest

from tests.support.installation import (
    FLEET_CONFIG,
    HOUR_S,
    MONDAY_S,
    OfflinePipeline,
    make_constant_load_messages,
    make_reading_message,
    write_config,
)
from tests.support.pages import OFFICE_CONFIG, make_hourly_buckets, populate_store, serve_pages

FLAT_CONFIG = (
    '[[home]]\nid = "flat"\nmains = {topic = "flat/kwh", kind = "register", unit = "kWh"}\n'
)


def get_site_names(page):
    return [link.text for link in page.find_elements("tbody")[0].find_elements("a")]


def get_health_by_site(page):
    return {row[0].split()[0]: row[1] for row in page.get_rows("sites")}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    def make_hvac_home(mains_kwh, *weekly_kwh):
        hvac = [kwh for kwh in weekly_kwh for _ in range(168)]
        return make_hourly_buckets([mains_kwh] * len(hvac)) + make_hourly_buckets(hvac, "hvac")

    homes = {f"Flat {number:02}": make_hourly_buckets([1.0]) for number in range(55)}
    homes |= {
        "a_100%": make_hvac_home(3, 0.5, 1),
        "b": make_hvac_home(2, 0.25, 2),
        "c": make_hvac_home(4, 1, 0.5),
    }
    with serve_pages(populate_store(tmp_path_factory.mktemp("fleet"), homes)) as server:
        yield server


def test_pagination_lists_every_site_once(server):
    first, second = server.get(), server.get("sites", page=2)

    expected = [*(f"Flat {number:02}" for number in range(55)), "a_100%", "b", "c"]
    assert get_site_names(first) + get_site_names(second) == expected
    assert "51 – 58 of 58" in second.text
    assert get_site_names(server.get("sites", page=10**30)) == get_site_names(second)
    assert 'href="sites?q=flat&amp;page=2"' in server.get("sites", q="flat").source


@pytest.mark.parametrize(
    ("text", "expected"), [("fLAT 54", ["Flat 54"]), ("%", ["a_100%"]), ("_", ["a_100%"])]
)
def test_search_is_literal_and_case_insensitive(server, text, expected):
    assert get_site_names(server.get("sites", q=text)) == expected


def test_sql_in_a_search_or_a_category_is_not_executed(server):
    for key in ("q", "rank"):
        assert "No site matches" in server.get("sites", **{key: "' OR 1=1 --"}).text


def test_homes_rank_by_their_last_week_or_by_a_chosen_one(server):
    ranked = server.get("sites", rank="hvac")

    assert get_site_names(ranked) == ["b", "a_100%", "c"]
    assert ranked.get_rows("sites")[1][-3:] == ["8 – 14 Jan 2024", "504", "168 33%"]
    assert get_site_names(server.get("sites", rank="hvac", week="2024-01-07")) == [
        "c",
        "a_100%",
        "b",
    ]
    assert get_site_names(server.get("sites", rank="*")) == ["c", "a_100%", "b"]


def test_each_site_shows_its_health_and_unhealthy_sites_can_be_filtered(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.support.installation.NOW_S", time.time())
    offline = OfflinePipeline(write_config(tmp_path, FLEET_CONFIG + OFFICE_CONFIG))
    offline.ingest_messages(make_constant_load_messages("silent", 3))
    offline.ingest_messages(after_s=5 * HOUR_S)
    recent_s = int(time.time()) - 4 * HOUR_S
    offline.ingest_messages(
        [
            *make_constant_load_messages("working", 3, recent_s),
            *make_constant_load_messages("replay", 3),
            *make_constant_load_messages("stale", 3, recent_s - 9 * 24 * HOUR_S),
            *make_constant_load_messages("odd", 3),
            ("homes/odd/mains", b"{"),
        ]
    )

    with serve_pages(offline.config) as server:
        assert get_health_by_site(server.get()) == {
            "office": "3 silent meters",
            "odd": "Readings rejected",
            "silent": "1 silent meter",
            "replay": "Receiving",
            "stale": "Readings 9 days old",
            "working": "Receiving",
        }
        unhealthy = server.get("sites", troubled=1)
        assert get_site_names(unhealthy) == ["odd", "office", "silent"]
        assert "3 need attention" in unhealthy.text
        assert "mains fell silent" in server.get("site", id="silent").text
        assert "1 rejected" in server.get("site", id="odd").text


def test_an_empty_fleet_shows_its_topics_and_then_the_first_result_time(tmp_path):
    offline = OfflinePipeline(write_config(tmp_path))
    with serve_pages(offline.config) as server:
        before_reading = server.get().text
        offline.ingest_messages([make_reading_message("a", MONDAY_S + 600, 1.0)])
        after_reading = server.get().text

    assert "Waiting for the first reading" in before_reading
    assert "homes/{id}/mains" in before_reading
    assert "The first figures are due at Mon 1 Jan 2024, 01:05" in after_reading


def test_the_only_site_is_the_start_page_even_before_its_first_reading(tmp_path):
    offline = OfflinePipeline(write_config(tmp_path, FLAT_CONFIG))
    offline.ingest_messages([("flat/kwh", b"twelve")])
    with serve_pages(offline.config) as server:
        page = server.get()

    assert page.find_elements("h1")[0].text == "flat"
    assert "Waiting for the first reading mains: flat/kwh" in page.text
    assert "1 rejected" in page.text


def test_a_ranked_home_opens_on_the_ranked_week(server):
    source = server.get("sites", rank="hvac", week="2024-01-07").source

    assert 'href="site?id=c&amp;week=2024-01-01"' in source


def test_search_ignores_case_in_any_script(tmp_path):
    names = ["Åsa", "İzmir", "Straße", "Ωμέγας"]
    config = populate_store(tmp_path, {name: make_hourly_buckets([1.0]) for name in names})
    with serve_pages(config) as server:
        for text, name in zip(["åSA", "izmir", "STRASSE", "ωΜΈΓΑΣ"], names, strict=True):
            assert get_site_names(server.get("sites", q=text)) == [name]


def test_a_rejection_counts_until_the_next_reading_and_a_wrong_clock_never(tmp_path, monkeypatch):
    now_s = int(time.time())
    monkeypatch.setattr("tests.support.installation.NOW_S", now_s)
    offline = OfflinePipeline(write_config(tmp_path))
    offline.ingest_messages(
        [
            *make_constant_load_messages("fixed", 2, now_s - 3 * HOUR_S),
            ("homes/fixed/mains", b"{"),
            make_reading_message("clock", now_s + 5 * HOUR_S, 1.0),
        ]
    )
    assert offline.count_rejections_by_reason("clock") == {"wrong_clock": 1}
    with serve_pages(offline.config) as server:
        assert get_site_names(server.get("sites", troubled=1)) == ["fixed"]
        offline.restart()
        offline.ingest_messages([make_reading_message("fixed", now_s, 103.0)])
        assert get_health_by_site(server.get()) == {"clock": "Receiving", "fixed": "Receiving"}
        assert "need attention" not in server.get().text
        assert "1 rejected earlier" in server.get("site", id="fixed").text
