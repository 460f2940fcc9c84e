import re
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest

from loadlens.models.habits.levels import Levels
from loadlens.models.habits.network import render_network_dot, render_network_svg
from loadlens.models.habits.rule import Rule, Term
from loadlens.models.habits.scales import Scale

SVG = "{http://www.w3.org/2000/svg}"
LEVELS = Levels(tuple(Scale(name, "text", ("on",)) for name in "abcdefghij"))


def make_rules(*links):
    return [Rule((Term(a, (0,)),), (Term(b, (0,)),), 9, 10) for a, b in links]


def get_rendered_links(links):
    return re.findall(r"n(\d) -> n(\d)", render_network_dot(make_rules(*links), LEVELS))


def test_transitively_implied_link_is_omitted():
    assert get_rendered_links([(0, 1), (1, 2), (0, 2)]) == [("0", "1"), ("1", "2")]


def test_one_of_two_mutually_implied_links_is_kept():
    assert get_rendered_links([(0, 1), (1, 0), (0, 2), (1, 2)]) == [
        ("0", "1"),
        ("1", "0"),
        ("0", "2"),
    ]


@pytest.mark.parametrize("seed", range(10))
def test_nodes_are_disjoint_and_within_the_viewport(seed):
    rng = np.random.default_rng(seed)
    links = sorted({tuple(rng.choice(10, 2, replace=False).tolist()) for _ in range(14)})
    document = ElementTree.fromstring(render_network_svg(make_rules(*links), LEVELS))
    boxes = [
        [float(box.get(key)) for key in ("x", "y", "width", "height")]
        for box in document.findall(f".//{SVG}g[@class='node']/{SVG}rect")
    ]
    assert len(boxes) == len(np.unique(links))
    assert len(document.findall(f".//{SVG}g[@class='link']")) == len(get_rendered_links(links))
    for x, y, width, height in boxes:
        assert 0 <= x < x + width < float(document.get("width"))
        assert 0 <= y < y + height < float(document.get("height"))
    for (x, y, _, height), (other_x, other_y, _, other_height) in combinations(boxes, 2):
        assert x != other_x or y + height < other_y or other_y + other_height < y


def test_variable_names_and_labels_are_escaped():
    levels = Levels((Scale('<b>&"\\', "text", ("\x01x",)), LEVELS.scales[1]))
    document = ElementTree.fromstring(render_network_svg(make_rules((0, 1)), levels))
    assert '<b>&"\\ is  x' in [text.text for text in document.iter(f"{SVG}text")]
    assert r'label="<b>&amp;\"\\ is  x"' in render_network_dot(make_rules((0, 1)), levels)


def test_empty_network_renders_a_placeholder():
    assert "No rules" in "".join(ElementTree.fromstring(render_network_svg([], LEVELS)).itertext())
