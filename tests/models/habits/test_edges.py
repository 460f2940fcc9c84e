import numpy as np
import pytest

from loadlens.models.habits.edges import learn_edges


def sample_clusters(*centres, std=1.0):
    rng = np.random.default_rng(0)
    return np.concatenate([rng.normal(centre, std, 500) for centre in centres])


@pytest.mark.parametrize(
    ("centres", "edges"),
    [
        ((10, 50), (30,)),
        ((10, 30, 90), (20, 60)),
        ((-30, -10, 10, 30), (-20, 0, 20)),
        ((10, 30, 50, 70, 90), (20, 40, 60, 80)),
    ],
)
def test_edges_are_round_numbers_in_the_gaps(centres, edges):
    assert learn_edges(sample_clusters(*centres)) == edges


def test_values_without_gaps_get_three_levels():
    assert learn_edges(np.linspace(0, 90, 1000)) == (30, 60)


def test_quantization_is_not_a_gap():
    assert len(learn_edges(np.arange(1000) % 12 * 10.0)) == 2


def test_outliers_do_not_form_a_level():
    assert learn_edges(np.append(sample_clusters(10, 50), [65535, 65535])) == (30,)


def test_few_distinct_values_get_one_level_each():
    assert learn_edges(np.array([0.0] * 999 + [1.0])) == (0.5,)
    assert learn_edges(np.array([0.0, 1, 2, 3] * 9)) == (0.5, 1.5, 2.5)


def test_constant_has_no_edges():
    assert learn_edges(np.full(9, 4.0)) == ()
    assert learn_edges(np.diff(12_345.6 + 0.1 * np.arange(99))) == ()


@pytest.mark.parametrize("scale", [1e-9, 1e12])
def test_edges_are_scale_invariant(scale):
    assert learn_edges(sample_clusters(10, 50) * scale) == pytest.approx((30 * scale,))
