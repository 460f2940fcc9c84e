"""The associative network as SVG or DOT: a node for each side of a rule, and a link per rule."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import pairwise
from typing import Self

from loadlens.models.habits.graph_layout import Link, compute_layout, find_reachable_nodes
from loadlens.models.habits.levels import Levels
from loadlens.models.habits.rule import Rule, Side, merge_rules
from loadlens.models.habits.wording import format_percent, format_side_lines, sentence

MAX_LINKS = 500
MAX_LINE_LENGTH = 36  # characters
CHARACTER_WIDTH_PX, LINE_HEIGHT_PX, PADDING_PX, PORT_SPACING_PX = 7.4, 17, 9, 15
COLUMN_GAP_PX, LABEL_SEGMENT_PX, MARGIN_PX = 120, 44, 12
TEXT_COLOUR, LINK_COLOUR = "#1f2933", "#66727f"
TIME_FILL, ENERGY_FILL, OTHER_FILL = "#dbeafe", "#fdebc8", "#eef1f4"


@dataclass(frozen=True)
class _Network:
    labels: list[list[str]]  # the lines of each node
    fills: list[str]
    links: dict[Link, Rule]

    @classmethod
    def from_rules(cls, rules: Sequence[Rule], levels: Levels) -> Self:
        """Merge `rules` and remove transitively implied links, starting with the last rule."""
        merged = merge_rules(rules)
        sides = list(dict.fromkeys(s for r in merged for s in (r.condition, r.consequence)))
        links = {(sides.index(r.condition), sides.index(r.consequence)): r for r in merged}
        for source, target in reversed(list(links)):
            if target in find_reachable_nodes(links.keys() - {(source, target)}, source):
                del links[source, target]
        labels = [
            [row for line in format_side_lines(side, levels) for row in _wrap_line(line)]
            for side in sides
        ]
        return cls(labels, [_get_fill_colour(side, levels) for side in sides], links)


def render_network_dot(rules: Sequence[Rule], levels: Levels) -> str:
    """Return the network of `rules` in the Graphviz DOT language."""
    network = _Network.from_rules(rules, levels)
    statements = [
        "digraph associations {",
        "  rankdir=LR;",
        '  node [shape=box, style="rounded,filled"];',
    ]
    for node, (lines, fill) in enumerate(zip(network.labels, network.fills, strict=True)):
        escaped = (re.sub(r'["\\]', r"\\\g<0>", line).replace("&", "&amp;") for line in lines)
        label = r"\n".join(escaped)
        statements.append(f'  n{node} [label="{label}", fillcolor="{fill}"];')
    for (source, target), rule in network.links.items():
        ratio = format_percent(rule.count, rule.of)
        statements.append(f'  n{source} -> n{target} [label="{ratio}"];')
    return "\n".join([*statements, "}", ""])


def render_network_svg(rules: Sequence[Rule], levels: Levels) -> str:
    """Return the network of `rules` as an SVG document, which can also be inlined in HTML."""
    network = _Network.from_rules(rules, levels)
    if not network.links:
        placeholder = f'<text y="15" fill="{TEXT_COLOUR}">No rules to draw.</text>'
        return _render_document(160, 20, [placeholder])
    renderer = _SvgRenderer(network)
    elements = [
        '<defs><marker id="rule-arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" '
        'markerHeight="6" orient="auto-start-reverse">'
        f'<path d="M0 0L8 4L0 8z" fill="{LINK_COLOUR}"/></marker></defs>'
    ]
    for link_index, ((_, target), rule) in enumerate(network.links.items()):
        elements.append(renderer.render_link(link_index, target, rule, sentence(rule, levels)))
    elements += map(renderer.render_node, range(len(network.labels)))
    return _render_document(renderer.lefts[-1] - COLUMN_GAP_PX, renderer.layout.height, elements)


class _SvgRenderer:
    def __init__(self, network: _Network) -> None:
        self.network = network
        self.heights = [  # by node
            max(
                len(lines) * LINE_HEIGHT_PX + PADDING_PX,
                PORT_SPACING_PX * sum(node in link for link in network.links),
            )
            for node, lines in enumerate(network.labels)
        ]
        self.layout = compute_layout(self.heights, list(network.links))
        self.widths = [0.0] * (max(self.layout.columns) + 1)  # by column
        for lines, column in zip(network.labels, self.layout.columns, strict=False):
            width = max(map(len, lines)) * CHARACTER_WIDTH_PX + 2 * PADDING_PX
            self.widths[column] = max(self.widths[column], width)
        self.lefts = [0.0]
        for width in self.widths:
            self.lefts.append(self.lefts[-1] + width + COLUMN_GAP_PX)

    def render_node(self, node: int) -> str:
        column, lines = self.layout.columns[node], self.network.labels[node]
        x, y, height = self.lefts[column], self.layout.centres_y[node], self.heights[node]
        text_x, text_y = x + PADDING_PX, y - (len(lines) - 1) * LINE_HEIGHT_PX / 2 + 4.5
        texts = "".join(
            f'<text x="{text_x:.0f}" y="{text_y + j * LINE_HEIGHT_PX:.0f}">{escape(line)}</text>'
            for j, line in enumerate(lines)
        )
        return (
            f'<g class="node" fill="{TEXT_COLOUR}"><rect x="{x:.0f}" y="{y - height / 2:.0f}" '
            f'rx="6" width="{self.widths[column]:.0f}" height="{height}" stroke="#b8c1cb" '
            f'fill="{self.network.fills[node]}"/>{texts}</g>'
        )

    def render_link(self, link_index: int, target: int, rule: Rule, title: str) -> str:
        """Draw a curve along the link's route, with the rule's ratio next to the arrowhead."""
        route = self.layout.routes[link_index]
        points_right = route[-1] == target
        ys = [self.layout.centres_y[node] for node in route]
        ys[0] = self._compute_port_y(link_index, 0, 1)
        ys[-1] = self._compute_port_y(link_index, -1, -2)
        first_column = self.layout.columns[route[0]]
        start_x = self.lefts[first_column] + self.widths[first_column]
        end_x = self.lefts[first_column + len(route) - 1]
        path = f"M{start_x:.0f} {ys[0]:.0f}"
        for column, (from_y, to_y) in enumerate(pairwise(ys), start=first_column + 1):
            from_x = self.lefts[column] - COLUMN_GAP_PX + (0 if points_right else LABEL_SEGMENT_PX)
            to_x = from_x + COLUMN_GAP_PX - LABEL_SEGMENT_PX
            control_x = (from_x + to_x) / 2
            path += f"H{from_x:.0f}C{control_x:.0f} {from_y:.0f} {control_x:.0f} {to_y:.0f} "
            path += f"{to_x:.0f} {to_y:.0f}"
        x, y = (end_x - 26, ys[-1]) if points_right else (start_x + 26, ys[0])
        return (
            f'<g class="link"><title>{escape(title)}</title>'
            f'<path d="{path}H{end_x:.0f}" fill="none" stroke="{LINK_COLOUR}" stroke-width="1.3" '
            f'marker-{"end" if points_right else "start"}="url(#rule-arrow)"/>'
            f'<rect x="{x - 16:.0f}" y="{y - 6:.0f}" width="32" height="12" fill="#fff"/>'
            f'<text x="{x:.0f}" y="{y + 4:.0f}" font-size="11" text-anchor="middle" '
            f'fill="{TEXT_COLOUR}">{format_percent(rule.count, rule.of)}</text></g>'
        )

    def _compute_port_y(self, link_index: int, end: int, neighbour: int) -> float:
        """Return the y at which a link meets the node at index `end` of its route.

        Links that share the node are ordered by the y of their nodes at index `neighbour`.
        """
        routes, centres_y = self.layout.routes, self.layout.centres_y
        node = routes[link_index][end]
        incident = [j for j, route in enumerate(routes) if route[end] == node]
        incident.sort(key=lambda j: centres_y[routes[j][neighbour]])
        port = incident.index(link_index) - (len(incident) - 1) / 2
        return centres_y[node] + PORT_SPACING_PX * port


def _render_document(width: float, height: float, elements: list[str]) -> str:
    size = f'width="{width + 2 * MARGIN_PX:.0f}" height="{height + 2 * MARGIN_PX:.0f}"'
    view_box = f"0 0 {width + 2 * MARGIN_PX:.0f} {height + 2 * MARGIN_PX:.0f}"
    header = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="{view_box}" role="img" '
        'aria-label="Associative network" font-family="Helvetica, Arial, sans-serif" '
        f'font-size="13"><rect {size} fill="#fff"/>'
        f'<g transform="translate({MARGIN_PX} {MARGIN_PX})">'
    )
    return "\n".join([header, *elements, "</g></svg>", ""])


def _wrap_line(line: str) -> list[str]:
    """Wrap `line` at MAX_LINE_LENGTH, preferably after the variable's name."""
    parts = re.split(r" (?=is )", line, maxsplit=1) if len(line) > MAX_LINE_LENGTH else [line]
    return [row for part in parts for row in textwrap.wrap(part, MAX_LINE_LENGTH)]


def _get_fill_colour(side: Side, levels: Levels) -> str:
    scales = [levels.scales[term.variable] for term in side]
    if all(scale.is_calendar for scale in scales):
        return TIME_FILL
    return ENERGY_FILL if any(scale.is_energy for scale in scales) else OTHER_FILL
