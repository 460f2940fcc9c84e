"""The top-level config keys that define prices. docs/tariffs.md documents them."""

from typing import Annotated

from pydantic import AfterValidator, Field

from loadlens.config.endpoints import ConfigTable
from loadlens.models.tariffs import Tariff


def _validate_alternative(tariff: Tariff) -> Tariff:
    if not tariff.name:
        raise ValueError("name: an alternative tariff requires this key")
    if "start" in tariff.model_fields_set:
        raise ValueError("start: an alternative tariff applies to the whole history; remove it")
    return tariff


AlternativeTariff = Annotated[Tariff, AfterValidator(_validate_alternative)]


class TariffSettings(ConfigTable):
    """The currency, and the tariffs of the sites that define none."""

    currency: Annotated[str, Field(max_length=8)] = ""
    tariff: tuple[Tariff, ...] = ()
    alternative_tariff: tuple[AlternativeTariff, ...] = ()
