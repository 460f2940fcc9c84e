"""The running totals of a home's live estimates, which only negative prices decrease."""

import time
from collections.abc import Mapping
from contextlib import suppress

import msgspec
import numpy as np

from loadlens.models.calendar import Week, format_iso_utc, get_local_week
from loadlens.models.readings import DAY_S, HOUR_S
from loadlens.sinks.home_assistant.discovery import PublishedTotals, slugify_name
from loadlens.store import appliances, hours, restores
from loadlens.store.database import Db, get_meta, set_meta, write_durable_transaction
from loadlens.store.home_costs import read_week_costs
from loadlens.store.home_statistics import read_metered_week
from loadlens.store.recomputation import get_recomputation_count
from loadlens.store.restores import OPEN_GAP_UNTIL_S
from loadlens.store.sites import Site

DECIMALS = 4
MAX_TIME_S = 2**35
STATE_KEY_FORMAT = "home_assistant_totals:{site_key}"


class Sums(msgspec.Struct):
    """Energy in kWh and cost, by the slug of each category."""

    kwh: dict[str, float] = {}
    cost: dict[str, float] = {}
    refund: dict[str, float] = {}  # the magnitude of the part of `cost` at negative prices

    def add_sums(self, other: Sums, sign: int = 1) -> None:
        """Add `sign` times each value of `other`."""
        for values, other_values in ((self.kwh, other.kwh), (self.cost, other.cost)):
            for slug, value in other_values.items():
                values[slug] = values.get(slug, 0.0) + sign * value


class RunningTotals(msgspec.Struct):
    """The stored totals of one home. Each `published` value is the maximum of its `exact` one."""

    published: PublishedTotals = msgspec.field(default_factory=PublishedTotals)
    exact: Sums = msgspec.field(default_factory=Sums)
    categories: list[str] = []
    from_s: int = 0  # changes to earlier hours are ignored
    sums_by_week: dict[int, Sums] = {}  # the terms of `exact` that may still change
    site_settings: tuple[str, str, int] | None = None  # time zone, pricing and end of the import
    restore_count: int = 0
    recomputation_count: int = 0

    def __post_init__(self) -> None:
        # The migration from the `counter` table cannot compute slugs, and uses the names as keys.
        for values in (self.published.kwh, self.exact.kwh):
            for category in self.categories:
                if category in values and (slug := slugify_name(category)) != category:
                    values[slug] = values.pop(category)

    def restart_counting(self, from_s: int) -> None:
        """Freeze what has been counted, and count only the hours from `from_s` on."""
        self.from_s, self.sums_by_week = max(self.from_s, from_s), {}

    def subtract_refunds(self, sums: Sums, previous_sums: Sums) -> None:
        """Lower the published costs by the refunds that `sums` has beyond `previous_sums`."""
        for slug, refund in sums.refund.items():
            if (new_refund := refund - previous_sums.refund.get(slug, 0.0)) > 0:
                cost = self.published.cost.get(slug, 0.0) - new_refund
                self.published.cost[slug] = round(cost - 10**-DECIMALS, DECIMALS)

    def raise_published_values(self, sums: Sums | PublishedTotals) -> bool:
        """Raise each published value to at least that in `sums`. Return whether any changed."""
        has_changed = False
        for values, minima in ((self.published.kwh, sums.kwh), (self.published.cost, sums.cost)):
            for slug, value in minima.items():
                maximum = max(values.get(slug, 0.0), round(value, DECIMALS))
                has_changed |= maximum != values.get(slug)
                values[slug] = maximum
        return has_changed


