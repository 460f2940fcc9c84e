"""The DataFrame functions. Each returns the table that the matching command writes.

`data` is a pandas or polars DataFrame, a pandas Series with a time index, a path, or a list of
those. `options` are the fields of `ReadOptions`. The result is a DataFrame of the same library as
`data`, or of polars for a path.
"""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import date
from functools import wraps
from pathlib import Path
from typing import Any, get_args

import polars as pl
lazy from pydantic import ValidationError

from loadlens.errors import InputError
from loadlens.files.diagnostics import logger
from loadlens.files.fleet.executor import map_buildings, map_homes
from loadlens.models.channels import MAINS
from loadlens.models.homes import HomeHours
from loadlens.pipeline.frame_conversion import list_names, open_input, parse_time
lazy from loadlens.config.settings import format_validation_error
lazy from loadlens.models.appliances.labels import drop_submeters
lazy from loadlens.models.appliances.model import ApplianceModel
lazy from loadlens.models.appliances.model_file import load_model
lazy from loadlens.models.habits.formatting import format_rule_json_lines
lazy from loadlens.models.habits.settings import HabitSettings
lazy from loadlens.models.runs import can_detect_runs
lazy from loadlens.models.summary.history import split_and_summarize
lazy from loadlens.models.work_calendar import build_calendar
lazy from loadlens.pipeline.estimate_writer import build_estimate_table
lazy from loadlens.pipeline.rule_search import RuleSearch
lazy from loadlens.pipeline.run_table import build_run_table
lazy from loadlens.pipeline.savings_table import build_savings_table, estimate_file_savings
lazy from loadlens.pipeline.summary_table import build_summary_table
lazy from loadlens.solvers.mining import Selection

OPTIONS_NOTE = (
    "In Python, options are keyword arguments: timezone='Europe/Berlin', unit='W', step_s=60, "
    "columns={'mains': 'HEADER'}, ignore=['HEADER']."
)


def _add_options_note[**Parameters](
    function: Callable[Parameters, Any],
) -> Callable[Parameters, Any]:
    """Decorate `function` so that an error that suggests a command-line option has OPTIONS_NOTE."""

    @wraps(function)
    def call_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        try:
            return function(*args, **kwargs)
        except InputError as error:
            if " --" in str(error):
                error.add_note(OPTIONS_NOTE)
            raise

    return call_function


@_add_options_note
def disaggregate(
    data: Any,
    model: ApplianceModel | Path | str | None = None,
    *,
    absent: str | Collection[str] = (),
    mains_only: bool = False,
    flag_unsplit: bool = False,
    **options: Any,
) -> Any:
    """Split each hour of the homes in `data` into appliance categories.

    `data` is a pandas or polars DataFrame, a Series with a time index, or a path. `model` is a
    model or its path, by default the shipped one. The categories in `absent` are zero.
    `mains_only` ignores submeters, and `flag_unsplit` adds the column `unsplit_kwh`. `options` are
    the fields of `ReadOptions`, such as `timezone` and `unit`.

    Returns a DataFrame of `home`, `timestamp` (the start of the hour) and kWh by category.
    """
    source = open_input(data, options, MAINS)
    absent = list_names(absent)
    appliance_model = _resolve_model(model, absent)

    def build_table(home: HomeHours) -> pl.DataFrame:
        home = drop_submeters(home) if mains_only else home
        table = build_estimate_table(appliance_model, home, absent, flag_unsplit)
        # The table has the name as it is escaped for spreadsheets.
        return _parse_times(table, "timestamp").with_columns(home=pl.lit(home.home))

    tables = map_homes(build_table, source.sources, source.options, None)
    table = pl.concat(tables, how="diagonal").fill_null(0.0)
    if table.is_empty():
        raise InputError(f"{source.sources[0]}: no hour has mains; name its column with --column")
    return source.convert_result(table)


@_add_options_note
def detect_runs(
    data: Any,
    model: ApplianceModel | Path | str | None = None,
    *,
    absent: str | Collection[str] = (),
    mains_only: bool = False,
    **options: Any,
) -> Any:
    """Find the appliance runs of the homes in `data`. The parameters are as in `disaggregate`.

    Returns a DataFrame of `home`, `appliance`, `start`, `end`, `kwh`, `peak_kw` and `confidence`.
    """
    source = open_input(data, options, MAINS)
    absent = list_names(absent)
    appliance_model = _resolve_model(model, absent)

    def build_table(home: HomeHours) -> pl.DataFrame:
        home = drop_submeters(home) if mains_only else home
        if not can_detect_runs(home):
            logger.warning("%r has no runs: they need a reading every 15 minutes.", home.home)
        table = build_run_table(appliance_model, home, absent)
        return _parse_times(table, "start", "end")

    tables = map_homes(build_table, source.sources, source.options, None)
    return source.convert_result(pl.concat(tables))


