"""`loadlens rules`: mine association rules from a building's table."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import Any

import click
lazy from pydantic import ValidationError

from loadlens.atomic_write import open_atomic
from loadlens.cli.check_options import add_check_options
from loadlens.cli.file_options import add_file_options, scheduler_option
from loadlens.cli.runtime import limit_blas_threads
from loadlens.errors import InputError
lazy from loadlens.files.fleet.executor import map_buildings
lazy from loadlens.files.options import ReadOptions
lazy from loadlens.models.checks.settings import CheckSettings
lazy from loadlens.models.habits import formatting
lazy from loadlens.models.habits.analysis import Analysis, RuleSelection
lazy from loadlens.models.habits.network import MAX_LINKS, render_network_dot, render_network_svg
lazy from loadlens.models.habits.rule import merge_rule_set
lazy from loadlens.models.habits.settings import HabitSettings
lazy from loadlens.pipeline.rule_review import Review
lazy from loadlens.pipeline.rule_search import RuleSearch, SiteRules

OUTPUT_PATH = click.Path(dir_okay=False, path_type=Path)
FRACTION = click.FloatRange(0, 1, min_open=True)
LINES_PER_WRITE = 10_000
OPTION_BY_SETTING = {"holidays": "--holiday", "closures": "--closure", "time_bands": "--time-bands"}


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--alpha",
    type=FRACTION,
    help="Minimum fraction of a condition's records that match the rule [0.8].",
)
@click.option("--beta", type=click.IntRange(0), help="Minimum number of matching records [50].")
@click.option(
    "--gamma",
    type=FRACTION,
    help="Maximum fraction of all records in which either side may hold [0.95].",
)
@click.option(
    "--select",
    type=click.Choice(["ranked", "all", "generic", "specific"]),
    default="ranked",
    help="A short ranked list (the default), every rule, or those with the shortest or longest "
    "conditions.",
)
@click.option(
    "--max-items",
    type=click.IntRange(2),
    help="Maximum number of items in a rule, both sides together [6, fewer above 18 variables].",
)
@click.option(
    "--levels",
    metavar="NAME=EDGE,...",
    multiple=True,
    help="A variable's level edges, such as electricity=41,80. Repeatable.",
)
@click.option(
    "--time-bands",
    metavar="learned|paper|HH:MM,...",
    default="learned",
    help="Time bands: learned from the data, those of the PVAD paper, or their start times.",
)
@click.option(
    "--holiday",
    "--country",
    "holidays",
    metavar="CODE|DATE,...",
    multiple=True,
    help="Days that are treated as weekend days: a country's or region's public holidays, such as "
    "US or DE-BY, or dates. Repeatable.",
)
@click.option(
    "--closure",
    "closures",
    metavar="FIRST..LAST",
    multiple=True,
    help="A range of dates that are treated as weekend days. Repeatable.",
)
@click.option(
    "--rank",
    type=click.Choice(["information", "savings"]),
    default="information",
    help="The order of the ranked list: by information (the default), or by the energy that each "
    "rule could save.",
)
@click.option("--checks", "checks_only", is_flag=True, help="Print every engineering check only.")
@add_check_options
@click.option("--period", type=click.IntRange(1, 1440), metavar="MINUTES", help="Resample first.")
@click.option("--show-levels", is_flag=True, help="Print the levels and their ranges, not rules.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON rule per line, before merging."
)
@click.option("--out", type=OUTPUT_PATH, default="-", help="Output file [standard output].")
@click.option("--svg", type=OUTPUT_PATH, help="Also draw the rules' network as an SVG file.")
@click.option("--dot", type=OUTPUT_PATH, help="Also write the network for Graphviz.")
@scheduler_option
@add_file_options
def command(
    files: tuple[Path, ...],
    select: RuleSelection,
    max_items: int | None,
    rank: str,
    checks_only: bool,
    check_settings: CheckSettings,
    period: int | None,
    show_levels: bool,
    as_json: bool,
    out: Path,
    svg: Path | None,
    dot: Path | None,
    scheduler: str | None,
    options: ReadOptions,
    **setting_options: Any,
) -> None:
    """Check a building's equipment, and mine association rules between its variables.

    Several FILES are joined on time.
    """
    limit_blas_threads()

    settings = _parse_settings(**setting_options)
    for target in (out, svg, dot):
        if target and target.exists() and any(map(target.samefile, files)):
            raise InputError(f"{target} is an input file: choose another output path")
    if rank == "savings" and select != "ranked":
        raise InputError("--rank savings orders the ranked list: omit --select")
    if checks_only and (show_levels or svg or dot or settings.levels):
        raise InputError("--checks mines no rules: omit --show-levels, --levels, --svg and --dot")
    calendar_keys = {
        "holidays": settings.holidays | check_settings.holidays,
        "closures": settings.closures + check_settings.closures,
    }
    settings = settings.model_copy(update=calendar_keys)
    review = Review(check_settings, checks_only, rank == "savings", as_json)
    search = RuleSearch(files[0], settings, select, max_items, show_levels, review)
    with closing(map_buildings(search, files, options, period and 60 * period, scheduler)) as sites:
        first = next(sites)
        if first.site is None:
            if first.analysis:
                _write_network(files[0], first.analysis, svg, dot)
            lines = _format_site(first, as_json)
        elif svg or dot:
            raise InputError(f"{files[0]} holds several buildings: --svg and --dot require one")
        else:
            format_site = partial(_format_site, as_json=as_json)
            lines = search.format_sites(chain([first], sites), format_site, as_json)
    _write_lines(lines, out)


def _write_lines(lines: Iterable[str], path: Path) -> None:
    """Replace the file `path` atomically, or stream to standard output if `path` is "-"."""
    with click.open_file(path, "wb") if path == Path("-") else open_atomic(path) as file:
        for batch in batched(lines, LINES_PER_WRITE, strict=False):
            file.write("".join(batch).encode())
        file.flush()


def _format_site(site_rules: SiteRules, as_json: bool) -> Iterator[str]:
    site, levels, analysis, (check_lines, saving_lines) = site_rules
    if check_lines and analysis is None:
        return iter(check_lines)
    if analysis is None:
        if as_json:
            return formatting.format_level_json_lines(levels)
        return formatting.format_level_text_lines(levels)
    if not as_json:
        return chain(check_lines, formatting.format_rule_text_lines(analysis), saving_lines)
    prefix = "" if site is None else f"{site!r}: "
    click.echo(prefix + formatting.format_summary(analysis), err=True)
    for line in check_lines:
        click.echo(prefix + line, nl=False, err=True)
    return formatting.format_rule_json_lines(analysis)


def _parse_settings(
    levels: tuple[str, ...],
    time_bands: str,
    holidays: tuple[str, ...],
    closures: tuple[str, ...],
    **thresholds: float | None,
) -> HabitSettings:
    """Validate the command's options as the settings of a `[[building]]` entry."""
    pairs = [text.rpartition("=") for text in levels]
    if not all(name for name, _, _ in pairs):
        raise InputError("--levels: write NAME=EDGE,..., such as electricity=41,80")
    starts = sorted(start.zfill(5) for start in _split_list(time_bands))
    values: dict[str, object] = {
        "levels": {name.strip(): _split_list(edges) for name, _, edges in pairs},
        "time_bands": time_bands if time_bands in ("learned", "paper") else starts,
        "holidays": _split_list(",".join(holidays)),
        "closures": closures,
        **{name: value or 1 for name, value in thresholds.items() if value is not None},
    }
    try:
        return HabitSettings.model_validate(values)
    except ValidationError as error:
        details = error.errors()[-1]
        key, message = str(details["loc"][0]), details["msg"].removeprefix("Value error, ")
        invalid_input = (
            f" {details['input']!r}"
            if isinstance(details["input"], str) and details["input"] not in message
            else ""
        )
        raise InputError(
            f"{OPTION_BY_SETTING.get(key, f'--{key}')}{invalid_input}: {message}"
        ) from None


def _split_list(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _write_network(source: Path, analysis: Analysis, svg: Path | None, dot: Path | None) -> None:
    if not (svg or dot):
        return
    merged = merge_rule_set(analysis.rules)
    if len(merged) > MAX_LINKS:
        raise InputError(
            f"{source}: {len(merged):,} rules exceed the network limit of {MAX_LINKS}: "
            "omit --select, lower --max-items, or raise --beta"
        )
    for path, render in ((svg, render_network_svg), (dot, render_network_dot)):
        if path:
            _write_lines([render(list(merged), analysis.levels)], path)
