"""The statistics of a home's last year that the site list shows and filters by."""

from typing import NamedTuple

from loadlens.web.formatting import format_percent, format_quantity

MIN_LIKELY_PROBABILITY = 0.5


class Statistic(NamedTuple):
    """A statistic's title, and its unit on the page. A probability has the unit `%`."""

    title: str
    unit: str = "%"

    def convert_minimum(self, minimum: float | None) -> float:
        """Return the least stored value that matches `minimum`, which is in `unit` or None."""
        if self.unit == "%":
            return MIN_LIKELY_PROBABILITY if minimum is None else minimum / 100
        return -1e9 if minimum is None else minimum

    def format_value(self, value: float) -> str:
        """Return the stored `value` as text with its unit."""
        if self.unit != "%":
            return format_quantity(value, self.unit)
        return format_percent(value if value == 1 else min(value, 0.99))  # 100% means measured


STATISTICS = {
    "ev_probability": Statistic("Electric car"),
    "electric_heating_probability": Statistic("Electric heating"),
    "electric_water_heating_probability": Statistic("Electric water heating"),
    "solar_probability": Statistic("Solar"),
    "yearly_kwh": Statistic("Yearly use", "kWh"),
    "base_load_kw": Statistic("Base load", "kW"),
    "peak_kw": Statistic("Peak hour", "kW"),
    "heating_kwh_per_degree_day": Statistic("Response to cold", "kWh a day per °C"),
    "heating_balance_c": Statistic("Heating starts below", "°C"),
    "cooling_kwh_per_degree_day": Statistic("Response to heat", "kWh a day per °C"),
    "cooling_balance_c": Statistic("Cooling starts above", "°C"),
}


def parse_statistic_name(name: str) -> str:
    """Return `name`, or raise ValueError if it is not a key of `STATISTICS`."""
    if name not in STATISTICS:
        raise ValueError(name)
    return name
