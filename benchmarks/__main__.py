"""`python -m benchmarks [TOPIC...]` runs the named topics, or all, and prints Markdown."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import click

BENCHMARK_DIRECTORY = Path(__file__).parent
TOPICS = sorted({path.stem for path in BENCHMARK_DIRECTORY.glob("[!_]*.py")} - {"support"})


@click.command()
@click.argument("topics", nargs=-1, type=click.Choice(TOPICS))
def main(topics: tuple[str, ...]) -> None:
    """Run benchmarks one at a time, each in a process of its own."""
    machine = f"{platform.system()} {platform.machine()}, {os.process_cpu_count()} cores"
    click.echo(f"{machine}, Python {platform.python_version()}")
    failed = []
    for topic in topics or TOPICS:
        click.echo(f"\n## {topic}\n")
        command = [sys.executable, "-m", f"benchmarks.{topic}"]
        if subprocess.run(command, cwd=BENCHMARK_DIRECTORY.parent).returncode:
            failed.append(topic)
    if failed:
        raise click.ClickException(f"failed: {', '.join(failed)}")


main()
