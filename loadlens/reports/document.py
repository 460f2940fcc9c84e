"""Assembles report sections into one HTML document with inline styles and scripts."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from markupsafe import Markup

from loadlens.errors import InputError
from loadlens.web.rendering import SCRIPTS, STYLES, build_content_security_policy, render_template
from loadlens.web.week_calendar import MIN_COMPLETE_WEEK_COVERAGE, WeekCalendar
lazy from loadlens.web.site_list import SiteRow

MAX_WEEKS = 2000  # summed over all sites; about 40 MB of HTML


class ReportSection(NamedTuple):
    """The rendered HTML of one site."""

    name: str
    body: Markup
    row: SiteRow | None = None  # its row in the list of homes; None for a building


def render_site_section(
    name: str, kind: str, calendar: WeekCalendar, value_counts: Sequence[int], **context: Any
) -> ReportSection:
    """Render every week in `calendar` of the site `name`, whose `kind` is home or building.

    `value_counts` has the number of valid values of each week. The initial week is the last
    finished one whose count is close to the maximum. `context` is passed to the templates.
    """
    min_count = MIN_COMPLETE_WEEK_COVERAGE * max(value_counts)
    complete_weeks = [
        week for week, count in zip(calendar.weeks, value_counts, strict=True) if count >= min_count
    ]
    finished_weeks = [week for week in complete_weeks if week.end_s <= calendar.until_s]
    context |= {"name": name, "kind": kind, "zone": calendar.zone}
    body = render_template(
        "site_body.html",
        calendar=calendar,
        selected_week=(finished_weeks or complete_weeks)[-1],
        **context,
    )
    return ReportSection(name, Markup(body))


def check_size(path: Path, week_count: float) -> None:
    """Raise an InputError that names `path` if `week_count` exceeds MAX_WEEKS."""
    if week_count > MAX_WEEKS:
        raise InputError(
            f"{path}: a report can contain at most {MAX_WEEKS:,} weeks, summed over its sites. "
            "Select one home with --site, or give a shorter period."
        )


def render_report(sections: Sequence[ReportSection], paths: Sequence[Path]) -> str:
    """Return the self-contained HTML document of `sections`, which were read from `paths`."""
    styles, scripts = (
        [Markup(path.read_text(encoding="utf-8")) for path in assets.values()]
        for assets in (STYLES, SCRIPTS)
    )
    return render_template(
        "report.html",
        name=sections[0].name if len(sections) == 1 else "Homes",
        rows=[section.row for section in sections],
        bodies=[section.body for section in sections],
        file_names=[path.name for path in paths],
        problems=(),
        policy=build_content_security_policy(
            _format_hash_sources(styles), _format_hash_sources(scripts), forms="'none'"
        ),
        styles=styles,
        scripts=scripts,
    )


def _format_hash_sources(texts: Iterable[str]) -> str:
    digests = (b64encode(sha256(text.encode()).digest()).decode() for text in texts)
    return " ".join(f"'sha256-{digest}'" for digest in digests)
