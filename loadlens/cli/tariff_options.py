"""The options that define a tariff for commands that read files."""

import tomllib
from collections.abc import Callable
from functools import wraps
from math import isfinite
from pathlib import Path
from typing import Any

import click
lazy from pydantic import ValidationError

from loadlens.cli.model_options import INPUT_PATH
lazy from loadlens.config.settings import format_validation_error
lazy from loadlens.config.tariffs import TariffSettings
lazy from loadlens.models.tariffs import Pricing

MAX_CURRENCY_LENGTH = 8


def _validate_amount(_: click.Context, __: click.Parameter, amount: float | None) -> float | None:
    if amount is not None and not isfinite(amount):
        raise click.BadParameter("give a number, such as 0.32")
    return amount


def _create_amount_option(flag: str, help_text: str) -> Callable[[Any], Any]:
    return click.option(flag, type=float, callback=_validate_amount, help=help_text)


TARIFF_OPTIONS = {
    "price": _create_amount_option("--price", "The import price per kWh."),
    "export_price": _create_amount_option("--export-price", "The export price per kWh."),
    "prices": click.option(
        "--prices", type=INPUT_PATH, help="A file of dynamic prices, which are added to --price."
    ),
    "standing_charge": _create_amount_option("--standing-charge", "The fixed charge per month."),
    "demand_price": _create_amount_option(
        "--demand-price", "The monthly price per kW of the highest quarter hour."
    ),
    "tariff": click.option(
        "--tariff", type=INPUT_PATH, help="A TOML file with [[tariff]] tables, such as the config."
    ),
    "currency": click.option("--currency", default="", help="Shown with costs, as in EUR or £."),
}


def add_tariff_options(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate `command` with TARIFF_OPTIONS, which it receives as `pricing: Pricing`."""

    @wraps(command)
    def call_with_pricing(*args: Any, **kwargs: Any) -> None:
        pricing = _build_pricing({name: kwargs.pop(name) for name in TARIFF_OPTIONS})
        command(*args, pricing=pricing, **kwargs)

    decorated: Callable[..., None] = call_with_pricing
    for add_option in reversed(TARIFF_OPTIONS.values()):
        decorated = add_option(decorated)
    return decorated


def _build_pricing(options: dict[str, Any]) -> Pricing:
    path, currency = options.pop("tariff"), options.pop("currency")
    if len(currency) > MAX_CURRENCY_LENGTH:
        raise click.UsageError(
            f"--currency has at most {MAX_CURRENCY_LENGTH} characters, as in EUR"
        )
    flags = [f"--{name.replace('_', '-')}" for name, value in options.items() if value is not None]
    if path and flags:
        raise click.UsageError(f"give either --tariff or {flags[0]}")
    if flags and not {"--price", "--prices"}.intersection(flags):
        raise click.UsageError(f"{flags[0]} needs --price")
    if (options["demand_price"] or 0) < 0:
        raise click.UsageError("--demand-price must not be negative")
    settings = _read_tariff_file(path) if path else TariffSettings()
    if flags:
        demand_price = options["demand_price"]
        tariff = {
            "price": options["price"] or 0,
            "export_price": options["export_price"] or 0,
            "dynamic": options["prices"] and {"file": options["prices"]},
            "standing_charge_per_month": options["standing_charge"] or 0,
            "demand_charges": [{"price_per_kw": demand_price}] if demand_price else [],
        }
        settings = TariffSettings.model_validate({"tariff": [tariff]})
    return Pricing(
        currency=currency or settings.currency,
        tariffs=settings.tariff,
        alternatives=settings.alternative_tariff,
    )


def _read_tariff_file(path: Path) -> TariffSettings:
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        settings = TariffSettings.model_validate(
            {key: tables[key] for key in TariffSettings.model_fields if key in tables},
            context={"config_directory": path.absolute().parent},
        )
    except ValidationError as error:
        raise click.UsageError(f"{path}: {format_validation_error(error.errors()[0])}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise click.UsageError(f"{path} cannot be read as TOML: {error}") from None
    if not settings.tariff:
        raise click.UsageError(f"{path} has no [[tariff]] table at its top level; add one")
    return settings
