"""The text output of `loadlens evaluate`: Markdown tables or JSON lines."""

from collections.abc import Iterator, Sequence

import msgspec
from rich import box
from rich.console import Console
from rich.table import Column, Table

from loadlens.models.appliances.evaluation import HomeResult, ResultsByMethod
from loadlens.models.appliances.scoring import (
    CategoryScores,
    Scores,
    average_non_nan,
    average_scores,
)

METHOD_HEADER = (
    "Method",
    *("Error", "Week accuracy", "Hourly overlap"),
    *("Scaled error", "Scaled accuracy", "Scaled overlap"),
    "In 80% interval",
)
CATEGORY_HEADER = ("Category", "Homes", "Error", "Hourly overlap", "True kWh a week", "Predicted")


def print_tables(results: ResultsByMethod, selected_method: str) -> None:
    """Print the mean scores of every method, then those of `selected_method` by category."""
    console = Console(width=1000, markup=False, highlight=False, emoji=False)
    scores = average_scores([result.scaled for result in results[selected_method]])
    console.print(f"Means over {scores.homes} homes. Scaled: made to sum to each hour's mains.")
    method_rows = [_format_method_row(*item) for item in results.items()]
    console.print(_build_table(METHOD_HEADER, method_rows))
    console.print(f"{selected_method} by category, scaled:")
    category_rows = [_format_category_row(*item) for item in scores.by_category.items()]
    console.print(_build_table(CATEGORY_HEADER, category_rows))


def encode_json_lines(results: ResultsByMethod) -> Iterator[bytes]:
    """Yield a JSON object for each method and home in `results`."""
    for method, home_results in results.items():
        for result in home_results:
            yield msgspec.json.encode(
                {
                    "method": method,
                    "home": result.home.home,
                    "scores": result.scores,
                    "scaled": result.scaled,
                    "interval_coverage": result.coverage,
                }
            )


def _format_method_row(method: str, results: Sequence[HomeResult]) -> list[str]:
    return [
        method,
        *_format_scores(average_scores([result.scores for result in results])),
        *_format_scores(average_scores([result.scaled for result in results])),
        f"{average_non_nan(result.coverage for result in results):.0%}",
    ]


def _format_category_row(category: str, scores: CategoryScores) -> list[str]:
    return [
        category,
        str(scores.homes),
        f"{scores.error:.2f}",
        f"{scores.hourly_overlap:.3f}",
        f"{scores.true_kwh:.1f}",
        f"{scores.predicted_kwh:.1f}",
    ]


def _format_scores(scores: Scores) -> list[str]:
    return [f"{scores.error:.2f}", f"{scores.week_accuracy:.3f}", f"{scores.hourly_overlap:.3f}"]


def _build_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    numeric_columns = (Column(name, justify="right") for name in header[1:])
    table = Table(header[0], *numeric_columns, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*row)
    return table
