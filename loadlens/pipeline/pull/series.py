"""The `--series` option, and the interface between a history server and the importer."""

import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, NamedTuple, Protocol

from numpy.typing import NDArray
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from loadlens.arrays import Floats
from loadlens.config.settings import format_validation_error
from loadlens.decoding.fields import Seconds
from loadlens.errors import InputError
from loadlens.files.diagnostics import quote_value
from loadlens.models.readings import StreamKind

TAG_PREFIX = "tag."
SYNTAX = "NAME=SOURCE[,KEY=VALUE...]"
# A KEY=VALUE pair. A backslash escapes a comma, an equals sign or a backslash.
PAIR_PATTERN = re.compile(r"((?:\\.|[^\\,=])+)=((?:\\.|[^\\,])*)(?:,|\Z)", re.DOTALL)
ESCAPE_PATTERN = re.compile(r"\\([\\,=])")

Duration = Annotated[
    Seconds, BeforeValidator(lambda text: f"{text}s" if str(text).isdecimal() else text)
]


class SeriesSpec(BaseModel):
    """One `--series`: the channel or variable `name` is read from a measurement or statistic."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    name: str
    source: Annotated[str, Field(min_length=1)]
    tags: dict[str, str] = {}
    field: str | None = None
    retention_policy: str | None = None
    unit: str | None = None
    kind: StreamKind | None = None
    period: Duration | None = None
    stamp: Literal["start", "end"] = "start"
    scale: float = 1.0
    max_gap: Duration | None = None

    def make_error(self, message: str) -> InputError:
        """Return an InputError that prefixes `message` with this option."""
        return InputError(f"--series {quote_value(f'{self.name}={self.source}')}: {message}")


class Page(NamedTuple):
    """Readings in ascending order of Unix time. NaN, or None for a state, ends a held value."""

    time_s: Floats
    values: NDArray[Any]


class RemoteSeries(NamedTuple):
    """A series that the server has, from `first_s` to `last_s` in Unix seconds.

    `spec` is completed with what the server states. `iter_pages(from_s)` yields the readings from
    that time on, in pages that are not empty.
    """

    spec: SeriesSpec
    first_s: float
    last_s: float
    iter_pages: Callable[[float], Iterator[Page]]


class HistorySource(Protocol):
    """A server with history. Methods raise InputError, or the write errors of its connection."""

    address: str  # identifies the server and database, without secrets

    def list_default_specs(self) -> list[SeriesSpec]:
        """Return the series of a home for which the user has named none."""

    def open_series(
        self, spec: SeriesSpec, from_s: int, until_s: int, *, is_text: bool
    ) -> RemoteSeries | None:
        """Return the part of `spec` in [from_s, until_s], or None if that is empty."""

    def close(self) -> None:
        """Close the connection."""


def parse_series_spec(text: str) -> SeriesSpec:
    """Parse the value of a `--series` option. Raises InputError."""
    matches = list(PAIR_PATTERN.finditer(text))
    if not matches or "".join(match[0] for match in matches) != text:
        raise InputError(
            f"--series {quote_value(text)}: write {SYNTAX}, and a comma in a name as \\,"
        )
    (name, source), *pairs = (
        (ESCAPE_PATTERN.sub(r"\1", match[1]).strip(), ESCAPE_PATTERN.sub(r"\1", match[2]))
        for match in matches
    )
    keys = [key for key in SeriesSpec.model_fields if key not in ("name", "source", "tags")]
    tags: dict[str, str] = {}
    values: dict[str, Any] = {"name": name, "source": source, "tags": tags}
    for key, value in pairs:
        if key.startswith(TAG_PREFIX) and key.removeprefix(TAG_PREFIX) not in tags:
            tags[key.removeprefix(TAG_PREFIX)] = value
        elif key in keys and key not in values:
            values[key] = value
        else:
            raise InputError(
                f"--series {quote_value(text)}: the key {quote_value(key)} is unknown or repeated. "
                f"Use {', '.join(keys)}, or {TAG_PREFIX}KEY for a tag"
            )
    try:
        return SeriesSpec.model_validate(values)
    except ValidationError as error:
        message = format_validation_error(error.errors()[0])
        raise InputError(f"--series {quote_value(text)}: {message}") from None
