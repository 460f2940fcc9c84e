"""Benchmark the lasso against SPAMS, and the group lasso against skglm and SPAMS, on real weeks.

All times include set-up. An iterative reference solver runs with the loosest stopping criterion at
which its summed objective is within a relative 1e-6 of loadlens's.
"""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import spams
from scipy.sparse import csc_matrix
from skglm.datafits import QuadraticGroup
from skglm.penalties import WeightedGroupL2
from skglm.solvers import GroupBCD
from skglm.utils.data import grp_converter
from threadpoolctl import threadpool_limits

from benchmarks.support import measure_best_time_s, print_table, require_data_directory
from loadlens.arrays import Floats
from loadlens.files.homes import read_homes
from loadlens.models.appliances.labelled_weeks import collect_labelled_weeks, sample_evenly
from loadlens.solvers import SparseCoder
from loadlens.solvers.dictionary import learn_bases
from loadlens.solvers.group_lasso import GroupSparseCoder

CATEGORIES = ("kitchen", "laundry", "refrigeration", "dishwasher", "hvac", "other")
GROUP_PENALTY = 0.3
GROUP_WEEKS = {120: 24, 600: 4}
OBJECTIVE_TOLERANCE = 1e-6


def main() -> None:
    homes = list(read_homes(sorted((require_data_directory() / "homes").glob("measured-*"))))
    labelled_weeks = collect_labelled_weeks(homes, CATEGORIES)
    weeks = labelled_weeks.mains_kwh[~np.isnan(labelled_weeks.mains_kwh).any(axis=1)]
    rng = np.random.default_rng(0)
    dictionaries = [
        np.hstack(
            [learn_bases(kwh[::3], size, 0.1, rng, rounds=8) for kwh in labelled_weeks.truth_kwh]
        )
        for size in (20, 100)
    ]
    with threadpool_limits(1):
        header = ["Lasso: bases", "Penalty", "Weeks", "SPAMS µs per week", "loadlens", "Speed-up"]
        print_table(
            [*header, "loadlens on all cores", "Worst excess objective"],
            measure_lasso(dictionaries, weeks),
        )
        print_table(
            ["Group lasso: bases", "Weeks", "skglm ms per week", "SPAMS", "loadlens", "Speed-up"],
            (measure_group_lasso(bases, weeks) for bases in dictionaries),
        )


def measure_lasso(dictionaries: Sequence[Floats], weeks: Floats) -> Iterator[list[object]]:
    for bases in dictionaries:
        for penalty, week_count in ((0.1, 100), (0.1, 1000), (0.01, 500), (1.0, 1000)):
            signals = weeks[sample_evenly(len(weeks), week_count)]
            solve_reference = partial(solve_lasso_spams, bases, signals, penalty)
            solve_loadlens = partial(solve_lasso_loadlens, bases, signals, penalty)
            compute_objective = partial(compute_objectives, bases, signals, penalty, 0.0)
            excess = (
                compute_objective(solve_loadlens(1))
                / compute_objective(solve_reference().toarray().T)
                - 1
            ).max()
            reference_us, one_core_us, all_cores_us = (
                measure_best_time_s(solve) / len(signals) * 1e6
                for solve in (
                    solve_reference,
                    partial(solve_loadlens, 1),
                    partial(solve_loadlens, None),
                )
            )
            sizes = [bases.shape[1], penalty, len(signals)]
            yield [
                *sizes,
                reference_us,
                one_core_us,
                reference_us / one_core_us,
                all_cores_us,
                f"{excess:.0e}",
            ]


def measure_group_lasso(bases: Floats, weeks: Floats) -> list[object]:
    signals = weeks[sample_evenly(len(weeks), GROUP_WEEKS[bases.shape[1]])]
    sizes = [bases.shape[1] // len(CATEGORIES)] * len(CATEGORIES)

    def solve_loadlens() -> Floats:
        return GroupSparseCoder(bases, 0.0, sizes, GROUP_PENALTY, threads=1).encode(signals)

    compute_objective = partial(compute_objectives, bases, signals, 0.0, GROUP_PENALTY)
    target_objective = compute_objective(solve_loadlens()).sum() * (1 + OBJECTIVE_TOLERANCE)

    def measure_reference_s(
        solve: Callable[[Floats, Floats, int], Floats], precisions: Sequence[int]
    ) -> float:
        solve(bases, signals[:1], precisions[0])  # warm-up
        for precision in precisions:
            started_s = time.perf_counter()
            activations = solve(bases, signals, precision)
            elapsed_s = time.perf_counter() - started_s
            if compute_objective(activations).sum() <= target_objective:
                return elapsed_s
        return np.inf

    times_s = [
        measure_reference_s(solve_group_lasso_skglm, range(4, 20)),
        measure_reference_s(
            solve_group_lasso_spams, [round(100 * 1.4**step) for step in range(16)]
        ),
        measure_best_time_s(solve_loadlens),
    ]
    times_ms = [time_s / len(signals) * 1e3 for time_s in times_s]
    return [bases.shape[1], len(signals), *times_ms, min(times_s[:2]) / times_s[2]]


def compute_objectives(
    bases: Floats, signals: Floats, penalty: float, group_penalty: float, activations: Floats
) -> Floats:
    norms = np.linalg.norm(activations.reshape(len(signals), len(CATEGORIES), -1), axis=2)
    squared_error = 0.5 * ((signals - activations @ bases.T) ** 2).sum(axis=1)
    return squared_error + penalty * activations.sum(axis=1) + group_penalty * norms.sum(axis=1)


def solve_lasso_loadlens(
    bases: Floats, signals: Floats, penalty: float, threads: int | None
) -> Floats:
    return SparseCoder(bases, penalty, threads).encode(signals)


def solve_lasso_spams(bases: Floats, signals: Floats, penalty: float) -> csc_matrix:
    columns, dictionary = np.asfortranarray(signals.T), np.asfortranarray(bases)
    return spams.lasso(columns, D=dictionary, lambda1=penalty, pos=True, mode=2, numThreads=1)


def solve_group_lasso_spams(bases: Floats, signals: Floats, iterations: int) -> Floats:
    return spams.fistaFlat(
        np.asfortranarray(signals.T),
        np.asfortranarray(bases),
        np.zeros((bases.shape[1], len(signals)), order="F"),
        loss="square",
        # With `pos`, the plain group-lasso-l2 does not converge to the optimum.
        regul="sparse-group-lasso-l2",
        lambda2=0.0,
        size_group=bases.shape[1] // len(CATEGORIES),
        lambda1=GROUP_PENALTY,
        pos=True,
        compute_gram=bases.shape[1] < 2 * len(bases),
        max_it=iterations,
        it0=iterations,
        tol=0.0,
        numThreads=1,
    ).T


def solve_group_lasso_skglm(bases: Floats, signals: Floats, half_digits: int) -> Floats:
    indices, pointers = grp_converter(bases.shape[1] // len(CATEGORIES), bases.shape[1])
    alpha, weights = GROUP_PENALTY / len(bases), np.ones(len(CATEGORIES))
    penalty = WeightedGroupL2(alpha, weights, pointers, indices, positive=True)
    solver = GroupBCD(tol=10 ** (-half_digits / 2), max_epochs=1000, fit_intercept=False)
    design, datafit = np.asfortranarray(bases), QuadraticGroup(pointers, indices)
    with warnings.catch_warnings(action="ignore"):
        return np.array([solver.solve(design, signal, datafit, penalty)[0] for signal in signals])


if __name__ == "__main__":
    main()
