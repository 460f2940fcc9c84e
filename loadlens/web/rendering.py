"""Template rendering and static files, shared by the web page and reports."""

import shlex
import time
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
lazy from jinja2 import Environment, PackageLoader, StrictUndefined
lazy from markupsafe import Markup

from loadlens.models.categories import get_category_title
from loadlens.web import csrf, formatting

_STATIC_DIRECTORY = Path(__file__).with_name("static")
STYLES = {  # page.css is first, so that the others can override it
    path.name: path
    for path in (_STATIC_DIRECTORY / "page.css", *sorted(_STATIC_DIRECTORY.glob("*.css")))
}
SCRIPTS = {  # those that a report contains
    "chart.js": _STATIC_DIRECTORY / "vendor/chart.umd.min.js",  # see scripts/update-chartjs
    "charts.js": _STATIC_DIRECTORY / "charts.js",
    "building.js": _STATIC_DIRECTORY / "building.js",
    "page.js": _STATIC_DIRECTORY / "page.js",
}
STATIC_FILES = STYLES | SCRIPTS | {path.name: path for path in _STATIC_DIRECTORY.glob("*.js")}


def build_content_security_policy(styles: str, scripts: str, forms: str) -> str:
    """Return a policy that allows only the source lists `styles`, `scripts` and `forms`."""
    return (
        f"default-src 'none'; style-src {styles}; script-src {scripts}; img-src data:; "
        f"form-action {forms}; base-uri 'none'"
    )


def render_template(template: str, **context: Any) -> str:
    """Render the file `template` of the templates directory with the variables in `context`."""
    return _get_environment().get_template(template).render(context)


def encode_script_json(value: object) -> Markup:
    """Encode `value` as JSON that is safe inside a <script> element. NaN becomes null."""
    return Markup(msgspec.json.encode(value).decode().replace("<", "\\u003c"))


def render_csrf_field() -> Markup:
    """Return the hidden input that every posted form must contain."""
    return Markup(f'<input type="hidden" name="{csrf.TOKEN_FIELD}" value="{csrf.TOKEN}">')


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    formatters = {
        name: value for name, value in vars(formatting).items() if name.startswith("format_")
    }
    environment.filters.update(
        formatters,
        format_arguments=shlex.join,
        get_category_title=get_category_title,
        encode_script_json=encode_script_json,
    )
    environment.globals.update(
        formatters,
        get_wall_time_s=time.time,
        render_csrf_field=render_csrf_field,
        STYLE_NAMES=list(STYLES),
        WEEKDAY_NAMES=("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
    )
    return environment
