"""The points that replace one version of a point with another, where none can be deleted."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any

from loadlens.store.events import Fields
from loadlens.store.sent_points import Versions

# For these, as for a sum, zero means "nothing". A temperature of zero would be a false reading.
ZEROED_FIELDS = ("coverage", "peak_kw")

type FieldPredicate = Callable[[str], bool]


def build_zero_fields(
    previous: Mapping[str, Any], current: Mapping[str, Any], is_summed: FieldPredicate
) -> Fields:
    """Return a zero for each quantity that the version `previous` has and `current` lacks."""
    return {
        name: 0.0
        for name in previous
        if name not in current and (is_summed(name) or name in ZEROED_FIELDS)
    }


def append_version(versions: Versions, fields: Fields, is_summed: FieldPredicate) -> Versions:
    """Return `versions` with `fields` as the last. Empty `fields` retract the point."""
    if not versions or None in versions[0].values():
        return [dict(fields)]
    is_unchanged = versions[-1] == build_zero_fields(versions[-1], fields, is_summed) | fields
    return versions if is_unchanged else [*versions, dict(fields)]


def iter_reversal_points(
    versions: list[Any], is_summed: FieldPredicate
) -> Iterator[tuple[int, Fields]]:
    """Yield (offset in nanoseconds, fields) for `versions`, without two at the same offset.

    Each later version follows a point that negates the summed fields of the previous one. So both
    the sum and the last value of a bucket are those of its last version. A version keeps its
    offset, which makes a repeated write harmless.
    """
    yield 0, versions[0]
    for index, (previous, current) in enumerate(pairwise(versions)):
        yield 2 * index + 1, {name: -value for name, value in previous.items() if is_summed(name)}
        yield 2 * index + 2, build_zero_fields(previous, current, is_summed) | current
