"""The type of a path in a config file."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo


def resolve_config_path(path: Path, info: ValidationInfo) -> Path:
    """Return `path`, with `~` expanded, relative to the context's `config_directory`."""
    config_directory: Path = info.context["config_directory"] if info.context else Path.cwd()
    if "\0" in str(path):
        raise ValueError("a path must not contain a null character")
    try:
        return config_directory / path.expanduser()
    except RuntimeError:
        raise ValueError(f"{path.parts[0]} is not a home directory; use an absolute path") from None


ConfigPath = Annotated[Path, AfterValidator(resolve_config_path)]
