from itertools import product

from paho.mqtt.client import topic_matches_sub

from loadlens.config.topics import compile_topic_pattern, compute_subscription_filters


def test_topic_patterns_agree_with_paho():
    topics = ["/".join(p) for n in (1, 2, 3) for p in product(["a", "b.", ""], repeat=n)]
    for pattern in ("a/+", "+/+", "a/#", "#", "+/b./#", "b.", "a/+/a"):
        matched = [topic for topic in topics if compile_topic_pattern(pattern).fullmatch(topic)]
        assert matched == [topic for topic in topics if topic_matches_sub(pattern, topic)]


def test_id_placeholder_matches_one_level():
    assert compile_topic_pattern("homes/{id}/mains").fullmatch("homes/a b/mains")["id"] == "a b"
    assert not compile_topic_pattern("homes/{id}/mains").fullmatch("homes/a/b/mains")


def test_covered_filters_are_omitted():
    topics = ["homes/{id}/mains", "homes/flat/mains", "homes/+/mains", "a/#", "a/+", "b/#", "b"]
    assert compute_subscription_filters(topics) == ["a/#", "b/#", "homes/+/mains"]
