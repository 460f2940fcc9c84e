"""Path expressions: keys `a.b`, sums `a + b - c`, alternatives `a | b`, optional terms `a?`."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, Final, NamedTuple

MISSING: Final = object()
MAX_KEY_CHARS = 1000

ValueFinder = Callable[[Any], Any]


class SumOperands(NamedTuple):
    """The raw values of the terms of a sum expression, grouped by sign."""

    added: list[Any]
    subtracted: list[Any]


class PathTerm(NamedTuple):
    """One term of a sum expression."""

    keys: tuple[str, ...]
    subtracted: bool
    optional: bool


def parse_expression(expression: str) -> list[list[PathTerm]]:
    """Parse `expression` into a list of alternatives, each a list of terms.

    Operators must be surrounded by whitespace, because keys may contain `+` or `-`.
    """
    alternatives = []
    for alternative in re.split(r"\s+\|\s+", expression.strip()):
        tokens = ["+", *re.split(r"\s+([+-])\s+", alternative)]
        alternatives.append(
            [
                PathTerm(_split_path(path.removesuffix("?")), sign == "-", path.endswith("?"))
                for sign, path in zip(tokens[::2], tokens[1::2], strict=True)
            ]
        )
    return alternatives


def compile_finder(expression: str, within: str | None = None) -> ValueFinder:
    """Compile `expression` into a function that returns its value in a document.

    The function returns MISSING if a required path is absent, None for a null or an absent
    optional path, and `SumOperands` for a sum. Paths are resolved relative to the path `within`
    first, then to the document root.
    """
    finders = _compile_alternatives(expression, within)
    return finders[0] if len(finders) == 1 else partial(_find_first, finders)


def compile_rank_finder(expression: str, within: str | None = None) -> Callable[[Any], int]:
    """Compile `expression` into a function that returns the index of the alternative in use."""
    finders = _compile_alternatives(expression, within)

    def find_rank(document: Any) -> int:
        for rank, find_value in enumerate(finders):
            if (value := find_value(document)) is not None and value is not MISSING:
                return rank
        return 0

    return find_rank


def _compile_alternatives(expression: str, within: str | None) -> list[ValueFinder]:
    alternatives = parse_expression(expression)
    if within:
        prefix_keys = _split_path(within)
        prefixed_alternatives = [
            [term._replace(keys=prefix_keys + term.keys) for term in terms]
            for terms in alternatives
        ]
        alternatives = prefixed_alternatives + alternatives
    return [_compile_sum_finder(terms) for terms in alternatives]


def flatten_document(document: Any, prefix: str = "") -> dict[str, Any]:
    """Return the leaf values of `document`, keyed by their dotted paths under `prefix`."""
    if not isinstance(document, dict | list):
        return {prefix: document}
    values_by_path: dict[str, Any] = {}
    for key, child in document.items() if isinstance(document, dict) else enumerate(document):
        values_by_path |= flatten_document(child, f"{prefix}.{key}" if prefix else str(key))
    return values_by_path


def _split_path(path: str) -> tuple[str, ...]:
    keys = tuple(re.sub(r"\[(\d+)\]", r".\1", path).removeprefix("$.").removeprefix(".").split("."))
    if not all(0 < len(key) <= MAX_KEY_CHARS for key in keys):
        raise ValueError(f"{path!r} is not a path; separate keys with dots, as in ENERGY.Total")
    return keys


def _compile_sum_finder(terms: list[PathTerm]) -> ValueFinder:
    if len(terms) > 1:
        return partial(_find_sum_operands, terms)
    keys, _, optional = terms[0]
    first_key, is_single_key = keys[0], len(keys) == 1

    def find_value(document: Any) -> Any:
        if is_single_key and type(document) is dict and first_key in document:
            return document[first_key]
        value = _resolve_path(document, keys)
        return None if optional and value is MISSING else value

    return find_value


def _find_first(finders: list[ValueFinder], document: Any) -> Any:
    fallback = MISSING
    for find_value in finders:
        value = find_value(document)
        if value is None:
            fallback = None
        elif value is not MISSING:
            return value
    return fallback


def _find_sum_operands(terms: list[PathTerm], document: Any) -> Any:
    operands = SumOperands([], [])
    for term in terms:
        value = _resolve_path(document, term.keys)
        if value is not MISSING and value is not None:
            (operands.subtracted if term.subtracted else operands.added).append(value)
        elif not term.optional:
            return value  # a partial sum would look like a register decrease
    return operands if operands.added or operands.subtracted else None


def _resolve_path(node: Any, keys: tuple[str, ...]) -> Any:
    for depth, key in enumerate(keys):
        if type(node) is dict:
            if key not in node:
                return _resolve_special_key(node, keys[depth:])
            node = node[key]
        elif type(node) is list and key.isdecimal() and int(key) < len(node):
            node = node[int(key)]
        else:
            return None if node is None and depth else MISSING
    return node


def _resolve_special_key(node: dict[str, Any], keys: tuple[str, ...]) -> Any:
    """Resolve the wildcard key `*`, and keys that contain dots, such as OBIS codes."""
    if keys[0] == "*":
        for child in node.values():
            if child is not None and (value := _resolve_path(child, keys[1:])) is not MISSING:
                return value
    for length in range(2, len(keys) + 1):
        if (key := ".".join(keys[:length])) in node:
            return _resolve_path(node[key], keys[length:])
    return MISSING
