"""The policy for tests whose prerequisites are missing."""

import os

import pytest


def skip_unless_in_ci(reason):
    """Skip the current test with `reason`. With CI=true, fail it instead."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)
