"""Runs Apprise in a child process, so that the daemon does not keep the memory of its plugins.

The request goes through standard input, and only fixed phrases come back: a service's URL is a
secret, and Apprise's own messages contain parts of it.
"""

import json
import re
import subprocess
import sys
from typing import NamedTuple

lazy import apprise

SEND_TIMEOUT_S = 30
PROCESS_TIMEOUT_S = 2 * SEND_TIMEOUT_S  # includes the start on a slow, busy gateway


class Message(NamedTuple):
    """A plain-text message."""

    title: str
    body: str
    severity: str = "info"  # or success or warning: an `apprise.NotifyType`


def send_message(url: str, message: Message | None) -> str:
    """Send `message` to the Apprise `url`, or only validate `url` if `message` is None.

    Returns "" on success, and otherwise a description of the failure that contains no secret.
    """
    try:
        result = subprocess.run(
            [sys.executable, "-P", __file__],
            input=json.dumps([url, message]),
            capture_output=True,
            text=True,
            timeout=PROCESS_TIMEOUT_S,
            check=True,
        )
    except subprocess.TimeoutExpired:
        return "did not respond in time"
    except subprocess.CalledProcessError as error:
        return f"could not be used: Apprise exited with status {error.returncode}"
    except OSError as error:
        return f"could not be used: Apprise cannot be started ({error.strerror})"
    return result.stdout.rstrip("\n").rpartition("\n")[2].removeprefix("result:")


def _call_apprise(url: str, message: Message | None) -> str:
    asset = apprise.AppriseAsset(
        app_id="loadlens",
        app_desc="loadlens",
        app_url="",
        image_url_mask="",
        image_url_logo="",
        allow_path="",  # a URL cannot name a file to read, such as a template
    )
    service = apprise.Apprise.instantiate(url, asset)
    if service is None:
        return "is not a valid Apprise URL"
    if message is None:
        return ""
    result = apprise.Apprise(service, asset).notify(
        message.body, message.title, message.severity, "text", timeout=SEND_TIMEOUT_S
    )
    if result:
        return ""
    log_text = "\n".join(entry.message for entry in result.logs())
    if match := re.search(r"error=([1-5]\d\d)\b", log_text):
        return f"responded with HTTP status {match[1]}"
    if result.timeout_count:
        return "did not respond in time"
    return "is unreachable or refused the message; check its address and credentials"


if __name__ == "__main__":
    service_url, fields = json.load(sys.stdin)
    print(f"\nresult:{_call_apprise(service_url, fields and Message(*fields))}")
