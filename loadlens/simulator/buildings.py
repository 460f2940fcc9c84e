"""Simulated office buildings: opening hours, weather, and the resulting energy use."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from zoneinfo import ZoneInfo

import numpy as np

from loadlens.arrays import Floats
from loadlens.models.buildings import Records
from loadlens.models.calendar import get_utc_offsets_s
from loadlens.models.readings import DAY_S, HOUR_S, QUARTER_S
from loadlens.simulator.weather import compute_climate_c, sample_correlated_noise

UNITS = {"electricity": "kWh", "heating": "kWh", "cooling": "kWh", "outdoor": "°C"}
_RECORD_H = QUARTER_S / HOUR_S


@dataclass(frozen=True)
class OfficeParameters:
    """The ground-truth parameters of a simulated office. Hours are local."""

    opening_h: float
    closing_h: float
    base_kw: float
    occupied_kw: float  # added to base_kw at full occupancy
    heating_kw_per_k: float
    cooling_kw_per_k: float
    mean_outdoor_c: float


def sample_office(seed: int) -> OfficeParameters:
    """Return the parameters that `simulate_building` uses for `seed`."""
    rng = np.random.default_rng([seed, 0])
    base_kw = rng.uniform(15, 60)
    return OfficeParameters(
        opening_h=float(rng.choice([6.0, 6.5, 7.0, 7.5, 8.0])),
        closing_h=float(rng.choice([17.0, 17.5, 18.0, 19.0, 20.0])),
        base_kw=base_kw,
        occupied_kw=base_kw * rng.uniform(1.2, 2.5),
        heating_kw_per_k=base_kw * rng.uniform(0.12, 0.25),
        cooling_kw_per_k=base_kw * rng.uniform(0.15, 0.3),
        mean_outdoor_c=rng.uniform(9, 16),
    )


def simulate_building(
    seed: int, start_s: int, days: int, zone: ZoneInfo, holidays: Collection[date] = ()
) -> Records:
    """Simulate `days` days of an office's 15-minute records from the Unix time `start_s`.

    The office opens on weekdays in `zone`, except on `holidays`. The columns are `electricity`,
    `heating` and `cooling` in kWh per record, `outdoor` in °C, and `ventilation` ("on" or "off").
    For one `seed` and `start_s`, a shorter simulation is a prefix of a longer one.
    """
    office = sample_office(seed)
    time_s = start_s // QUARTER_S * QUARTER_S + QUARTER_S * np.arange(days * DAY_S // QUARTER_S)
    offset_s = get_utc_offsets_s(time_s, zone)
    local_s = time_s + offset_s
    hour = local_s % DAY_S / HOUR_S
    working_day = np.is_busday((local_s // DAY_S).astype("datetime64[D]"), holidays=list(holidays))
    is_open = working_day & (hour >= office.opening_h) & (hour < office.closing_h)

    def sample_noise(stream: int, correlation_h: float) -> Floats:
        return sample_correlated_noise(
            np.random.default_rng([seed, stream]), len(time_s), correlation_h / _RECORD_H
        )

    arrival_ramp = np.clip((hour - office.opening_h + 0.75) / 1.5, 0, 1)
    departure_ramp = np.clip((office.closing_h + 0.5 - hour) / 1.5, 0, 1)
    occupancy = is_open * arrival_ramp * departure_ramp * (1 + 0.08 * sample_noise(1, 6))
    outdoor_c = (
        compute_climate_c(office.mean_outdoor_c, local_s)
        + 3 * sample_noise(2, 60)
        + 0.4 * sample_noise(3, 2)
    )
    heating_kw = office.heating_kw_per_k * np.maximum(np.where(is_open, 15, 7) - outdoor_c, 0)
    cooling_kw = office.cooling_kw_per_k * np.maximum(outdoor_c - 17, 0) * is_open
    electricity_kw = office.base_kw + office.occupied_kw * occupancy + cooling_kw / 3.5
    power_kw = {"electricity": electricity_kw, "heating": heating_kw, "cooling": cooling_kw}
    return Records(
        columns={
            **{
                name: np.round(kw * _RECORD_H * np.exp(0.04 * sample_noise(stream, 1)), 3)
                for stream, (name, kw) in enumerate(power_kw.items(), start=4)
            },
            "outdoor": np.round(outdoor_c, 1),
            "ventilation": np.where(is_open, "on", "off").astype(object),
        },
        units=dict(UNITS),
        start_s=time_s,
        offset_s=offset_s,
        period_s=QUARTER_S,
    )
