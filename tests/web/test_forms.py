"""The checks that precede every form handler, and the commit that follows it."""

from pkgutil import resolve_name

import pytest

from loadlens.errors import InputError
from loadlens.store.database import get_meta, open_store_read_only, set_meta
from loadlens.web.route_table import FORMS, PAGES
from tests.support.pages import make_hourly_buckets, populate_store, serve_pages


def submit_value(request):
    with request.write_transaction() as db:
        set_meta(db, "posted", request.require_parameter("value", str, "text"))
        set_meta(db, "synchronous", db.execute("PRAGMA synchronous").fetchone()[0])
        if request.parameters["value"] == "invalid":
            raise InputError("value: choose another")


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return populate_store(tmp_path_factory.mktemp("forms"), {"a": make_hourly_buckets([1.0])})


@pytest.fixture(scope="module")
def server(config):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(FORMS, "/value", f"{__name__}:submit_value")
        with serve_pages(config) as server:
            yield server


def read_meta(config, name):
    with open_store_read_only(config.state_dir) as db:
        return get_meta(db, name)


def test_every_handler_in_the_route_table_exists():
    assert all(callable(resolve_name(name)) for name in [*PAGES.values(), *FORMS.values()])


def test_a_form_is_synced_to_disk_and_returns_to_its_page(server, config):
    headers = {"Origin": server.url.rstrip("/"), "Referer": server.build_url("sites", q="zz")}

    page = server.post("value", headers, value="é & ✓")

    assert "No site matches" in page.text
    assert read_meta(config, "posted") == "é & ✓"
    assert read_meta(config, "synchronous") == 2  # FULL


@pytest.mark.parametrize(
    ("headers", "fields", "status", "expected_text"),
    [
        ({}, {"csrf_token": ""}, 403, "out of date"),
        ({}, {"csrf_token": "é"}, 403, "out of date"),
        ({"Origin": "http://other.example"}, {}, 403, "another web site"),
        ({"Origin": "http://127.0.0.1:1"}, {}, 403, "another web site"),
        ({"Origin": "null"}, {}, 403, "another web site"),
        ({"Referer": "http://[other"}, {}, 403, "another web site"),
        ({"Sec-Fetch-Site": "same-site"}, {}, 403, "another web site"),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, {}, 400, "host"),
        ({"X-Forwarded-For": "192.0.2.1"}, {}, 403, "need a password"),
        ({}, {"padding": "x" * 70_000}, 413, ""),
        ({}, {"value": "invalid"}, 400, "value: choose another"),
    ],
)
def test_a_rejected_form_writes_nothing(server, config, headers, fields, status, expected_text):
    page = server.post("value", headers, **{"value": "rejected"} | fields)

    assert (page.status, expected_text in page.text) == (status, True)
    assert read_meta(config, "posted") not in ("rejected", "invalid")


def test_a_form_cannot_be_submitted_by_a_link(server):
    assert server.get("value", value="linked").status == 405


def test_the_error_page_of_a_nested_path_finds_its_style_sheet(server):
    assert 'href="../../static/page.css"' in server.get("a/b/c").source
