"""Rule mining for each building in a file, and output grouped by building."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from loadlens.errors import InputError
from loadlens.files.diagnostics import quote_value
from loadlens.models.buildings import Records
from loadlens.models.habits.analysis import Analysis, RuleSelection, analyse, resolve_levels
from loadlens.models.habits.levels import Levels
from loadlens.models.habits.settings import HabitSettings
from loadlens.models.habits.wording import replace_control_characters
from loadlens.pipeline.rule_review import Review, ReviewLines
from loadlens.solvers.mining import TooManyRulesError


class SiteRules(NamedTuple):
    """One building's levels and analysis. `analysis` is None unless rules were requested."""

    site: str | None  # None for the only building
    levels: Levels
    analysis: Analysis | None
    review_lines: ReviewLines = ReviewLines()


@dataclass(frozen=True)
class RuleSearch:
    """A picklable callable that mines the records of one building."""

    path: Path  # for error messages
    settings: HabitSettings
    select: RuleSelection
    max_items: int | None
    levels_only: bool
    review: Review | None = None

    def __call__(self, site: str | None, records: Records) -> SiteRules:
        location, settings = str(self.path), self.settings
        if site is not None:
            location += f", site {quote_value(site)}"
            site_levels = {
                name: edges for name, edges in settings.levels.items() if name in records.columns
            }
            settings = settings.model_copy(update={"levels": site_levels})
        try:
            if self.levels_only:
                return SiteRules(site, resolve_levels(records, settings), None)
            if self.review and self.review.checks_only:
                lines = self.review.format_checks(records, settings.calendar)
                return SiteRules(site, Levels(()), None, lines)
            analysis = analyse(records, settings, self.select, self.max_items)
            if self.review and self.select == "ranked":
                return SiteRules(
                    site, analysis.levels, *self.review.review_rules(records, analysis)
                )
        except TooManyRulesError as error:
            remedy = "lower --max-items, raise --beta or --alpha, or exclude columns with --ignore"
            raise InputError(f"{location}: {error.cause}: {remedy}") from None
        except InputError as error:
            raise InputError(f"{location}: {error}") from None
        return SiteRules(site, analysis.levels, analysis)

    def format_sites(
        self,
        sites: Iterable[SiteRules],
        format_site: Callable[[SiteRules], Iterator[str]],
        as_json: bool,
    ) -> Iterator[str]:
        """Return the lines from `format_site` for all `sites`, labelled with the site names.

        All sites are processed before this returns, so an error produces no partial output.
        """
        spool = TemporaryFile("w+", encoding="utf-8", newline="\n")  # noqa: SIM115
        unmatched_names = dict.fromkeys(self.settings.levels)
        for index, site_rules in enumerate(sites):
            for scale in site_rules.levels.scales:
                unmatched_names.pop(scale.name, None)
            if as_json:
                prefix = f'{{"site": {json.dumps(site_rules.site)}, '
                spool.writelines(prefix + line[1:] for line in format_site(site_rules))
            else:
                heading = replace_control_characters(f"== {site_rules.site} ==")
                spool.write("\n" * bool(index) + heading + "\n")
                spool.writelines(format_site(site_rules))
        for name in unmatched_names:
            raise InputError(f"{self.path}: levels are given for {name!r}, which no site has")
        spool.seek(0)

        def iter_lines() -> Iterator[str]:
            with spool:
                yield from spool

        return iter_lines()
