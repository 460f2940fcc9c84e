"""Polling for the state of other threads and processes."""

import time


def wait_until(condition, description, timeout_s=60.0, poll_interval_s=0.02):
    """Poll `condition()` and return its first truthy value.

    After `timeout_s`, raises a TimeoutError that includes `description`.
    """
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline_s:
            raise TimeoutError(f"waited {timeout_s:g} s for {description}")
        time.sleep(poll_interval_s)
    return value
