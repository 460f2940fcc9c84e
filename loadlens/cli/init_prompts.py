"""The live meter table and the interactive prompts of `loadlens init`."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import tzinfo

import click
from pydantic import TypeAdapter, ValidationError
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from loadlens.config.endpoints import MqttConfig
from loadlens.config.settings import format_validation_error
from loadlens.config.sites import Name
from loadlens.errors import InputError
from loadlens.setup.channel_assignment import (
    is_fleet,
    merge_fleet,
    propose_unique_channel,
    rank_mains_candidates,
)
from loadlens.setup.meter_detection import DetectedMeter, detect_meters
from loadlens.setup.meter_snapshot import MessagesByTopic, format_message
from loadlens.setup.toml_editing import parse_toml_value
from loadlens.setup.topic_sampler import BrokerError, iterate_countdown, open_topic_sampler

MAX_ROWS = 40
MAX_EXAMPLE_TOPICS = 5
RESERVED_CHANNELS = {"mains", "temperature", "other", "site", "time"}


def scan_broker(
    mqtt: MqttConfig, topic_filter: str, listen_s: float, zone: tzinfo
) -> list[DetectedMeter]:
    """Sample `topic_filter` for `listen_s` seconds, and display meters as they are detected.

    Returns the meters, most probable mains first. Raises InputError if there is none.
    """
    console = Console(stderr=True)
    console.print(Text(f"Listening to {mqtt.url} for {listen_s:g} s. Ctrl-C ends it early."))
    with open_topic_sampler(mqtt, [topic_filter]) as sampler:
        if sampler.rejected_filters:
            raise BrokerError(f"the broker rejects {topic_filter}; give a narrower --topic")
        with Live(console=console, transient=True) as live, suppress(KeyboardInterrupt):
            for remaining_s in iterate_countdown(listen_s, 1):
                if console.is_terminal:
                    meters, _ = detect_meters(sampler.buffer.get_messages_by_topic(), zone)
                    live.update(build_meter_table(merge_fleet(meters), f"{remaining_s:.0f} s left"))
    messages_by_topic = sampler.buffer.get_messages_by_topic()
    meters, unsupported_sensors = detect_meters(messages_by_topic, zone)
    for name in unsupported_sensors[:MAX_ROWS]:
        console.print(Text(f"Skipped {name}: its template is more than a path and a scale."))
    if not meters:
        raise InputError(_format_no_meter_error(messages_by_topic, listen_s))
    meters = rank_mains_candidates(merge_fleet(meters))
    Console(width=None if sys.stdout.isatty() else 200).print(build_meter_table(meters))
    return meters


def build_meter_table(meters: list[DetectedMeter], caption: str | None = None) -> Table:
    """Return a numbered table of the first MAX_ROWS `meters`."""
    if len(meters) > MAX_ROWS:
        caption = f"and {len(meters) - MAX_ROWS} more. {caption or ''}"
    table = Table("", "Device", box=None, caption=caption)
    table.add_column("Meter", overflow="fold")
    table.add_column("Reading")
    for number, meter in enumerate(meters[:MAX_ROWS], start=1):
        table.add_row(*map(Text, (str(number), meter.title, meter.name, meter.format_reading())))
    return table


def select_meters(
    meters: list[DetectedMeter], mains_topic: str | None, settings: Sequence[str], interactive: bool
) -> tuple[dict[str, DetectedMeter], list[DetectedMeter]]:
    """Assign `meters` to channels. Returns the selected meters by channel, and the unused ones.

    `mains_topic` selects the mains meter, and `settings` are KEY=VALUE overrides of its keys.
    Unless `interactive`, the proposed channels are accepted without prompting.
    """
    mains = _select_mains(meters, mains_topic, interactive)
    selected = {"mains": _prompt_missing_keys(_apply_settings(mains, settings), interactive)}
    others = [meter for meter in meters if meter is not mains]
    if is_fleet(mains):
        return selected, []
    others = [meter for meter in others if not is_fleet(meter)]
    unused = []
    if interactive and others:
        click.echo(
            "Name the others: solar, battery, an appliance such as dishwasher, or - to skip."
        )
    for index, meter in enumerate(others):
        channel = propose_unique_channel(meter, others)
        if channel in selected:
            channel = None
        if interactive and index < MAX_ROWS:
            channel = _prompt_channel(meter, channel, set(selected))
        if channel and (interactive or not meter.missing_keys):
            selected[channel] = _prompt_missing_keys(meter, interactive)
        else:
            unused.append(meter)
    return selected, unused


def _select_mains(
    meters: list[DetectedMeter], topic: str | None, interactive: bool
) -> DetectedMeter:
    if topic is not None:
        for meter in meters:
            if topic in (meter.name, meter.keys["topic"], *meter.topics):
                return meter
        raise InputError(f"--mains: no meter was found on {topic}; give one from the list above")
    if interactive and len(meters) > 1:
        numbers = click.IntRange(1, min(len(meters), MAX_ROWS))
        return meters[int(click.prompt("Which one measures the whole home?", 1, type=numbers)) - 1]
    return meters[0]


def _prompt_channel(
    meter: DetectedMeter, proposed: str | None, used_channels: set[str]
) -> str | None:
    def validate_channel(text: str) -> str:
        with suppress(ValidationError):
            name: str = TypeAdapter(Name).validate_python(text.strip())
            if name not in used_channels | RESERVED_CHANNELS:
                return name
        raise click.BadParameter("that name is in use or not allowed; choose another")

    channel: str = click.prompt(meter.name, proposed or "-", value_proc=validate_channel)
    return None if channel == "-" else channel


def _apply_settings(meter: DetectedMeter, settings: Sequence[str]) -> DetectedMeter:
    pairs = (setting.partition("=") for setting in settings)
    keys = {key.strip(): parse_toml_value(value) for key, _, value in pairs}
    try:
        return meter.merge_keys(keys) if keys else meter
    except ValidationError as error:
        raise InputError(f"--set: {format_validation_errors(error)}") from None


def _prompt_missing_keys(meter: DetectedMeter, interactive: bool) -> DetectedMeter:
    """Return `meter` with its missing keys. Raises InputError if prompting is not possible."""
    if meter.missing_keys and not interactive:
        required = "; ".join(
            f"`{key}` ({description})" for key, description in meter.missing_keys.items()
        )
        raise InputError(f"{meter.name} needs {required}. Give each as --set KEY=VALUE")
    while meter.missing_keys:
        responses = {
            key: click.prompt(f"{key} ({description})")
            for key, description in meter.missing_keys.items()
        }
        try:
            meter = meter.merge_keys(
                {key: parse_toml_value(text) for key, text in responses.items()}
            )
        except ValidationError as error:
            click.echo(format_validation_errors(error))
    return meter


def format_validation_errors(error: ValidationError) -> str:
    """Format all errors in `error` on one line."""
    return "; ".join(map(format_validation_error, error.errors()))


def _format_no_meter_error(messages_by_topic: MessagesByTopic, listen_s: float) -> str:
    remedy = (
        "Some meters report only every five minutes: try --listen 310. "
        "Any other meter can be configured manually; see docs/meters.md"
    )
    if not messages_by_topic:
        return f"nothing arrived in {listen_s:g} s; check this user's read access. {remedy}"
    samples = [
        f"  {format_message(messages_by_topic[topic][-1])}"
        for topic in list(messages_by_topic)[-MAX_EXAMPLE_TOPICS:]
    ]
    return "\n".join(
        [f"no meter was recognised on {len(messages_by_topic)} topics, such as", *samples, remedy]
    )
