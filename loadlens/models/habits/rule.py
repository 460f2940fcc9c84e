"""Association rules, as single objects and as arrays, and the merging of rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import nan
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from loadlens.arrays import Floats, Ints
from loadlens.solvers.item_table import NO_ITEM, find_distinct_rows
from loadlens.solvers.mining import RuleTable

WILDCARD = -2  # a term id that differs from every term and from NO_ITEM


class Term(NamedTuple):
    """The statement that `variable` is at one of `levels`. Only merged terms have several."""

    variable: int  # index into Levels.scales
    levels: tuple[int, ...]


Side = tuple[Term, ...]
TermIds = NDArray[np.int32]


@dataclass(frozen=True)
class Rule:
    """`condition` → `consequence`. The field names are stored keys in the learner's state."""

    condition: Side
    consequence: Side
    count: int  # records that match both sides
    of: int  # records that match the condition and have the consequence's variables
    usual_ratio: float = nan  # the consequence's base rate; set for ranked rules only

    @property
    def ratio(self) -> float:
        """The rule's confidence, `count / of`."""
        return self.count / self.of

    @property
    def lift(self) -> float:
        """`ratio` divided by the consequence's base rate."""
        return self.ratio / self.usual_ratio


@dataclass(frozen=True)
class RuleSet:
    """Rules as arrays with one row per rule, for up to millions of them. Iteration yields `Rule`s.

    A side is a row of indices into `terms`, padded with NO_ITEM.
    """

    terms: list[Term]
    condition: TermIds
    consequence: TermIds
    count: Ints
    of: Ints
    usual_ratio: Floats

    @classmethod
    def from_table(cls, rules: RuleTable) -> Self:
        """Convert the result of a rule search. The base rates are NaN."""
        items = zip(rules.table.variable.tolist(), rules.table.level.tolist(), strict=True)
        return cls(
            [Term(variable, (level,)) for variable, level in items],
            rules.condition.astype(np.int32),
            rules.consequence.astype(np.int32),
            rules.count.astype(np.int64),
            rules.of.astype(np.int64),
            np.full(len(rules), nan),
        )

    @classmethod
    def from_rules(cls, rules: Sequence[Rule]) -> Self:
        """Convert `rules` to arrays, in the same order."""
        terms = sorted({term for rule in rules for term in rule.condition + rule.consequence})

        def encode_sides(sides: list[Side]) -> TermIds:
            ids = np.full((len(sides), max(map(len, sides), default=1)), NO_ITEM, dtype=np.int32)
            for row, side in zip(ids, sides, strict=True):
                row[: len(side)] = sorted(map(terms.index, side))
            return ids

        return cls(
            terms,
            encode_sides([rule.condition for rule in rules]),
            encode_sides([rule.consequence for rule in rules]),
            np.array([rule.count for rule in rules], dtype=np.int64),
            np.array([rule.of for rule in rules], dtype=np.int64),
            np.array([rule.usual_ratio for rule in rules], dtype=np.float64),
        )

    def __len__(self) -> int:
        return len(self.count)

    def __iter__(self) -> Iterator[Rule]:
        columns = (column.tolist() for column in self._columns)
        for condition, consequence, *statistics in zip(*columns, strict=True):
            yield Rule(self._decode_side(condition), self._decode_side(consequence), *statistics)

    def select_rows(self, rows: Ints | slice) -> Self:
        """Return the rules at `rows`: an index array or a slice."""
        return type(self)(self.terms, *(column[rows] for column in self._columns))

    @property
    def _columns(self) -> tuple[NDArray[Any], ...]:
        return self.condition, self.consequence, self.count, self.of, self.usual_ratio

    def _decode_side(self, term_ids: list[int]) -> Side:
        return tuple(sorted(self.terms[term_id] for term_id in term_ids if term_id != NO_ITEM))


def merge_rules(rules: Sequence[Rule]) -> list[Rule]:
    """Apply `merge_rule_set` to a list of `rules`."""
    return list(merge_rule_set(RuleSet.from_rules(rules)))


def merge_rule_set(rules: RuleSet) -> RuleSet:
    """Merge the `rules` that differ only in one condition variable's level, variable by variable.

    Their conditions are mutually exclusive, so their counts are summed. A merged rule takes the
    position of the first rule that it replaces.
    """
    terms = list(rules.terms)
    condition, count, of = rules.condition.copy(), rules.count.copy(), rules.of.copy()
    variables = np.array([term.variable for term in terms] + [NO_ITEM], np.int16)[condition]
    level_masks = np.array([sum(1 << level for level in term.levels) for term in terms], object)
    consequence_ids = find_distinct_rows(rules.consequence)[0].astype(np.int32)
    is_kept = np.ones(len(rules), dtype=np.bool_)
    for variable in sorted({term.variable for term in terms}):
        rows, columns = np.divmod(np.flatnonzero(variables == variable), condition.shape[1])
        keys = np.column_stack([condition[rows], consequence_ids[rows]])
        keys[np.arange(len(rows)), columns] = WILDCARD
        groups, firsts = find_distinct_rows(keys)
        is_source = firsts[groups] != np.arange(len(rows))
        sources, source_groups = rows[is_source], groups[is_source]
        targets = rows[firsts[source_groups]]
        np.add.at(count, targets, count[sources])
        np.add.at(of, targets, of[sources])
        is_kept[sources], variables[sources] = False, NO_ITEM

        masks = level_masks[condition[rows[firsts], columns[firsts]]]
        np.bitwise_or.at(masks, source_groups, level_masks[condition[sources, columns[is_source]]])
        merged = np.unique(source_groups)
        term_ids = {mask: len(terms) + j for j, mask in enumerate(sorted(set(masks[merged])))}
        terms += [Term(variable, _find_set_bits(mask)) for mask in term_ids]
        merged_cells = rows[firsts[merged]], columns[firsts[merged]]
        condition[merged_cells] = [term_ids[mask] for mask in masks[merged]]
    consequence, usual_ratio = rules.consequence[is_kept], rules.usual_ratio[is_kept]
    return RuleSet(terms, condition[is_kept], consequence, count[is_kept], of[is_kept], usual_ratio)


def _find_set_bits(mask: int) -> tuple[int, ...]:
    return tuple(bit for bit in range(mask.bit_length()) if mask >> bit & 1)
