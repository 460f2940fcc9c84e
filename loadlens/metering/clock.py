"""Site time, and validation of the gateway's wall clock."""

from math import inf

import msgspec

from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S, Arrival

MAX_CLOCK_SKEW_S = 300.0  # a timestamp may be this far ahead of the wall clock
YEAR_1990_S, YEAR_2000_S, YEAR_2001_S = 631_152_000, 946_684_800, 978_307_200
MAX_DOWNTIME_S = 35 * DAY_S  # a forward wall clock jump up to this size is accepted immediately
MAX_RESTART_JUMP_S = 366 * DAY_S  # the same after a restart
JUMP_CONFIRMATION_S = 6 * HOUR_S  # any other jump is accepted after this duration
MAX_DRIFT_S = 60.0
MIN_SPACING_S = 0.001  # keeps simultaneous arrivals distinct and ordered
MAX_DELIVERY_DELAY_S = 60.0  # hourly meters send up to 55 s after their timestamp
# The whole and half hours from 1 to 14 h, and the offsets of Nepal, Eucla and the Chatham Islands.
ZONE_OFFSETS_S = frozenset(
    [*range(HOUR_S, 14 * HOUR_S + 1, HOUR_S // 2), *(h * HOUR_S + 2700 for h in (5, 8, 12, 13))]
)
MIN_ZONE_LAG_S = min(ZONE_OFFSETS_S) - MAX_DELIVERY_DELAY_S
MAX_ZONE_LAG_S = max(ZONE_OFFSETS_S) + MAX_DELIVERY_DELAY_S


def is_factory_date(time_s: float) -> bool:
    """Return whether Unix time `time_s` comes from an unset clock (1970, 1980 or 2000)."""
    return time_s < YEAR_1990_S or YEAR_2000_S - DAY_S < time_s < YEAR_2001_S


def match_zone_offset_s(lag_s: float) -> float:
    """Return the signed zone offset that explains a live timestamp's age `lag_s`, or 0."""
    if not abs(lag_s) < MAX_ZONE_LAG_S:
        return 0.0
    offset_s = round(lag_s / QUARTER_S) * QUARTER_S
    is_match = -MAX_DELIVERY_DELAY_S / 2 < lag_s - offset_s < MAX_DELIVERY_DELAY_S
    return float(offset_s) if is_match and abs(offset_s) in ZONE_OFFSETS_S else 0.0


class SiteClock(msgspec.Struct, array_like=True, gc=False):
    """A site's time. Each offset converts `Arrival.uptime_s` to Unix time."""

    newest_s: float = -inf
    offset_s: float = -inf
    lag_s: float = 0.0  # age of the newest live reading at its arrival; large in a replay
    wall_offset_s: float = -inf  # of the last accepted wall clock value
    unconfirmed_since_s: float = inf
    jump: tuple[float, float] | None = None  # last forward jump: time and offset before it

    def advance_to(self, time_s: float, present_s: float, arrival: Arrival) -> None:
        """Advance the site's time to an accepted reading's `time_s`, at most to `present_s`."""
        if time_s > self.newest_s:
            self.newest_s = time_s
            self.offset_s = (time_s if time_s < present_s else present_s) - arrival[1]
            if not (arrival[2] or (arrival[3] and arrival[0] - time_s < MAX_DOWNTIME_S)):
                self.lag_s = arrival[0] - time_s

    def get_latest_valid_s(self, arrival: Arrival) -> float:
        """Return the wall clock time of `arrival`, or infinity if that clock is behind."""
        wall_s = arrival.wall_s
        is_behind = (
            wall_s < YEAR_2001_S or wall_s < arrival.uptime_s + self.offset_s - MAX_CLOCK_SKEW_S
        )
        return inf if is_behind else wall_s

    def read_wall_clock(
        self, arrival: Arrival, max_jump_s: float = MAX_DOWNTIME_S
    ) -> tuple[float, tuple[float, float] | None]:
        """Return the Unix time of `arrival` (-inf if unknown), and a correction or None.

        A forward jump of up to `max_jump_s` is accepted immediately. A correction is (after_s,
        error_s): the times returned after `after_s` were ahead by `error_s`, which may be negative.
        """
        wall_s, uptime_s = arrival[:2]
        expected_s, site_s = uptime_s + self.wall_offset_s, uptime_s + self.offset_s
        error_s, correction = expected_s - wall_s, None
        if self.lag_s < -MAX_CLOCK_SKEW_S and wall_s < site_s - MAX_CLOCK_SKEW_S:
            self.wall_offset_s = self.offset_s  # a meter's clock replaces the wall clock
            return site_s, None
        if not -MAX_DRIFT_S < error_s < MAX_DRIFT_S:
            if wall_s < YEAR_2001_S:
                return max(expected_s, site_s), None
            if self.jump and abs(uptime_s + self.jump[1] - wall_s) < MAX_DRIFT_S:
                correction, self.jump = (self.jump[0], error_s), None
            elif error_s > -inf:
                after_s = expected_s
                is_confirmed = abs(wall_s - site_s) < MAX_CLOCK_SKEW_S  # by a meter's timestamps
                if not (error_s < 0 and (is_confirmed or -error_s < max_jump_s)):
                    self.unconfirmed_since_s = min(self.unconfirmed_since_s, uptime_s)
                    if uptime_s - self.unconfirmed_since_s < JUMP_CONFIRMATION_S:
                        return expected_s, None
                    after_s = self.unconfirmed_since_s + self.wall_offset_s - MIN_SPACING_S
                    correction = wall_s if error_s > 0 else after_s, error_s
                self.jump = None if error_s > 0 else (after_s, self.wall_offset_s)
        self.wall_offset_s, self.unconfirmed_since_s = wall_s - uptime_s, inf
        return wall_s, correction
