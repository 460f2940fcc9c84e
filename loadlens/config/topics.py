"""MQTT topic filters, extended with `{id}` for the level that identifies a site."""

import re
from collections.abc import Iterable

ID_PLACEHOLDER = "{id}"
STATE_TOPIC_PREFIX = "loadlens/state/"
_OUTPUT_TOPIC_PATTERN = re.compile(
    rf"{STATE_TOPIC_PREFIX}.*|.*/device/loadlens[0-9a-f]+_[^/]+/config"
)


def is_output_topic(topic: str) -> bool:
    """Return whether `topic` is one of loadlens's own Home Assistant output topics."""
    return _OUTPUT_TOPIC_PATTERN.fullmatch(topic) is not None


def build_topic_filter(topic: str) -> str:
    """Return `topic` as a standard MQTT filter, with `+` in place of `{id}`."""
    return "/".join("+" if ID_PLACEHOLDER in level else level for level in topic.split("/"))


def fill_id_placeholder(topic: str, id_template: str, site_id: str) -> str:
    """Return `topic` for the site `site_id` of the entry whose `id` is `id_template`."""
    prefix, *parts = id_template.split(ID_PLACEHOLDER)
    if not parts:
        return topic
    level_length = (len(site_id) - len(prefix) - len("".join(parts))) // len(parts)
    return topic.replace(ID_PLACEHOLDER, site_id[len(prefix) :][:level_length])


def is_literal_topic(topic: str) -> bool:
    """Return whether `topic` contains neither a wildcard nor `{id}`."""
    return not any(wildcard in topic for wildcard in ("+", "#", ID_PLACEHOLDER))


def compile_topic_pattern(topic: str) -> re.Pattern[str]:
    """Compile the filter `topic` to a regular expression that captures `{id}` as group `id`."""
    pattern = re.escape(topic).replace(r"\+", "[^/]*").replace(r"/\#", "(?:/.*)?")
    placeholder = re.escape(ID_PLACEHOLDER)
    pattern = pattern.replace(r"\#", ".*").replace(placeholder, "(?P<id>[^/]*)", 1)
    return re.compile(pattern.replace(placeholder, "(?P=id)"), re.DOTALL)


def compute_subscription_filters(topics: Iterable[str]) -> list[str]:
    """Return the sorted MQTT filters for `topics`, omitting any that another filter covers.

    A broker may deliver a message once per matching subscription.
    """
    filters = sorted(set(map(build_topic_filter, topics)))
    wildcard_patterns = {
        topic_filter: compile_topic_pattern(topic_filter)
        for topic_filter in filters
        if not is_literal_topic(topic_filter)
    }

    def is_covered(topic_filter: str) -> bool:
        return any(
            other_filter != topic_filter
            and pattern.fullmatch(topic_filter)
            and ("#" in other_filter or "#" not in topic_filter)
            for other_filter, pattern in wildcard_patterns.items()
        )

    return [topic_filter for topic_filter in filters if not is_covered(topic_filter)]


def compile_id_pattern(template: str) -> re.Pattern[str]:
    """Compile a pattern that matches the site ids of an entry whose `id` is `template`."""
    return re.compile(".+".join(map(re.escape, template.split(ID_PLACEHOLDER))))