@_add_options_note
def summarize_homes(
    data: Any,
    model: ApplianceModel | Path | str | None = None,
    *,
    absent: str | Collection[str] = (),
    mains_only: bool = False,
    **options: Any,
) -> Any:
    """Summarise each home in `data`. The parameters are as in `disaggregate`.

    Returns a DataFrame with a row per home and the columns of `disaggregate --summary`.
    """
    source = open_input(data, options, MAINS)
    absent = list_names(absent)
    appliance_model = _resolve_model(model, absent)

    def build_table(home: HomeHours) -> pl.DataFrame:
        home = drop_submeters(home) if mains_only else home
        _, summary = split_and_summarize(appliance_model, home, absent)
        return build_summary_table(home.home, summary) if summary else pl.DataFrame()

    tables = map_homes(build_table, source.sources, source.options, None)
    table = pl.concat(tables, how="diagonal")
    if table.is_empty():
        raise InputError(f"{source.sources[0]}: no hour has mains; name its column with --column")
    return source.convert_result(table.with_columns(pl.col("^.+_yearly_.*kwh$").fill_null(0.0)))


@_add_options_note
def fit_baseline(
    data: Any,
    baseline_until: date | str | None = None,
    *,
    country: str | None = None,
    holidays: str | Collection[str | date] = (),
    closures: Collection[Any] = (),
    meter: str | None = None,
    temperature: str | None = None,
    **options: Any,
) -> Any:
    """Fit the expected load of the building in `data`, and predict every hour of `data`.

    `data` is a pandas or polars DataFrame, a Series with a time index, or a path. The fit uses the
    hours before `baseline_until`, a date or time that is local if naive, or else all hours.
    `country` is a code such as "US" or "DE-BY", `holidays` are further dates, and `closures` are
    (first, last) pairs of dates. `meter` and `temperature` name columns, and are inferred by
    default. `options` are the fields of `ReadOptions`.

    Returns a DataFrame of `timestamp`, `actual_kwh`, `expected_kwh`, `low_kwh` and `high_kwh`.
    """
    source = open_input(data, options, "electricity")
    if isinstance(baseline_until, str):
        baseline_until = parse_time("baseline_until", baseline_until)
    calendar = build_calendar([*list_names(country or ()), *list_names(holidays)], closures)
    result = estimate_file_savings(
        source.sources,
        source.options,
        baseline_until,
        calendar,
        meter=meter,
        temperature=temperature,
    )
    return source.convert_result(_parse_times(build_savings_table(result.savings), "timestamp"))


def _resolve_model(
    model: ApplianceModel | Path | str | None, absent: Collection[str]
) -> ApplianceModel:
    if not isinstance(model, ApplianceModel):
        model = load_model(model)
    model.validate_absent(absent)
    return model


def _parse_times(table: pl.DataFrame, *names: str) -> pl.DataFrame:
    """Convert the columns `names` of `table` from ISO 8601 text to UTC datetimes."""
    return table.with_columns(pl.col(names).str.to_datetime("%FT%T%:z", time_zone="UTC"))


@_add_options_note
def mine_rules(
    data: Any,
    *,
    alpha: float | None = None,
    beta: int | None = None,
    gamma: float | None = None,
    select: str = "ranked",
    max_items: int | None = None,
    levels: Mapping[str, Sequence[float]] | None = None,
    time_bands: str | Sequence[str] | None = None,
    holidays: str | Collection[str | date] | None = None,
    closures: Collection[Any] | None = None,
    period_s: int | None = None,
    **options: Any,
) -> Any:
    """Mine association rules between the variables of the buildings in `data`.

    `data` is a pandas or polars DataFrame, or a path. `select` is "ranked", "all", "generic" or
    "specific", `max_items` limits a rule's length, and `period_s` resamples the rows first. The
    other named parameters are those of `HabitSettings`, and `options` those of `ReadOptions`.

    Returns a DataFrame with a row per rule: `if` and `then` as text such as "A=High, B=Low",
    `count`, `of`, `lift` if the rules are ranked, and `site` if there are several buildings.
    """
    if select not in (selections := ("ranked", *get_args(Selection))):
        raise InputError(f"select={select!r} is not one of {', '.join(selections)}")
    for name, value, minimum in (("max_items", max_items, 2), ("period_s", period_s, 60)):
        if value is not None and value < minimum:
            raise InputError(f"{name}={value!r} is below the minimum of {minimum}")
    settings = _build_habit_settings(
        alpha=alpha,
        beta=beta,
        gamma=gamma,
        levels=levels,
        time_bands=time_bands,
        holidays=holidays,
        closures=closures,
    )
    source = open_input(data, options, "value")
    search = RuleSearch(Path(str(source.sources[0])), settings, select, max_items, False)  # type: ignore[arg-type]
    schema = {"if": pl.String, "then": pl.String, "count": pl.Int64, "of": pl.Int64}
    schema |= {"lift": pl.Float64} if select == "ranked" else {}
    tables = []
    for site, _, analysis, _ in map_buildings(
        search, source.sources, source.options, period_s, None
    ):
        assert analysis is not None
        rules = map(json.loads, format_rule_json_lines(analysis))
        rows = [tuple(map(_format_rule_cell, rule.values())) for rule in rules]
        table = pl.DataFrame(rows, schema, orient="row")
        tables.append(table if site is None else table.select(pl.lit(site).alias("site"), pl.all()))
    return source.convert_result(pl.concat(tables))


def _build_habit_settings(**values: Any) -> HabitSettings:
    try:
        return HabitSettings(**{name: value for name, value in values.items() if value is not None})
    except ValidationError as error:
        raise InputError(format_validation_error(error.errors()[-1])) from None


def _format_rule_cell(value: dict[str, str] | float) -> str | float:
    if not isinstance(value, dict):
        return value
    return ", ".join(f"{name}={label}" for name, label in value.items())
