"""Compare the estimated gross load with import alone, on homes with one solar channel withheld.

The data set has one home with metered generation. The other homes of the same city are combined
with its generation, netted by the hour. None of them was used to choose the estimator's constants.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from loadlens.arrays import Floats, Ints
from loadlens.files.homes import read_channels, read_homes
from loadlens.files.options import DEFAULT_OPTIONS
from loadlens.metering.gross_load import HourlyChannel, compute_gross_load
from loadlens.models.channels import EXPORT, MAINS, SOLAR

DATA_DIRECTORY = Path(os.environ.get("LOADLENS_DATA", "../shared/data"))
SOLAR_HOME_SUFFIX = "4"


def iter_solar_homes() -> Iterator[tuple[str, Ints, dict[str, Floats]]]:
    """Yield each home's name, hour starts, and hourly kWh of import, export and generation."""
    path = DATA_DIRECTORY / "exports/opsd-residential-4.csv"
    (solar_home,) = read_channels([path], DEFAULT_OPTIONS, None)
    channels = {name: solar_home.channels[name] for name in (MAINS, EXPORT, SOLAR)}
    start_s = channels[MAINS].start_s
    for buckets in channels.values():
        start_s = np.intersect1d(start_s, buckets.start_s)
    flows_kwh = {
        name: buckets.value[np.isin(buckets.start_s, start_s)] for name, buckets in channels.items()
    }
    yield "metered", start_s, flows_kwh
    for home in read_homes([DATA_DIRECTORY / "homes/measured-opsd.csv.gz"]):
        is_shared = np.isin(home.start_s, start_s) & ~np.isnan(home.mains_kwh)
        if is_shared.any() and not home.home.endswith(SOLAR_HOME_SUFFIX):
            solar_kwh = flows_kwh[SOLAR][np.isin(start_s, home.start_s[is_shared])]
            net_kwh = home.mains_kwh[is_shared] - solar_kwh
            yield (
                home.home,
                home.start_s[is_shared],
                {MAINS: net_kwh.clip(0), EXPORT: (-net_kwh).clip(0), SOLAR: solar_kwh},
            )


def print_errors() -> None:
    """Print each home's total and the sum of its hourly absolute errors, in kWh."""
    print("home,hours,withheld,true,import,estimate,import_error,estimate_error")
    for name, start_s, flows_kwh in iter_solar_homes():
        true_kwh = (flows_kwh[MAINS] + flows_kwh[SOLAR] - flows_kwh[EXPORT]).clip(0)
        for withheld in (SOLAR, EXPORT):
            channels = {
                channel: HourlyChannel(kwh, np.ones(len(kwh)))
                for channel, kwh in flows_kwh.items()
                if channel != withheld
            }
            loads_kwh = [flows_kwh[MAINS], compute_gross_load(start_s, channels).kwh]
            columns = [true_kwh, *loads_kwh, *(np.abs(kwh - true_kwh) for kwh in loads_kwh)]
            print(name, len(start_s), withheld, *(round(kwh.sum()) for kwh in columns), sep=",")


if __name__ == "__main__":
    print_errors()
