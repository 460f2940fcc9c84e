"""The wording of a building's savings, shared by the page, the report and the commands."""

from datetime import UTC
from typing import NamedTuple

from loadlens.arrays import Bools
from loadlens.models.baseline.savings import (
    CONFIDENCE,
    MAX_CV_RMSE,
    MAX_NMBE,
    Savings,
    meets_guideline_14,
)
from loadlens.models.readings import DAY_S
from loadlens.web.formatting import (
    NBSP,
    format_count,
    format_date_range,
    format_money,
    format_quantity,
)

FULL_YEAR_DAYS = 330

Rows = list[tuple[str, str]]


class SavingsText(NamedTuple):
    """A sentence that states the result, labelled figures, and caveats."""

    verdict: str
    result_rows: Rows
    model_rows: Rows
    notes: list[str]

    def format_plain_text(self) -> str:
        """Return the text for a terminal, with the figures in two columns."""
        rows = self.result_rows + self.model_rows
        width = max((len(label) for label, _ in rows), default=0)
        table = "\n".join(f"{label:<{width}}  {value}" for label, value in rows)
        paragraphs = filter(None, [self.verdict, table, "\n".join(self.notes)])
        return "\n\n".join(paragraphs).replace(NBSP, " ")


def describe_savings(savings: Savings, meter: str, temperature: str | None) -> SavingsText:
    """Describe the `savings` of the variable `meter`, with the outdoor variable `temperature`."""
    statistics, load = savings.baseline.statistics, savings.load
    is_fitted = (load.start_s >= savings.baseline.first_s) & (
        load.start_s <= savings.baseline.last_s
    )
    inputs = ["time of week", "season"]
    inputs += [temperature] if temperature and savings.baseline.uses_temperature else []
    inputs += ["days off"] if savings.baseline.schedule.calendar else []
    limits = f"CV(RMSE) ≤ {MAX_CV_RMSE:.0%}, |NMBE| ≤ {MAX_NMBE:.0%}"
    model_rows = [
        ("Baseline", _format_period(savings, is_fitted, statistics.hour_count)),
        ("Model", f"{meter} from {', '.join(inputs)}"),
        ("CV(RMSE)", _format_percent(statistics.cv_rmse)),
        ("NMBE", _format_percent(statistics.nmbe)),
        ("R²", f"{statistics.r_squared:.2f}"),
        ("Autocorrelation", f"{statistics.autocorrelation:.2f} at one hour"),
        (
            "ASHRAE Guideline 14",
            f"{'met' if meets_guideline_14(statistics) else 'not met'}: {limits}",
        ),
    ]
    if not savings.is_counted.any():
        return SavingsText("No hour has been measured since the baseline.", [], model_rows, [])
    return SavingsText(
        _describe_verdict(savings), _list_results(savings), model_rows, _list_notes(savings)
    )


def _describe_verdict(savings: Savings) -> str:
    change = format_quantity(abs(savings.avoided_kwh), "kWh")
    if savings.expected_kwh > 0:
        change += f" ({_format_percent(abs(savings.avoided_kwh) / savings.expected_kwh)})"
    comparison = f"{change} {'less' if savings.avoided_kwh >= 0 else 'more'} than expected"
    if not savings.is_significant:
        return f"No clear change: the building used {comparison}, which is within the uncertainty."
    return f"The building used {comparison}."


def _list_results(savings: Savings) -> Rows:
    avoided, uncertainty = savings.avoided_kwh, savings.uncertainty_kwh
    energy = f"{format_quantity(avoided)} ± {format_quantity(uncertainty, 'kWh')}"
    rows = [("Avoided energy", f"{energy} at {CONFIDENCE:.0%} confidence")]
    if cost := savings.cost:
        decimals = 0 if cost.uncertainty >= 10 else 2
        total, margin, demand = (
            format_money(amount, cost.currency, decimals).strip()
            for amount in (cost.total, cost.uncertainty, cost.demand)
        )
        demand_text = f", of which {demand} in demand charges" if cost.demand else ""
        rows.append(("Avoided cost", f"{total} ± {margin}{demand_text}"))
    hour_count = int(savings.is_counted.sum())
    return [
        *rows,
        ("Expected", format_quantity(savings.expected_kwh, "kWh")),
        ("Actual", format_quantity(savings.actual_kwh, "kWh")),
        ("Reporting period", _format_period(savings, savings.is_counted, hour_count)),
    ]


def _list_notes(savings: Savings) -> list[str]:
    notes = []
    if missing_count := savings.missing_hour_count:
        notes.append(f"Not counted: {format_count(missing_count, 'hour')} without a measurement.")
    if savings.cost and savings.cost.unpriced_hour_count:
        hours = format_count(savings.cost.unpriced_hour_count, "hour")
        notes.append(f"The cost omits {hours} without a price.")
    if not savings.baseline.uses_temperature:
        notes.append("The baseline has no outdoor temperature, so the weather affects the result.")
    reported_s = savings.load.start_s[savings.is_counted]
    is_other_season = reported_s[-1] - savings.baseline.last_s > 60 * DAY_S
    if savings.baseline_day_count < FULL_YEAR_DAYS and is_other_season:
        notes.append("The baseline is shorter than a year, so it has not seen every season.")
    return notes


def _format_period(savings: Savings, is_included: Bools, hour_count: int) -> str:
    first_s, last_s = savings.load.local_s[is_included][[0, -1]].tolist()
    dates = format_date_range(first_s // DAY_S * DAY_S, (last_s // DAY_S + 1) * DAY_S, UTC)
    return f"{dates}, {format_count(hour_count, 'hour')}"


def _format_percent(fraction: float) -> str:
    return f"{round(100 * fraction, 1) + 0.0:.1f}%".replace("-", "−")
