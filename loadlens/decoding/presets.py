"""Device presets: default meter settings, loaded from presets.toml."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from string import Template
from typing import Any

from loadlens.models.units import KW_PER_UNIT

MeterSettings = dict[str, Any]

SECONDARY_READING_KEYS = ("export", "power")
READING_KEYS = ("value", "unit", "invalid", "skip", "signed", *SECONDARY_READING_KEYS)


@dataclass(frozen=True)
class PresetVariant:
    """One topic and payload layout of a device. presets.toml documents the fields."""

    preset: str
    title: str
    topic_pattern: str
    detection_pattern: str
    example_topic: str
    inputs: tuple[int, ...]
    required_keys: dict[str, str]
    settings_by_input: dict[str, MeterSettings]
    is_grid_meter: bool
    grid_meter_key: str | None
    settings: MeterSettings


@cache
def load_presets() -> dict[str, list[PresetVariant]]:
    """Return the variants of each preset, keyed by its name and by each alias."""
    tables = tomllib.loads(files(__package__).joinpath("presets.toml").read_text("utf-8"))
    presets: dict[str, list[PresetVariant]] = {}
    for name, shared_settings in tables.items():
        aliases = shared_settings.pop("aliases", [])
        variants = [
            _build_variant(name, shared_settings | variant_settings)
            for variant_settings in shared_settings.pop("variants", [{}])
        ]
        presets |= dict.fromkeys([name, *aliases], variants)
    return presets


def iter_variants() -> Iterator[PresetVariant]:
    """Yield each variant of each preset once."""
    for name, variants in load_presets().items():
        if variants[0].preset == name:
            yield from variants


def apply_preset(user_settings: MeterSettings) -> MeterSettings:
    """Return `user_settings` merged over the defaults of its `preset` for its `topic`.

    Raises ValueError if the preset is unknown, the topic does not match, or a required key is
    missing.
    """
    user_settings = dict(user_settings)
    variant, settings = _expand_preset(user_settings)
    del user_settings["topic"]
    for key, description in variant.required_keys.items():
        if key not in user_settings:
            raise ValueError(f"the preset {variant.preset} needs `{key}`: {description}")

    kind = user_settings.get("kind", settings.get("kind", "register"))
    if "kind" not in user_settings and str(user_settings.get("unit")) in KW_PER_UNIT:
        kind = "power"
    if kind != settings.get("kind", kind):
        power = settings.get("power", {}) if kind == "power" else {}
        settings = {key: value for key, value in settings.items() if key not in READING_KEYS}
        settings |= power
    if "value" in user_settings:
        # The preset's `export` and `power` may measure a different circuit than this `value`.
        disabled_keys = (*SECONDARY_READING_KEYS, "negative_if") - user_settings.keys()
        settings = {key: value for key, value in settings.items() if key not in disabled_keys}
    for name in SECONDARY_READING_KEYS:
        overrides = user_settings.get(name)
        if isinstance(overrides, str):
            overrides = {"value": overrides}
        if isinstance(overrides, dict):
            reset_sign: MeterSettings = {"negative_if": {}} if "value" in overrides else {}
            user_settings[name] = settings.get(name, {}) | reset_sign | overrides
    return settings | {"kind": kind} | user_settings


def _build_variant(preset: str, settings: MeterSettings) -> PresetVariant:
    topic_pattern = settings.pop("topic_pattern", ".+")
    return PresetVariant(
        preset=preset,
        title=settings.pop("title"),
        topic_pattern=topic_pattern,
        detection_pattern=settings.pop("detection_pattern", topic_pattern),
        example_topic=settings.pop("example_topic"),
        inputs=tuple(settings.pop("inputs", ())),
        required_keys=settings.pop("required_keys", {}),
        settings_by_input=settings.pop("settings_by_input", {}),
        is_grid_meter=settings.pop("is_grid_meter", False),
        grid_meter_key=settings.pop("grid_meter_key", None),
        settings=settings,
    )


def _expand_preset(user_settings: MeterSettings) -> tuple[PresetVariant, MeterSettings]:
    name, topic = str(user_settings["preset"]).lower().replace("_", "-"), user_settings["topic"]
    if name not in load_presets():
        names = ", ".join(sorted({variant.preset for variant in iter_variants()}))
        raise ValueError(f"there is no preset {user_settings['preset']!r}; choose from {names}")
    if isinstance(topic, list) and topic:
        return _merge_phase_settings(
            [_expand_preset(user_settings | {"topic": phase}) for phase in topic]
        )
    variants = load_presets()[name]
    for variant in variants:
        if isinstance(topic, str) and (match := re.fullmatch(variant.topic_pattern, topic)):
            substitutions = match.groupdict("") | {"topic": topic}
            if variant.inputs:
                substitutions["input"] = str(user_settings.get("input", variant.inputs[0]))
            elif "input" in user_settings:
                raise ValueError(f"the preset {name} takes no `input` with this topic")
            settings = variant.settings | _get_input_settings(variant, substitutions.get("input"))
            return variant, _substitute_placeholders({"topic": "$topic"} | settings, substitutions)
    examples = " or ".join(dict.fromkeys(variant.example_topic for variant in variants))
    raise ValueError(f"the preset {name} does not match the topic {topic!r}; it expects {examples}")


def _get_input_settings(variant: PresetVariant, input_number: str | None) -> MeterSettings:
    if not variant.settings_by_input:
        return {}
    if input_number not in variant.settings_by_input:
        numbers = ", ".join(variant.settings_by_input)
        raise ValueError(f"`input` is {input_number}; the preset {variant.preset} has {numbers}")
    return variant.settings_by_input[input_number]


def _merge_phase_settings(
    phases: list[tuple[PresetVariant, MeterSettings]],
) -> tuple[PresetVariant, MeterSettings]:
    variant, settings = phases[0]
    if any(other is not variant for other, _ in phases):
        raise ValueError("the topics of a meter's phases must all match the same preset variant")
    settings["topic"] = [phase_settings["topic"] for _, phase_settings in phases]
    for name in SECONDARY_READING_KEYS:
        if "topic" in settings.get(name, {}):
            settings[name]["topic"] = [
                phase_settings[name]["topic"] for _, phase_settings in phases
            ]
    return variant, settings


def _substitute_placeholders(value: Any, substitutions: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _substitute_placeholders(item, substitutions) for key, item in value.items()}
    if isinstance(value, list):
        return [_substitute_placeholders(item, substitutions) for item in value]
    return Template(value).substitute(substitutions) if isinstance(value, str) else value
