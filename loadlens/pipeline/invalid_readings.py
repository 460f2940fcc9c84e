"""Alerts for meters whose rejected readings leave energy missing or replaced."""

from collections.abc import Iterable, Iterator, Mapping

from loadlens.metering.aggregation import BucketTiming
from loadlens.metering.cleaner import Rejection
from loadlens.metering.meter_status import MeterStatus
from loadlens.metering.reconciliation import MISMATCH_REASON
from loadlens.models.habits.changes import AlertPoint
from loadlens.models.readings import HOUR_S
from loadlens.pipeline.meter_timeouts import SILENT_ALERT_KIND, build_closing_alert
from loadlens.store import events, meter_health
from loadlens.store.database import Db
from loadlens.store.meter_health import RejectionSpan
from loadlens.store.sites import Site

INVALID_ALERT_KIND = "invalid"
METER_ALERT_KINDS = (SILENT_ALERT_KIND, INVALID_ALERT_KIND)  # the others come from the learner
# The reasons for which metering discards or replaces energy. A register's glitch loses none.
ENERGY_LOSS_REASONS = frozenset(
    {MISMATCH_REASON, "error_code", "unit_change", "unsigned", "implausible"}
    | {"jump", "fall", "scale_change"}
)
MAX_MISSING_S = 120.0
# Rejected readings that are each bridged raise an alert from this count and share of the time.
MIN_BRIDGED_COUNT, MIN_BRIDGED_FRACTION = 5, 0.05
RECOVERY_S = HOUR_S
MIN_RECOVERED_COVERAGE = 0.9


class InvalidReadingCheck:
    """One evaluation of the rejection spans of `site`, whose meters have `statuses` by channel."""

    def __init__(
        self, db: Db, site: Site, timing: BucketTiming, statuses: Mapping[str, MeterStatus]
    ) -> None:
        self._db, self._site, self._timing, self._statuses = db, site, timing, statuses
        self.spans = meter_health.read_rejection_spans(db, site.key)

    def add_rejections(self, rejections: Iterable[Rejection], from_s: float, now_s: float) -> None:
        """Record `rejections` of readings between the site times `from_s` and `now_s`."""
        until_s = self._timing.floor_to_bucket(now_s) + self._timing.bucket_s
        changed: dict[str, RejectionSpan] = {}
        for channel, reason, message in rejections:
            status = self._statuses.get(channel, MeterStatus())
            first_s = max(from_s, status.first_reading_s or from_s)
            span = self.spans.get(channel) or RejectionSpan(channel, first_s, until_s, 0, message)
            span = span._replace(
                until_s=until_s, rejection_count=span.rejection_count + 1, message=message
            )
            if reason == MISMATCH_REASON:
                span = span._replace(register_kwh=status.register_kwh or 0.0)
            self.spans[channel] = changed[channel] = span
        for span in changed.values():
            meter_health.write_rejection_span(self._db, self._site.key, span)

    def evaluate_spans(self, closed_until_s: int) -> Iterator[AlertPoint]:
        """Yield the alerts that open or close, given the buckets before `closed_until_s`."""
        open_alerts = {
            alert.subject: alert
            for alert in events.read_open_alerts(self._db, self._site.key)
            if alert.kind == INVALID_ALERT_KIND
        }
        for channel, span in list(self.spans.items()):
            if alert := open_alerts.get(channel):
                if self._has_recovered(span, closed_until_s):
                    self._delete_span(channel)
                    message = f"{channel} is sending valid readings again"
                    yield build_closing_alert(alert, closed_until_s, message)
            elif effect := self._describe_loss(span, min(span.until_s, closed_until_s)):
                message, evidence = f"{channel} {effect}: {span.message}", {"since_s": span.from_s}
                yield AlertPoint(
                    int(span.from_s), INVALID_ALERT_KIND, channel, message, True, evidence
                )
            elif span.until_s <= closed_until_s:
                self._delete_span(channel)
            elif span.from_s < closed_until_s:
                self.spans[channel] = span._replace(from_s=closed_until_s, rejection_count=0)
                meter_health.write_rejection_span(self._db, self._site.key, self.spans[channel])

    def _describe_loss(self, span: RejectionSpan, until_s: int) -> str:
        """Return the effect of the rejections before `until_s`, or "" if it is negligible."""
        if span.register_kwh is not None:
            return "has an invalid register"
        duration_s, status = until_s - span.from_s, self._statuses.get(span.channel, MeterStatus())
        if duration_s <= 0:
            return ""
        if duration_s - self._sum_covered_s(span.channel, span.from_s, until_s) > MAX_MISSING_S:
            return "has energy missing, because readings were rejected"
        if (
            status.register_kwh is None
            and span.rejection_count >= MIN_BRIDGED_COUNT
            and span.rejection_count * status.period_s >= MIN_BRIDGED_FRACTION * duration_s
        ):
            return "has energy estimated, because many readings were rejected"
        return ""

    def _has_recovered(self, span: RejectionSpan, closed_until_s: int) -> bool:
        from_s, status = closed_until_s - RECOVERY_S, self._statuses.get(span.channel)
        if from_s < span.until_s or status is None:
            return False
        # A frozen register agrees with the power for as long as the load is off.
        if span.register_kwh is not None and span.register_kwh == status.register_kwh:
            return False
        covered_s = self._sum_covered_s(span.channel, from_s, closed_until_s)
        return covered_s >= MIN_RECOVERED_COVERAGE * RECOVERY_S

    def _sum_covered_s(self, channel: str, from_s: float, until_s: int) -> float:
        first_s = self._timing.floor_to_bucket(from_s)
        rows = meter_health.read_bucket_coverages(self._db, self._site, [channel], first_s, until_s)
        return sum(coverage for _, _, coverage in rows) * self._timing.bucket_s

    def _delete_span(self, channel: str) -> None:
        del self.spans[channel]
        meter_health.delete_rejection_span(self._db, self._site.key, channel)
