"""Layered left-to-right layout of a small directed graph."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

Link = tuple[int, int]  # source and target node

NODE_GAP_PX = 14.0  # between the nodes of a column
COMPONENT_GAP_PX = 28.0  # between connected components
SWEEP_COUNT = 6


class Layout(NamedTuple):
    """Node positions. The given nodes are followed by dummy nodes where links cross a column."""

    columns: list[int]  # by node
    centres_y: list[float]  # by node
    routes: list[list[int]]  # by link: its nodes from left to right
    height: float


def find_reachable_nodes(links: Iterable[Link], start: int) -> set[int]:
    """Return `start` and all nodes that a path of `links` leads to from it."""
    successors = defaultdict(list)
    for source, target in links:
        successors[source].append(target)
    visited, stack = {start}, [start]
    while stack:
        discovered = set(successors[stack.pop()]) - visited
        visited |= discovered
        stack += discovered
    return visited


def compute_layout(heights: Sequence[float], links: Sequence[Link]) -> Layout:
    """Position nodes of the given `heights`, in pixels.

    A link points to the right unless it would close a cycle of earlier links.
    """
    acyclic_links: list[Link] = []
    for source, target in links:
        closes_cycle = source in find_reachable_nodes(acyclic_links, target)
        acyclic_links.append((target, source) if closes_cycle else (source, target))
    columns = _assign_columns(len(heights), acyclic_links)
    routes = []
    for left, right in acyclic_links:
        crossed = range(columns[left] + 1, columns[right])
        routes.append([left, *range(len(columns), len(columns) + len(crossed)), right])
        columns += crossed
    sizes = [*heights, *[0.0] * (len(columns) - len(heights))]
    segments = [segment for route in routes for segment in pairwise(route)]
    undirected = segments + [(right, left) for left, right in segments]

    y_by_node: dict[int, float] = {}
    top = 0.0
    for node in range(len(heights)):
        if node not in y_by_node:
            component = sorted(find_reachable_nodes(undirected, node))
            positions = _position_component(component, columns, sizes, undirected)
            top -= min(y - sizes[member] / 2 for member, y in positions.items())
            y_by_node |= {member: top + y for member, y in positions.items()}
            top += max(y + sizes[member] / 2 for member, y in positions.items()) + COMPONENT_GAP_PX
    centres_y = [y_by_node[node] for node in range(len(columns))]
    return Layout(columns, centres_y, routes, max(0.0, top - COMPONENT_GAP_PX))


def _assign_columns(node_count: int, links: Sequence[Link]) -> list[int]:
    """Apply longest-path layering, then move each source node next to its nearest successor."""
    columns = [0] * node_count
    while violated := [(left, right) for left, right in links if columns[right] <= columns[left]]:
        for left, right in violated:
            columns[right] = max(columns[right], columns[left] + 1)
    for source in {left for left, _ in links} - {right for _, right in links}:
        columns[source] = min(columns[right] for left, right in links if left == source) - 1
    return columns


def _position_component(
    nodes: list[int], columns: list[int], sizes: list[float], links: list[Link]
) -> dict[int, float]:
    """Return the y of each of `nodes`, by barycentre sweeps in alternating directions."""
    nodes_by_column: dict[int, list[int]] = defaultdict(list)
    for node in nodes:
        nodes_by_column[columns[node]].append(node)
    neighbours = defaultdict(list)
    for node, other in links:
        neighbours[node, columns[other]].append(other)
    y = dict.fromkeys(nodes, 0.0)
    for sweep in range(SWEEP_COUNT + 1):
        step = -1 if sweep % 2 else 1
        for column in sorted(nodes_by_column)[::step]:
            barycentres = {
                node: fmean(y[other] for other in neighbours[node, column - step] or [node])
                for node in nodes_by_column[column]
            }
            nodes_by_column[column].sort(key=barycentres.__getitem__)
            y |= _remove_overlaps(nodes_by_column[column], barycentres, sizes)
    return y


def _remove_overlaps(
    nodes: list[int], targets_y: dict[int, float], sizes: list[float]
) -> dict[int, float]:
    """Return the positions closest to `targets_y` at which `nodes` are in order and disjoint."""
    offsets = [0.0]
    for upper, lower in pairwise(nodes):
        offsets.append(offsets[-1] + (sizes[upper] + sizes[lower]) / 2 + NODE_GAP_PX)
    # Isotonic regression by pooling adjacent violators: scipy.optimize would cost the daemon 10 MB.
    pools: list[list[float]] = []
    for node, offset in zip(nodes, offsets, strict=True):
        pools.append([targets_y[node] - offset])
        while len(pools) > 1 and fmean(pools[-2]) > fmean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    shifts = [fmean(pool) for pool in pools for _ in pool]
    return {node: offsets[j] + shifts[j] for j, node in enumerate(nodes)}
