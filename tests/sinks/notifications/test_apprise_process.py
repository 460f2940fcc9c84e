"""The real Apprise, against stub servers on loopback."""

import json
import socketserver
import subprocess
import sys
import threading
from email import message_from_bytes, policy

import pytest

from loadlens.config.endpoints import NotificationsConfig
from loadlens.setup.checks import check_notifications
from loadlens.sinks.notifications.apprise_process import Message, send_message
from tests.support.http import StubResponse, serve_posts
from tests.support.servers import LOOPBACK

MESSAGE = Message("Küche: fridge fell silent", "<b>3 €</b> a week", "warning")


class SmtpHandler(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 stub\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                self.server.content = b"".join(iter(self.rfile.readline, b".\r\n"))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


def test_ntfy_receives_the_title_and_the_text():
    with serve_posts(lambda _: StubResponse(200)) as server:
        url = f"ntfy://{LOOPBACK}:{server.server_port}/energy?mode=private"
        assert send_message(url, MESSAGE) == ""

    payload = json.loads(server.requests[0].body)
    assert (payload["topic"], payload["title"], payload["message"]) == ("energy", *MESSAGE[:2])


def test_markup_stays_text_in_an_email():
    with socketserver.TCPServer((LOOPBACK, 0), SmtpHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        query = f"smtp={LOOPBACK}&from=a@example.org&to=b@example.org"
        assert (
            send_message(f"mailto://{LOOPBACK}:{server.server_address[1]}?{query}", MESSAGE) == ""
        )

    email = message_from_bytes(server.content, policy=policy.default)
    assert email["Subject"] == MESSAGE.title
    assert (email.get_content_type(), email.get_content().strip()) == ("text/plain", MESSAGE.body)


@pytest.mark.parametrize("notify", [False, True])
def test_check_reports_each_service_without_its_url(tmp_path, notify):
    with serve_posts(lambda _: StubResponse(401)) as server:
        path = tmp_path / "urls"
        path.write_text(f"# a comment\njson://{LOOPBACK}:{server.server_port}/secret\n\nsecret\n")
        results = list(check_notifications(NotificationsConfig(urls_file=path), notify=notify))

    assert [result.message for result in results] == [
        "service 1 responded with HTTP status 401"
        if notify
        else "service 1 has a valid URL; --notify sends it a test",
        "service 2 is not a valid Apprise URL",
    ]
    assert len(server.requests) == notify


def test_the_daemon_does_not_import_apprise():
    code = "import sys, loadlens.daemon.service; sys.exit('apprise' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
