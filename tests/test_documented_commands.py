"""Every command and option in the docs, the deployment files and messages exists in the CLI."""

import re
from pathlib import Path

import click
import pytest

from loadlens.cli.main import COMMAND_MODULES, main

REPOSITORY = Path(__file__).parents[1]
MARKDOWN_PATHS = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
OTHER_PATHS = [
    path
    for pattern in ("deploy/**/*", "loadlens/**/*.py", "loadlens/**/*.html", "Makefile")
    for path in sorted(REPOSITORY.glob(pattern))
    if path.is_file()
]
COMMAND_NAMES = "|".join(COMMAND_MODULES)
# `loadlens` at the start of a line or code span, after sudo, as a module, or as a path in bin/.
PROGRAM = r"(?:^[ \t]*(?:\$ )?|`|sudo |-m |/bin/|<code>)loadlens"
SHELL_OPERATOR = r"\s(?:\||&&|>|#)|;"
INFLUXDB_OPTIONS = {"--query-file-limit"}  # named in the docs without their program
OPTION = r"(?<![\w-])--[a-z][a-z-]*"


def list_options(command):
    parameters = command.get_params(click.Context(command))
    names = {name for option in parameters for name in (*option.opts, *option.secondary_opts)}
    return names.union(*map(list_options, getattr(command, "commands", {}).values()))


def extract_code(markdown):
    """Return the code blocks and code spans of `markdown`, with a span's line breaks removed."""
    blocks = re.findall(r"(?s)```.*?```|(?m:^ {4}[^\n]*)", markdown)
    spans = re.findall(r"`([^`]+)`", re.sub(r"(?s)```.*?```", "", markdown))
    return "\n".join([*blocks, *(f"`{' '.join(span.split())}`" for span in spans)])


def find_errors(text):
    """Return the unknown commands and options in the invocations of loadlens in `text`."""
    errors = []
    pattern = rf"(?:{PROGRAM} ([a-z][\w-]*)|`({COMMAND_NAMES})(?= --))([^`\n]*)"
    for name, short_name, arguments in re.findall(pattern, text.replace("\\\n", ""), re.MULTILINE):
        command = main.get_command(click.Context(main), name or short_name)
        if command is None:
            errors.append(name)
            continue
        options = re.findall(OPTION, re.split(SHELL_OPERATOR, arguments)[0])
        errors += [
            f"{name or short_name} {option}"
            for option in options
            if option not in list_options(command)
        ]
    return errors


def test_unknown_commands_and_options_are_found():
    markdown = (
        "loadlens reads meters. Use `loadlens\nstart`, or `check --home 3`:\n\n"
        "    sudo loadlens init --yes \\\n        --out a.toml | tee --append log\n"
    )
    assert find_errors(extract_code(markdown)) == ["init --out", "start", "check --home"]


@pytest.mark.parametrize("path", MARKDOWN_PATHS, ids=lambda path: path.name)
def test_documented_commands_and_options_exist(path):
    code = extract_code(path.read_text())
    assert find_errors(code) == []
    commands = [main.get_command(click.Context(main), name) for name in COMMAND_MODULES]
    known_options = INFLUXDB_OPTIONS.union(*map(list_options, [main, *commands]))
    option_spans = re.findall(r"^`--.*", code, re.MULTILINE)
    assert set(re.findall(OPTION, " ".join(option_spans))) - known_options == set()


def test_commands_in_deployment_files_and_messages_exist():
    errors = {str(path): find_errors(path.read_text()) for path in OTHER_PATHS}
    assert {path: names for path, names in errors.items() if names} == {}
