"""The plots of `loadlens evaluate --figures`. This module needs the `plots` extra."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from loadlens.arrays import Floats
from loadlens.models.appliances.evaluation import HomeResult, ResultsByMethod
from loadlens.models.appliances.history import split_home
from loadlens.models.appliances.labels import collect_categories, drop_submeters
from loadlens.models.appliances.scoring import align_weeks, mask_unknown_hours
from loadlens.models.appliances.sparse_coding import SparseCodingEstimator
from loadlens.models.calendar import HOURS_PER_DAY, HOURS_PER_WEEK

WEEKDAY_LABELS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
PLOTTED_BASIS_COUNT = 5
TRUE_COLOUR, PREDICTED_COLOUR = "tab:blue", "tab:red"


def save_figures(
    results: ResultsByMethod, selected_method: str, output_directory: Path
) -> Iterator[Path]:
    """Write PNG files to `output_directory`, and yield the path of each.

    `week` and `breakdown` show a median week of `selected_method`. `bases` and `curve` show the
    last methods in `results` that have bases and a learning curve.
    """
    # Without parse_math, dollar signs in users' names are not parsed as TeX.
    with matplotlib.rc_context({"text.parse_math": False, "figure.constrained_layout.use": True}):
        result = _select_median_home(results[selected_method])
        week = _select_median_week(result)
        title = f"A week of {result.home.home} by {selected_method}"
        figures = {"week": _plot_traces(title, *week), "breakdown": _plot_breakdowns(title, *week)}
        for method, home_results in results.items():
            if isinstance(estimator := home_results[0].model.estimator, SparseCodingEstimator):
                figures["bases"] = _plot_bases(f"Bases of {method}", estimator)
                if len(estimator.curve):
                    title = f"Discriminative training of {method}"
                    figures["curve"] = _plot_learning_curve(title, estimator.curve)
        for name, figure in figures.items():
            figure.savefig(path := output_directory / f"{name}.png", dpi=110)
            yield path


def _select_median_home(results: Sequence[HomeResult]) -> HomeResult:
    """Return the home with the median week accuracy among those with the most categories."""
    max_count = max(len(result.scaled.by_category) for result in results)
    candidates = [result for result in results if len(result.scaled.by_category) == max_count]
    candidates.sort(key=lambda result: result.scaled.week_accuracy)
    return candidates[(len(candidates) - 1) // 2]


def _select_median_week(result: HomeResult) -> tuple[Sequence[str], Floats, Floats]:
    """Return the categories, and the true and predicted (k, hours) kWh with NaN where unknown.

    The week has the median error among the weeks with the most known values.
    """
    split = split_home(result.model, drop_submeters(result.home))
    truth_kwh, predicted_kwh, is_known = mask_unknown_hours(*align_weeks(result.home, split))
    known_counts = is_known[:, :, :HOURS_PER_WEEK].sum(axis=(0, 2))
    candidates = np.flatnonzero(known_counts == known_counts.max())
    errors = ((truth_kwh - predicted_kwh)[:, candidates] ** 2).sum(axis=(0, 2))
    week = candidates[np.argsort(errors)[len(errors) // 2]]
    truth_kwh, predicted_kwh = np.where(
        is_known[:, week], [truth_kwh[:, week], predicted_kwh[:, week]], np.nan
    )
    return collect_categories([result.home]), truth_kwh, predicted_kwh


def _plot_traces(
    title: str, categories: Sequence[str], truth_kwh: Floats, predicted_kwh: Floats
) -> Figure:
    figure = _create_figure(title, 10, 2 + 1.3 * len(categories))
    mains_axes, *category_axes = figure.subplots(len(categories) + 1, sharex=True)
    mains_kwh = np.where(np.isnan(truth_kwh[-1]), np.nan, np.nansum(truth_kwh, axis=0))
    mains_axes.plot(mains_kwh, color="black")
    mains_axes.set_title("mains", loc="left")
    for index, axes in enumerate(category_axes):
        axes.plot(truth_kwh[index], color=TRUE_COLOUR, label="measured")
        axes.plot(predicted_kwh[index], color=PREDICTED_COLOUR, label="predicted", linewidth=1)
        axes.set_title(categories[index], loc="left")
    for axes in (mains_axes, *category_axes):
        axes.set(ylabel="kWh", ylim=(0, None))
    _set_weekday_ticks(mains_axes)
    handles, labels = category_axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=2)
    return figure


def _plot_breakdowns(
    title: str, categories: Sequence[str], truth_kwh: Floats, predicted_kwh: Floats
) -> Figure:
    figure = _create_figure(title, 11, 4.5)
    colormap = matplotlib.colormaps["tab20" if len(categories) > 10 else "tab10"]
    colours = colormap(np.arange(len(categories)) % colormap.N)
    panels = {"Measured": truth_kwh, "Predicted": predicted_kwh}
    for axes, (panel_title, kwh) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        totals_kwh = np.nansum(kwh, axis=1)
        axes.set_title(panel_title)
        if totals_kwh.any():
            axes.pie(totals_kwh, colors=colours, startangle=90)
            labels = [
                f"{name}: {total_kwh:.1f} kWh"
                for name, total_kwh in zip(categories, totals_kwh, strict=True)
            ]
            axes.legend(axes.patches, labels, loc="center left", bbox_to_anchor=(0.95, 0.5))
    return figure


def _plot_bases(title: str, estimator: SparseCodingEstimator) -> Figure:
    category_count = len(estimator.categories)
    figure = _create_figure(title, 12, 0.8 + 1.5 * category_count)
    grid = figure.subplots(category_count, 2, sharex=True, squeeze=False)
    blocks = np.hsplit(estimator.bases, category_count)
    for (line_axes, image_axes), name, bases in zip(
        grid, estimator.categories, blocks, strict=True
    ):
        stride = -(-bases.shape[1] // PLOTTED_BASIS_COUNT)
        line_axes.plot(bases[:, ::stride], linewidth=0.8)
        line_axes.set_title(name, loc="left")
        vmax = np.quantile(bases, 0.995) or None
        image_axes.imshow(bases.T, cmap="gray_r", aspect="auto", interpolation="none", vmax=vmax)
        image_axes.set_ylabel("basis")
    _set_weekday_ticks(grid[0, 0])
    return figure


def _plot_learning_curve(title: str, curve: Floats) -> Figure:
    figure = _create_figure(title, 10, 5.5)
    grid = figure.subplots(2, 2, sharex=True)
    for axes, values in zip(grid.T.ravel(), curve.T, strict=True):
        axes.plot(values, marker=".")
    grid[0, 0].set(title="Training homes", ylabel="error")
    grid[0, 1].set(title="Validation homes")
    grid[1, 0].set(xlabel="round", ylabel="week accuracy")
    grid[1, 1].set(xlabel="round")
    return figure


def _create_figure(title: str, width_inches: float, height_inches: float) -> Figure:
    figure = Figure((width_inches, height_inches))
    figure.suptitle(title)
    return figure


def _set_weekday_ticks(axes: Axes) -> None:
    axes.set_xticks(range(0, HOURS_PER_WEEK, HOURS_PER_DAY), WEEKDAY_LABELS)
    axes.set_xlim(0, HOURS_PER_WEEK)
