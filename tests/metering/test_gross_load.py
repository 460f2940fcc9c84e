from math import nan

import numpy as np
import pytest

from loadlens.metering.gross_load import HourlyChannel, compute_gross_load
from tests.support.solar import make_solar_home


def compute_load(coverages=None, **flows_kwh):
    channels = {
        name: HourlyChannel(kwh, np.where(np.isnan(kwh), 0, (coverages or {}).get(name, 1.0)))
        for name, values in flows_kwh.items()
        if values is not None
        for kwh in [np.atleast_1d(values).astype(float)]
    }
    return compute_gross_load(np.arange(len(channels["mains"].kwh)) * 3600, channels)


@pytest.mark.parametrize(
    ("mains", "solar", "export", "battery", "expected_kwh", "is_unsplit"),
    [
        (1.0, None, None, None, 1.0, False),
        (0.2, 3.0, 1.5, 1.0, 0.7, False),
        (0.2, None, None, -1.0, 1.2, False),
        (0.2, None, 0.0, None, 0.2, False),
        (0.4, nan, 0.0, None, 0.4, False),
        (0.0, nan, 0.5, -2.0, 1.5, False),
        (0.2, 0.0, nan, None, 0.2, False),
        (0.2, None, None, nan, 0.2, False),
        (2.0, 0.3, None, None, 2.3, False),
        (3.0, None, None, 2.5, 0.5, False),
        (nan, 1.0, 0.0, None, nan, False),
        (0.2, None, 1.5, None, 0.2, True),
        (0.2, nan, 1.5, None, 0.2, True),
        (0.2, 3.0, nan, None, 0.2, True),
        (0.2, 3.0, None, None, 0.2, True),
        (0.3, 1.0, 1.2, None, 0.3, True),
    ],
)
def test_load_of_a_single_hour(mains, solar, export, battery, expected_kwh, is_unsplit):
    load = compute_load(mains=mains, solar=solar, export=export, battery=battery)
    assert load.kwh[0] == pytest.approx(expected_kwh, nan_ok=True)
    assert load.is_unsplit[0] == is_unsplit


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("channel", ["solar", "export"])
def test_estimate_is_between_import_and_the_true_load(seed, channel):
    true_kwh, flows_kwh = make_solar_home(seed)
    load = compute_load(mains=flows_kwh["mains"], **{channel: flows_kwh[channel]})
    assert (load.kwh >= flows_kwh["mains"]).all()
    assert load.kwh.sum() <= true_kwh.sum()
    assert np.abs(load.kwh - true_kwh).sum() < 0.5 * (true_kwh - flows_kwh["mains"]).sum()
    assert load.is_unsplit[flows_kwh["export"] > 0.01].all()


def test_export_that_is_always_zero_while_nothing_is_imported_counts_as_unmetered():
    true_kwh, flows_kwh = make_solar_home(0)
    load = compute_load(**flows_kwh | {"export": np.zeros(len(true_kwh))})
    assert flows_kwh["mains"].sum() <= load.kwh.sum() <= true_kwh.sum()


def test_generation_during_a_grid_meter_outage_is_not_load():
    load = compute_load({"mains": 0.5, "export": 0.5}, mains=0, export=1.75, solar=4)
    assert (load.kwh[0], load.is_unsplit[0]) == (0.25, True)


def test_an_hour_does_not_depend_on_later_hours():
    _, flows_kwh = make_solar_home(1)
    full, truncated = (
        compute_load(mains=flows_kwh["mains"][:end], export=flows_kwh["export"][:end]).kwh
        for end in (None, 200)
    )
    assert np.array_equal(full[:200], truncated)


def test_nighttime_charging_does_not_raise_the_estimate():
    import_kwh = np.tile([7.3] * 7 + [0.3] * 2 + [0] * 9 + [0.3] * 6, 7)
    load = compute_load(mains=import_kwh, export=(import_kwh == 0) * 4.0)
    assert load.kwh[load.is_unsplit] == pytest.approx([0.3] * 63)


def test_a_submeter_is_a_lower_bound_unless_mains_measures_the_whole_load():
    assert compute_load(mains=[0, 0.1], export=[2, 0], pump=[0.8, 0.8]).kwh.tolist() == [0.8, 0.8]
    assert compute_load({"mains": 0.25}, mains=0.3, pump=0.8).kwh.tolist() == [0.8]
    assert compute_load(mains=0.3, pump=0.8).kwh.tolist() == [0.3]


def test_a_battery_is_idle_before_its_first_reading_and_after_a_zero():
    load = compute_load(
        mains=[0.5, 0, 0, 0.5, 0.5, 0],
        solar=[0, 2, 0, 0, 0, 2],
        export=[0, 1.5, 0, 0, 0, 1.5],
        battery=[nan, nan, -0.5, 0, nan, nan],
    )
    assert (load.kwh.tolist(), load.is_unsplit.any()) == ([0.5] * 6, False)


def test_a_battery_that_goes_offline_while_active_neither_adds_nor_hides_load():
    load = compute_load(
        mains=[0.5, 0, 0, 0, 0.5],
        solar=[0, 3, 3, 0, 0],
        export=[0, 0.5, 0, 0, 0],
        battery=[0, 2, nan, nan, nan],
    )
    assert load.kwh.tolist() == [0.5] * 5
    assert load.is_unsplit.tolist() == [False, False, True, True, False]
