"""The report sections of homes, computed by importing them into a temporary store."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import numpy as np

from loadlens.config.settings import Config
from loadlens.errors import InputError
from loadlens.files.channels import HomeChannels
from loadlens.files.diagnostics import quote_value, quote_values
from loadlens.files.homes import read_channels
from loadlens.files.options import ReadOptions
from loadlens.metering.batch import shift_buckets
from loadlens.models.appliances.model_file import load_model
from loadlens.models.calendar import get_hour_phase_s
from loadlens.models.readings import HOUR_S, WEEK_S, Bucket
from loadlens.models.tariffs import Pricing
from loadlens.pipeline.file_importer import UNNAMED_HOME, build_home_buckets
from loadlens.pipeline.history_importer import open_history_importer
from loadlens.pipeline.price_feeds import PriceFeedLoader
from loadlens.reports.document import MAX_WEEKS, ReportSection, check_size, render_site_section
from loadlens.store import database, sites
from loadlens.web.site_list import build_site_row
from loadlens.web.site_view import build_home_context, read_home_calendar


def build_home_sections(
    paths: Sequence[Path],
    options: ReadOptions,
    site_id: str | None,
    pricing: Pricing,
    model: Path | None,
    absent: Collection[str],
) -> list[ReportSection]:
    """Read the homes in `paths`, and render a section for each.

    `site_id` selects one home, or names the home of files that have no home column. `model` is a
    model file (None: the shipped model), and `absent` lists the categories to fix at zero.
    """
    if absent:
        load_model(model).validate_absent(absent)
    zone = options.timezone
    if pricing.feeds and not zone:
        raise InputError("dynamic prices need the home's time zone; give --timezone")
    for feed in pricing.feeds:
        if feed.topic:
            raise InputError(f"only the daemon receives the prices of {feed.topic}; give a file")
    with TemporaryDirectory(prefix="loadlens-report-") as state_directory:
        config = _build_config(
            Path(state_directory), zone or ZoneInfo("UTC"), pricing, model, absent
        )
        homes = list(_select_homes(paths, options, site_id))
        with open_history_importer(config) as importer:
            for number, home in enumerate(homes, start=1):
                buckets = build_home_buckets(home, has_solar_meter=False)
                importer.add_hours(
                    str(number), buckets if zone else _reindex_to_local_time(home, buckets)
                )
            with closing(database.open_store(config.state_dir)) as db:
                for error in PriceFeedLoader(db, config).load_files():
                    raise InputError(error)
            if failure := importer.process_pending_work():
                raise RuntimeError(failure)
        sections = []
        with database.open_store_read_only(config.state_dir) as db:
            for number, home in enumerate(homes, start=1):
                site = sites.get_site_by_id(db, str(number))
                calendar = read_home_calendar(db, site, f"#{number}/")
                row = build_site_row(db, site, None)._replace(name=home.home, url=f"#{number}")
                context = build_home_context(db, site, calendar, calendar.weeks)
                weeks = context["history"].weeks.values()
                value_counts = [int(np.isfinite(week.load_kwh).sum()) for week in weeks]
                section = render_site_section(
                    home.home, "home", calendar, value_counts, alerts=[], **context
                )
                sections.append(section._replace(row=row))
    return sections


def _select_homes(
    paths: Sequence[Path], options: ReadOptions, site_id: str | None
) -> Iterator[HomeChannels]:
    """Yield the selected homes that have mains. All files without a home column are one home."""
    phase_s = get_hour_phase_s(options.timezone) if options.timezone else None
    other_ids, week_count = [], 0.0
    for home in read_channels(paths, options, UNNAMED_HOME, phase_s):
        if home.home == UNNAMED_HOME:
            home = home._replace(home=site_id or paths[0].name.partition(".")[0])
        mains = home.channels.get("mains")
        if site_id not in (None, home.home):
            other_ids.append(home.home)
        elif mains and len(mains.start_s):
            starts_s = np.concatenate([buckets.start_s for buckets in home.channels.values()])
            week_count += np.ptp(starts_s) / WEEK_S + 1
            check_size(paths[0], week_count)
            yield home
        else:
            home.reference_series.table.diagnostics.warn_once(
                home.home, f"{quote_value(home.home)} has no mains and is skipped"
            )
    if not week_count:
        raise InputError(
            f"{paths[0]}: no home {quote_value(site_id)} has mains in it. Give --site one of "
            f"{quote_values(other_ids)}."
            if site_id and other_ids
            else f"{paths[0]}: no hour has mains. Name its column with --column mains=HEADER."
        )


def _reindex_to_local_time(home: HomeChannels, buckets: list[Bucket]) -> list[Bucket]:
    """Treat local time as UTC, for lack of a zone. Sum the energy of two repeated hours."""
    start_s = np.array([bucket.start_s for bucket in buckets], np.int64)
    local_s = (start_s + home.reference_series.get_offsets_s(start_s)) // HOUR_S * HOUR_S
    return buckets if np.array_equal(local_s, start_s) else shift_buckets(buckets, local_s.tolist())


def _build_config(
    state_directory: Path,
    zone: ZoneInfo,
    pricing: Pricing,
    model: Path | None,
    absent: Collection[str],
) -> Config:
    """Return a config that accepts any site id as a home. Its topic is never subscribed to."""
    mains = {"topic": "{id}", "kind": "register", "unit": "kWh"}
    tables = {
        "timezone": zone,
        "state_dir": state_directory,
        "model": model,
        "retention_weeks": MAX_WEEKS,
        "currency": pricing.currency,
        "tariff": pricing.tariffs,
        "alternative_tariff": pricing.alternatives,
        "home": [{"id": "{id}", "mains": mains, "absent": absent}],
    }
    return Config.model_validate(tables)
