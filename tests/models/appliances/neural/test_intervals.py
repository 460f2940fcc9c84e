import numpy as np
import pytest

from loadlens.models.appliances.neural.intervals import compute_residual_quantiles


def test_quantiles_bound_the_central_80_percent_of_residuals():
    assert compute_residual_quantiles([np.linspace(-1, 1, 201)[None]])[:, 0] == pytest.approx(
        [-0.8, 0.8]
    )


def test_homes_have_equal_weight_regardless_of_week_count():
    homes = [np.zeros((1, 1000)), np.full((1, 2), 0.5), np.full((1, 2), -0.3)]
    assert compute_residual_quantiles(homes)[:, 0].tolist() == [-0.3, 0.5]


def test_an_unmeasured_category_uses_the_pooled_residuals():
    home = np.stack([np.linspace(-1, 1, 201), np.full(201, np.nan)])
    assert compute_residual_quantiles([home])[:, 1] == pytest.approx([-0.8, 0.8])
