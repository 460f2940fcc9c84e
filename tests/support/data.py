"""The location of the public data sets, which are not part of the repository."""

import os
from pathlib import Path

DEFAULT_DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"


def get_data_directory():
    return Path(os.environ.get("LOADLENS_DATA", DEFAULT_DATA_DIRECTORY)).resolve()


def format_missing_data_message(directory):
    return f"no data sets in {directory}; set LOADLENS_DATA (see docs/development.md)"
