"""How many series and points one home adds to InfluxDB, derived from the registry."""

from math import prod
from typing import NamedTuple

from loadlens.config.homes import HomeConfig
from loadlens.config.settings import Config
from loadlens.models.channels import BUILT_IN_CHANNELS, TEMPERATURE
from loadlens.sinks.measurements import Detail, select_measurements
lazy from loadlens.models.appliances.model_file import load_model


class HomeVolume(NamedTuple):
    """The load of one home on InfluxDB, excluding alerts."""

    series_count: int
    points_per_week: int


def estimate_home_volume(config: Config, home: HomeConfig, detail: Detail) -> HomeVolume:
    """Return the volume of one home of the entry `home`, assuming that all its channels report.

    Loads the home's appliance model, and raises InputError if that fails.
    """
    channels = config.build_plan(home).units.keys()
    categories = load_model(home.model or config.model).categories
    tag_cardinalities = {
        "channel": len(channels - {TEMPERATURE}),
        # A submeter whose name is not a category of the model adds an appliance.
        "appliance": len({*categories, *(channels - set(BUILT_IN_CHANNELS))}),
    }
    series_count = points_per_week = 0
    for measurement in select_measurements(detail).values():
        if measurement.required_channel in channels:
            count = prod(tag_cardinalities[tag] for tag in measurement.tags)
            series_count += count
            points_per_week += count * measurement.points_per_week
    return HomeVolume(series_count, points_per_week)
