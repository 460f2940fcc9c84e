"""The subprocess of `AdaptationRunner`. It reads a request on stdin and replies on stdout."""

import os
import pickle
import sys
from collections.abc import Sequence
from contextlib import suppress

from loadlens.estimation.adapted_models import encode_adapters
from loadlens.models.appliances.home_adaptation import adapt_model
from loadlens.models.corrections import Correction
from loadlens.models.homes import HomeHours
from loadlens.models.readings import DAY_S, WEEK_S, Bucket
from loadlens.store.corrections import read_corrections
from loadlens.store.database import Db, open_store_read_only
from loadlens.store.home_ranges import read_home_hours
from loadlens.store.sites import Site

MAX_HISTORY_S = 104 * WEEK_S


def read_labelled_history(
    db: Db, site: Site, open_buckets: Sequence[Bucket] = ()
) -> tuple[HomeHours, list[Correction]]:
    """Return the hours of the home `site` in the last `MAX_HISTORY_S`, and its corrections."""
    newest_s = max(
        [site.closed_until_s or MAX_HISTORY_S, *(bucket.start_s for bucket in open_buckets)]
    )
    home = read_home_hours(db, site, newest_s - MAX_HISTORY_S, newest_s + DAY_S, open_buckets)
    return home, read_corrections(db, site.key)


def serve_request() -> None:
    """Adapt one home's model, and write the results of an `AdaptationRecord` and the adapters."""
    with suppress(OSError):  # the systemd unit forbids the system call
        os.nice(10)
    state_dir, site, model, absent, open_buckets, use_submeters = pickle.load(sys.stdin.buffer)
    with open_store_read_only(state_dir) as db:
        home, corrections = read_labelled_history(db, site, open_buckets)
    adapted, categories, initial_kwh, adapted_kwh = adapt_model(
        model, home, corrections, absent, use_submeters
    )
    error_ratio = round(adapted_kwh / initial_kwh, 3) if initial_kwh else None
    results = (
        adapted and adapted.name,
        categories,
        error_ratio,
        adapted and encode_adapters(adapted),
    )
    pickle.dump(results, sys.stdout.buffer)


if __name__ == "__main__":
    serve_request()
