"""The memory and CPU time of a notification, with Apprise in a child process and in the daemon."""

import resource
from importlib import import_module
from pathlib import Path

from loadlens.sinks.notifications.apprise_process import Message, send_message
from tests.support.http import StubResponse, serve_posts

MESSAGE = Message("home: mains fell silent", "mains has sent no reading since 14:00.")


def read_resident_mb() -> float:
    """Return the resident memory of this process."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def main() -> None:
    """Print the figures for one message to a webhook on loopback."""
    import_module("loadlens.daemon.service")
    with serve_posts(lambda _: StubResponse(200)) as server:
        url = server.url.replace("http", "json")
        initial_mb = read_resident_mb()
        assert send_message(url, MESSAGE) == ""
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        print(f"child process: {usage.ru_utime + usage.ru_stime:.2f} s of CPU time")
        print(f"child process: the daemon grows by {read_resident_mb() - initial_mb:.1f} MB")
        assert import_module("apprise").Apprise(url).notify(MESSAGE.body)
        print(f"imported: the daemon grows by {read_resident_mb() - initial_mb:.1f} MB")


if __name__ == "__main__":
    main()
