"""The `demo` command."""

import signal
import threading
from contextlib import ExitStack
from functools import partial
from pathlib import Path
lazy import logging
lazy from tempfile import TemporaryDirectory

import click
lazy from rich.box import SIMPLE
lazy from rich.console import Console
lazy from rich.table import Table

from loadlens.cli.runtime import limit_blas_threads, show_progress_bars
from loadlens.errors import InputError
lazy from loadlens.config.endpoints import WebConfig
lazy from loadlens.daemon.logs import configure_logging
lazy from loadlens.models.habits.wording import format_percent
lazy from loadlens.simulator.demo import DemoResult, run_demo
lazy from loadlens.simulator.demo_sites import PERIODS_S_BY_SEED, WEEK_COUNT
lazy from loadlens.web.server import run_web_server

MAX_PRINTED_RULES = 5


@click.command()
@click.option("--exit", "exit_after", is_flag=True, help="Stop after the summary.")
@click.option("--port", type=click.IntRange(0, 65535), help="Default: 8321, or else a free port.")
def command(exit_after: bool, port: int | None) -> None:
    """Run the daemon and its web page on simulated homes and an office."""
    limit_blas_threads()
    configure_logging(logging.ERROR)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory(prefix="loadlens-demo-")))
        with show_progress_bars() as progress:
            demo = stack.enter_context(run_demo(directory, progress))
        _print_summary(demo)
        if not exit_after:
            _serve_page(demo, port)


def _serve_page(demo: DemoResult, port: int | None) -> None:
    stopped = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: stopped.set())
    with ExitStack() as stack:
        web = WebConfig() if port is None else WebConfig(port=port)
        daemon = demo.daemon
        serve = partial(run_web_server, demo.config)
        try:
            url = stack.enter_context(serve(web, daemon.health, daemon.config_editor))
        except InputError:
            if port is not None:
                raise
            url = stack.enter_context(serve(WebConfig(port=0), daemon.health, daemon.config_editor))
        click.echo(f"\nThe page is at {url} until you press Ctrl-C. The meters keep sending.")
        click.echo(f"Try `loadlens status --config {demo.config_path}` in another terminal.")
        click.echo("Next: `loadlens init` finds your own meters and writes a config.")
        while not stopped.is_set():
            demo.send_live_readings()


def _print_summary(demo: DemoResult) -> None:
    console = Console(highlight=False, markup=False)
    console.print(
        f"\nSimulated homes: kWh in {WEEK_COUNT} weeks from mains alone, not real-world accuracy",
        style="bold",
    )
    console.print(_build_appliance_table(demo))
    console.print("Simulated office: its strongest habits\n", style="bold")
    for rank, rule in enumerate(demo.read_current_associations()[:MAX_PRINTED_RULES], start=1):
        count, condition_count = int(rule["count"]), int(rule["of"])
        confidence = (
            f"{format_percent(count, condition_count)} of {condition_count:,} quarter hours"
        )
        click.echo(f"{rank}. {rule['condition']}, {rule['consequence']}: {confidence}")


def _build_appliance_table(demo: DemoResult) -> Table:
    table = Table(box=SIMPLE, show_footer=True)
    table.add_column("appliance", "total")
    columns = []
    for home, period_s in zip(demo.sites.homes, PERIODS_S_BY_SEED.values(), strict=True):
        for title, style, kwh in (
            (f"{home.home}\nestimate", "cyan", demo.read_estimated_kwh(home)),
            (f"{period_s // 60} min\ntruth", "", demo.compute_true_kwh(home)),
        ):
            table.add_column(title, f"{sum(kwh.values()):.1f}", justify="right", style=style)
            columns.append(kwh)
    for name in sorted(columns[0], key=lambda name: (name == "other", name)):
        table.add_row(name.replace("_", " "), *(f"{kwh[name]:.1f}" for kwh in columns))
    return table
