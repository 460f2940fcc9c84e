"""The homes on which the shipped model is scored: measured ones, and generated ones."""

from collections.abc import Sequence

import numpy as np

from loadlens.models.appliances.generators.homes import generate_home
from loadlens.models.appliances.generators.household import draw_household, draw_temperature_c
from loadlens.models.homes import HomeHours
from scripts.appliance_model.recordings import Recording

GENERATED_HOME_COUNT = 48
GENERATED_SEASONS_C = (28.0, 15.0, 25.0, 3.0)
MAX_WEEKS = 53


def select_test_homes(recordings: Sequence[Recording], resolution_minutes: int) -> list[HomeHours]:
    """Return the first year of each held-out home that was measured at `resolution_minutes`."""
    homes = (
        recording.convert_to_home(resolution_minutes)
        for recording in recordings
        if recording.fold == "test" and not resolution_minutes % recording.step_minutes
    )
    return [
        home.select_hours(np.arange(len(home.start_s)) < 168 * MAX_WEEKS)
        for home in homes
        if len(home.start_s)
    ]


def generate_american_homes(seed: int) -> list[Recording]:
    """Return three weeks each of generated North American homes. Training uses the seed 0."""
    recordings = []
    for index in range(GENERATED_HOME_COUNT):
        rng = np.random.default_rng([seed, index])
        daily_c = np.full(21, GENERATED_SEASONS_C[index % len(GENERATED_SEASONS_C)])
        household = draw_household(rng, "north_america", draw_temperature_c(rng, daily_c))
        categories_kw, _ = generate_home(household)
        categories_kw["electronics"] += categories_kw.pop("tv") + categories_kw.pop("computer")
        mains_kw = sum(categories_kw.values()).astype(np.float32)
        del categories_kw["other"]
        recordings.append(
            Recording(
                f"generated-{index}",
                "test",
                1,
                mains_kw,
                {(name, ""): kw.astype(np.float32) for name, kw in categories_kw.items()},
                household.temperature_c.astype(np.float32),
                frozenset(categories_kw),
            )
        )
    return recordings
