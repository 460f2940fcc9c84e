import gc
from base64 import b64encode

import pytest

from loadlens.config.endpoints import WebConfig
from loadlens.web.home_history import HomeHistory
from tests.support.pages import make_hourly_buckets, populate_store, serve_pages


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return populate_store(tmp_path_factory.mktemp("served"), {"a": make_hourly_buckets([1.0])})


@pytest.fixture(scope="module")
def server(config):
    with serve_pages(config) as server:
        yield server


def test_the_content_security_policy_allows_only_the_same_origin(server):
    policy = server.get().headers["Content-Security-Policy"]

    assert policy.startswith("default-src 'none'; style-src 'self'; script-src 'self';")
    assert "frame-ancestors 'none'" in policy


def test_the_chart_library_is_cached_by_etag(server):
    first = server.get("static/chart.js")

    assert "Chart.js" in first.source[:100]
    assert server.get("static/chart.js", {"If-None-Match": first.headers["ETag"]}).status == 304


@pytest.mark.parametrize(
    ("path", "query", "status", "expected_text"),
    [
        ("site", {"id": "b"}, 404, "No site is called “b”"),
        ("site", {"id": "a", "week": "soon"}, 400, "Give week as a date"),
        ("sites", {"page": "x"}, 400, "Give page as a whole number"),
        ("sites", {"rank": "ev", "week": "0001-01-01"}, 200, "No site matches"),
        ("static/pages.py", {}, 404, "No such page"),
        ("a/b/c", {}, 404, "No such page"),
        ("site", {"id": "a", "data": b""}, 405, "That address is wrong"),
    ],
)
def test_an_invalid_request_gets_a_status_and_an_explanation(
    server, path, query, status, expected_text
):
    page = server.get(path, **query)

    assert page.status == status
    assert expected_text in page.text


def test_daemon_alarms_are_shown_on_the_page(server):
    server.health.raise_alarm("broker", "no answer from <host>")

    assert "problem with broker. no answer from <host>" in server.get().text


def test_without_a_password_only_loopback_hosts_are_accepted(server):
    assert server.get(headers={"Host": "rebound.example"}).status == 400


def test_a_password_protects_every_route(config, monkeypatch):
    monkeypatch.setenv("LOADLENS_WEB_PASSWORD", "sesame")

    def make_auth_headers(password):
        return {"Authorization": f"Basic {b64encode(b'me:' + password).decode()}"}

    with serve_pages(config, WebConfig(port=0)) as server:
        for path in ("", "sites", "static/page.css", "metrics"):
            statuses = [
                server.get(path, headers).status
                for headers in ({}, make_auth_headers(b"x"), make_auth_headers(b"sesame"))
            ]
            assert statuses == [401, 401, 200]


def test_views_are_freed_without_automatic_garbage_collection(server):
    gc.collect()
    gc.disable()
    try:
        for path in ("", "", "sites"):
            server.get(path)
        uncollected = [
            instance for instance in gc.get_objects() if isinstance(instance, HomeHistory)
        ]
    finally:
        gc.enable()

    assert uncollected == []
