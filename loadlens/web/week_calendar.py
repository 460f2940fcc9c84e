"""Navigation between the weeks of a site, and the time axis of a week's charts."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, tzinfo
from typing import Any
from urllib.parse import urlencode

import numpy as np

from loadlens.models.calendar import Week, get_local_week, get_utc_offsets_s
from loadlens.models.readings import DAY_S
from loadlens.web.formatting import format_week_start

# A week with a shorter span of results has too little data to be the default.
MIN_DEFAULT_WEEK_AGE_S = 2 * DAY_S
MIN_COMPLETE_WEEK_COVERAGE = 0.95  # fraction of a week's values


def build_site_url(site_id: str) -> str:
    """Return the URL of a site's page, which is relative so that it works behind a proxy.

    `site_id` is a query parameter because slashes and dots are significant in a path.
    """
    return f"site?{urlencode({'id': site_id})}"


def build_day_url(site_id: str, day: date) -> str:
    """Return the relative URL of a home's view of the local `day`."""
    return f"{build_site_url(site_id)}&day={day}"


@dataclass(frozen=True)
class WeekCalendar:
    """The weeks of a site that can be displayed."""

    weeks: Sequence[Week]  # the weeks with readings, in ascending order
    zone: tzinfo
    until_s: int  # the end of the results, in Unix seconds
    url_prefix: str  # followed by a week's ISO date

    def build_url(self, time_s: int) -> str:
        """Return the URL of the week that contains Unix time `time_s`."""
        return self.url_prefix + format_week_start(get_local_week(time_s, self.zone), self.zone)

    def get_default_week(self) -> Week:
        """Return the newest week, or the previous one until MIN_DEFAULT_WEEK_AGE_S has passed."""
        newest = self.weeks[-1]
        is_too_recent = self.until_s < newest.start_s + MIN_DEFAULT_WEEK_AGE_S
        return self.weeks[-2] if is_too_recent and len(self.weeks) > 1 else newest

    def find_week(self, day: date) -> Week:
        """Return the last week that starts on or before `day`, or the first week if none does."""
        next_index = bisect_right(
            self.weeks, day.isoformat(), key=lambda week: format_week_start(week, self.zone)
        )
        return self.weeks[max(next_index - 1, 0)]

    def get_adjacent_week(self, week: Week, step: int) -> Week | None:
        """Return the week `step` positions after `week`, or None if that is out of range."""
        index = self.weeks.index(week) + step
        return self.weeks[index] if 0 <= index < len(self.weeks) else None


def build_time_axis(week: Week, zone: tzinfo, step_s: int) -> dict[str, Any]:
    """Describe the axis of `week` in local time, so that the browser's zone has no effect.

    The axis has `steps` steps of `step_s` seconds from `localS`. From step `shiftAt` on, a daylight
    saving transition adds `shiftS` seconds.
    """
    starts_s = np.arange(week.start_s, week.end_s, step_s, dtype=np.int64)
    offsets = get_utc_offsets_s(starts_s, zone)
    return {
        "localS": int(starts_s[0] + offsets[0]),
        "stepS": step_s,
        "steps": len(starts_s),
        "shiftAt": int(np.argmax(offsets != offsets[0])),
        "shiftS": int(offsets[-1] - offsets[0]),
    }
