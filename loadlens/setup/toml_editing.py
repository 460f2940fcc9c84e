"""Changes the values of a config file's text, and keeps its comments and layout."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Item, Table

from loadlens.errors import InputError

Tables = dict[str, Any]

_DOTTED_KEYS = ("submeters", "variables")  # written as `submeters.tv = {...}`


class CommentedTable(dict[str, Any]):
    """An inline table that is written with `comment` at the end of its line."""

    def __init__(self, keys: Mapping[str, Any], comment: str) -> None:
        super().__init__(keys)
        self.comment = comment


def update_toml(text: str, tables: Tables) -> str:
    """Return the valid TOML `text`, changed as little as possible so that it parses to `tables`.

    Raises InputError if its layout does not allow that.
    """
    with suppress(TOMLKitError, ValueError):
        document = tomlkit.parse(text)
        _update_table(document, tomllib.loads(text), tables, is_root=True)
        new_text = "".join(_restore_comment_lines(text, tomlkit.dumps(document)))
        if tomllib.loads(new_text) == tables:
            return new_text
    raise InputError("the config's layout cannot be edited safely. Make this change in the file")


def parse_toml_value(text: str) -> Any:
    """Return the TOML value in `text`, or `text` itself if it is none."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except ValueError, RecursionError:
        return text.strip()


def build_inline_item(value: Any) -> Item:
    """Return `value` as a TOML item that fits on one line."""
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: build_inline_item(item) for key, item in value.items()})
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(build_inline_item, value))
        return array
    scalar: Item = tomlkit.item(value)
    return scalar


def _update_table(table: Any, old: Tables, new: Tables, *, is_root: bool = False) -> None:
    for key in old.keys() - new.keys():
        del table[key]
    for key, value in new.items():
        if key not in old:
            _add_key(table, key, value, is_root=is_root)
        elif value == old[key]:
            continue
        elif isinstance(table[key], AoT):
            _update_array_of_tables(table[key], old[key], value)
        elif type(value) is dict and isinstance(old[key], dict):
            _update_table(table[key], old[key], value)
        else:
            table[key] = _build_commented_item(value)


def _update_array_of_tables(array: AoT, old: list[Tables], new: list[Tables]) -> None:
    matcher = SequenceMatcher(None, list(map(repr, old)), list(map(repr, new)), autojunk=False)
    for _, old_start, old_end, new_start, new_end in reversed(matcher.get_opcodes()):
        paired_count = min(old_end - old_start, new_end - new_start)
        for index, entry in enumerate(new[new_start:new_end], start=old_start):
            if index < old_end:
                _update_table(array[index], old[index], entry)
            else:
                array.insert(index, _build_table(entry))
        for index in reversed(range(old_start + paired_count, old_end)):
            del array[index]


def _add_key(table: Any, key: str, value: Any, *, is_root: bool = False) -> None:
    if is_root and isinstance(value, dict):
        table[key] = _build_table(value)
    elif is_root and isinstance(value, list):
        table[key] = AoT(list(map(_build_table, value)))
    elif key in _DOTTED_KEYS and type(value) is dict and isinstance(table, Table):
        for name, keys in value.items():
            table.add(tomlkit.key([key, name]), _build_commented_item(keys))
    else:
        table[key] = _build_commented_item(value)


def _build_table(keys: Tables) -> Table:
    table = tomlkit.table()
    _update_table(table, {}, keys)
    return table


def _build_commented_item(value: Any) -> Item:
    item = build_inline_item(value)
    if isinstance(value, CommentedTable) and value.comment:
        item.comment(value.comment)
        item.trivia.comment_ws = "  "
    return item


def _restore_comment_lines(old_text: str, new_text: str) -> Iterator[str]:
    """Yield the lines of `new_text`, and the comment lines that were deleted with their table."""
    old_lines, new_lines = (
        [f"{line}\n" for line in text.removesuffix("\n").split("\n")]
        for text in (old_text, new_text)
    )
    lost_lines = set(old_lines) - set(new_lines)
    opcodes = SequenceMatcher(None, old_lines, new_lines, autojunk=False).get_opcodes()
    for _, old_start, old_end, new_start, new_end in opcodes:
        yield from new_lines[new_start:new_end]
        for line in old_lines[old_start:old_end]:
            if line in lost_lines and line.lstrip().startswith("#"):
                yield line