class TotalsTracker:
    """Computes and stores the totals of homes whose hours can be amended for `amend_days`."""

    def __init__(self, db: Db, amend_days: int) -> None:
        self._db, self._amend_days = db, amend_days
        self._reconciled_site_keys: set[int] = set()

    def compute_totals(
        self, site: Site, changed_from_s: int | None, retained_state: bytes | None
    ) -> RunningTotals:
        """Return the totals of `site` with its new hours, and amendments from `changed_from_s` on.

        `retained_state` is the broker's state message from before this process, if it has one.
        Call `commit_totals` before publishing the result.
        """
        stored = get_meta(self._db, STATE_KEY_FORMAT.format(site_key=site.key))
        totals = msgspec.json.decode(stored or b"{}", type=RunningTotals)
        if site.kind != "home":
            return totals
        retained = None
        if retained_state and site.key not in self._reconciled_site_keys:
            with suppress(msgspec.DecodeError):
                retained = msgspec.json.decode(retained_state, type=PublishedTotals)
        self._ensure_continuity(site, totals, retained, is_new=stored is None)
        # These settings rewrite past hours, which Home Assistant would add to the current one.
        site_settings = (site.timezone, site.pricing, site.imported_until_s)
        recomputation_count = get_recomputation_count(self._db, site.key)
        if (site_settings, recomputation_count) != (
            totals.site_settings,
            totals.recomputation_count,
        ):
            totals.restart_counting(max(totals.published.until_s or 0, site.imported_until_s))
            totals.site_settings, totals.recomputation_count = site_settings, recomputation_count
        self._count_hours(site, totals, changed_from_s)
        return totals

    def commit_totals(self, totals_by_site: Mapping[int, RunningTotals]) -> None:
        """Store the changed totals durably, so that not even a power failure decreases one."""
        changed_states = {}
        for site_key, totals in totals_by_site.items():
            key, state = STATE_KEY_FORMAT.format(site_key=site_key), msgspec.json.encode(totals)
            if state != get_meta(self._db, key):
                changed_states[key] = state
        if changed_states:
            with write_durable_transaction(self._db):
                for key, state in changed_states.items():
                    set_meta(self._db, key, state)
        self._reconciled_site_keys.update(totals_by_site)

    def _ensure_continuity(
        self, site: Site, totals: RunningTotals, retained: PublishedTotals | None, *, is_new: bool
    ) -> None:
        """Keep a new or restored store from publishing less than Home Assistant has seen."""
        restore_count = restores.get_restore_count(self._db)
        if retained is not None:
            _adopt_retained_totals(totals, retained, is_new=is_new)
        elif is_new or restore_count != totals.restore_count:
            # The last published values are unknown. A new `last_reset` makes them irrelevant.
            previous = totals.published
            totals.exact = Sums(dict.fromkeys(previous.kwh, 0.0), dict.fromkeys(previous.cost, 0.0))
            totals.published = PublishedTotals(
                until_s=previous.until_s, last_reset=format_iso_utc(time.time())
            )
            totals.restart_counting(previous.until_s or 0)
            for from_s, until_s in restores.read_restore_gaps(self._db, site.key):
                if until_s != OPEN_GAP_UNTIL_S:
                    # A gap ends an hour after a new reading, whose own hour was never published.
                    totals.restart_counting(until_s - 2 * HOUR_S + 1)
                elif not is_new:
                    totals.restart_counting(from_s)
                    return  # repeated until a reading ends the gap
        totals.restore_count = restore_count

    def _count_hours(self, site: Site, totals: RunningTotals, changed_from_s: int | None) -> None:
        until_s = totals.published.until_s or 0
        from_s = until_s if changed_from_s is None else min(until_s, changed_from_s)
        from_s = max(from_s, totals.from_s)
        for week in hours.list_stored_weeks(self._db, site.key, site.zone, from_s, MAX_TIME_S):
            if week_sums := self._sum_week(site, week, totals):
                sums, end_s = week_sums
                previous_sums = totals.sums_by_week.get(week.start_s, Sums())
                totals.subtract_refunds(sums, previous_sums)
                totals.exact.add_sums(previous_sums, sign=-1)
                totals.exact.add_sums(sums)
                totals.sums_by_week[week.start_s], until_s = sums, max(until_s, end_s)
        totals.published.until_s = max(until_s, totals.from_s)
        totals.raise_published_values(totals.exact)
        amendable_from_s = max(until_s - self._amend_days * DAY_S, 0)
        totals.from_s = max(totals.from_s, get_local_week(amendable_from_s, site.zone).start_s)
        totals.sums_by_week = {
            week_s: sums
            for week_s, sums in totals.sums_by_week.items()
            if get_local_week(week_s, site.zone).end_s > totals.from_s
        }

    def _sum_week(self, site: Site, week: Week, totals: RunningTotals) -> tuple[Sums, int] | None:
        """Return the week's sums from `totals.from_s` on, and the end of its last estimate."""
        estimates = appliances.read_estimates(self._db, site.key, week.start_s, live=True)
        if estimates is None:
            return None
        totals.categories = list(dict.fromkeys([*totals.categories, *estimates.categories]))
        slugs = list(map(slugify_name, estimates.categories))
        estimated_hours = np.flatnonzero(~np.isnan(estimates.kwh).all(axis=1))
        end_s = week.start_s + HOUR_S * (int(estimated_hours.max(initial=-1)) + 1)
        hour_slice = hours.get_hour_slice(week.start_s, totals.from_s, end_s)
        kwh = np.fmax(estimates.kwh[hour_slice], 0)
        sums = Sums(dict(zip(slugs, kwh.sum(axis=0).tolist(), strict=True)))
        if site.has_tariff:
            week_costs = read_week_costs(self._db, read_metered_week(self._db, site, week))
            kwh_by_category = dict(zip(estimates.categories, estimates.kwh.T, strict=True))
            costs = week_costs.compute_appliance_costs(kwh_by_category).values()
            for slug, cost in zip(slugs, costs, strict=True):
                sums.cost[slug] = float(np.nansum(cost[hour_slice]))
                if refund := -float(np.fmin(cost[hour_slice], 0).sum()):
                    sums.refund[slug] = refund
        return sums, end_s


def _adopt_retained_totals(
    totals: RunningTotals, retained: PublishedTotals, *, is_new: bool
) -> None:
    """Continue from `retained` if it is ahead of `totals`."""
    until_s = totals.published.until_s or 0
    if retained.until_s is None and not is_new:
        # Without the time, the hours that the store lost are counted again until they catch up.
        totals.raise_published_values(retained)
        return
    retained_until_s = retained.until_s or 0
    if retained_until_s < until_s:
        return
    if retained.last_reset != totals.published.last_reset:
        totals.published = PublishedTotals(last_reset=retained.last_reset)
    if totals.raise_published_values(retained) or retained_until_s > until_s:
        # A new store may be the remedy for a meter whose clock jumped ahead.
        if is_new and retained_until_s > time.time() + DAY_S:
            retained_until_s = 0
        totals.exact = Sums(dict(totals.published.kwh), dict(totals.published.cost))
        totals.published.until_s = retained_until_s
        totals.restart_counting(retained_until_s)
