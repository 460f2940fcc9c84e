"""The points that open, update and close the alert of a surge."""

from zoneinfo import ZoneInfo

from loadlens.models.alert_episodes import Outcome
from loadlens.models.habits import alert_messages
from loadlens.models.habits.alert_registry import AlertRegistry
from loadlens.models.habits.changes import AlertPoint
from loadlens.models.habits.fault_figures import estimate_fault_figures
from loadlens.models.habits.meter_monitor import Deviation
from loadlens.models.habits.surges import Surge
from loadlens.models.prices import SitePrices


class SurgeAlert:
    """Reports the `surge` of the meter `name` to `registry`, with its cost under `prices`."""

    def __init__(
        self,
        name: str,
        surge: Surge,
        registry: AlertRegistry,
        zone: ZoneInfo,
        prices: SitePrices | None,
    ) -> None:
        self._name, self._surge, self._registry, self._zone = name, surge, registry, zone
        kind, summary, evidence = alert_messages.describe_deviation(
            name, Deviation("surge", surge.since_s, 1), zone
        )
        # The first alert's weekly rates include the surge, and a site's rates are summed.
        evidence |= {"since_s": surge.since_s, "excess_kwh": round(surge.excess_kwh, 3)}
        figures = estimate_fault_figures(surge.excess_kwh, surge.since_s, surge.until_s, prices)
        if prices and figures.cost is not None:
            evidence |= {"cost": round(figures.cost, 3), "currency": prices.currency}
        message = alert_messages.describe_open_alert(summary, surge.excess_kwh)
        self._point = AlertPoint(0, kind, name, message, True, evidence)

    def open_alert(self, now_s: int) -> None:
        """Open the alert at `now_s`."""
        self._surge.opening = self._point._replace(time_s=now_s)
        self._registry.add_point(self._surge.opening)

    def update_alert(self) -> None:
        """Replace the opening point if the figures have changed."""
        self._registry.update_opening(self._surge, self._point)

    def close_alert(self, now_s: int, outcome: Outcome, reason: str = "") -> None:
        """Close the alert at `now_s`. `reason` explains an automatic acceptance."""
        surge, name = self._surge, self._name
        message = alert_messages.describe_closure(
            name, outcome, reason, surge.since_s, {name: surge.excess_kwh}, self._zone
        )
        if outcome == Outcome.RECOVERED:  # the meter's first fault may continue
            message = message.replace(alert_messages.OUTCOME_PHRASES[outcome], "no longer surges")
        evidence = self._point.evidence | {"until_s": surge.until_s, "outcome": outcome.value}
        self._registry.add_closing(
            surge, AlertPoint(now_s, "surge", name, message, False, evidence)
        )
