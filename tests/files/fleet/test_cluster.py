import platform
import socket
import sys

import dask
import polars as pl
import pytest
from click.testing import CliRunner
from distributed import Client

from loadlens.cli.main import main
from loadlens.errors import InputError
from loadlens.files.fleet import cluster, planning
from loadlens.files.fleet.executor import map_homes
from loadlens.files.options import DEFAULT_OPTIONS
from loadlens.models.appliances.model_file import load_model
from loadlens.pipeline.home_outputs import OutputOptions
from tests.support.cluster import Scheduler
from tests.support.fleets import LAYOUTS, make_building_table, make_home_table, write_dataset
from tests.support.servers import LOOPBACK, reserve_port


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    with Scheduler(tmp_path_factory.mktemp("dask")) as running:
        running.add_worker()
        running.add_worker()
        yield running


@pytest.fixture(scope="module")
def homes():
    """Twelve homes in non-alphabetical order. Two have submeters that add output columns."""
    tables = [make_home_table(f"h{seed * 5 % 12}", seed, 15) for seed in range(12)]
    tables[3] = tables[3].with_columns(sauna=pl.col("mains") / 4)
    tables[7] = tables[7].with_columns(pool=pl.col("mains") / 5)
    return pl.concat(tables, how="diagonal")


@pytest.fixture(scope="module")
def buildings():
    return pl.concat(
        make_building_table(name, seed, 15) for seed, name in enumerate(["n", "7", "a b"])
    )


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    """Shrink the task sizes, so that a small fleet needs several shards, passes and batches."""
    sizes = {"SLICE_ROWS": 1000, "SCAN_TASK_ROWS": 2000, "BATCH_ROWS": 700}
    sizes |= {"MAX_PASS_CELLS": 12_000, "FILE_OPEN_COST_ROWS": 50}
    for name, size in sizes.items():
        monkeypatch.setattr(planning, name, size)


def run_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def assert_cluster_matches_local(scheduler, *arguments, exit_code=0):
    local, clustered = run_cli(*arguments), run_cli(*arguments, "--scheduler", scheduler.address)
    assert (local.exit_code, clustered.exit_code) == (exit_code, exit_code), clustered.exception
    assert clustered.stdout_bytes == local.stdout_bytes
    assert clustered.stderr == local.stderr
    return clustered


@pytest.mark.parametrize("layout", LAYOUTS)
def test_disaggregate_output_equals_local_output(scheduler, homes, layout, tmp_path):
    directory = write_dataset(homes, layout, tmp_path / "fleet")
    split = pl.read_csv(
        assert_cluster_matches_local(scheduler, "disaggregate", directory).stdout_bytes
    )
    assert len(split) == len(homes)
    assert split["sauna"].sum() == pytest.approx(homes["sauna"].sum())


def test_the_summary_equals_the_local_one(scheduler, homes, tmp_path):
    arguments = "disaggregate", write_dataset(homes, next(iter(LAYOUTS)), tmp_path / "fleet")
    run_cli(*arguments, "--summary", tmp_path / "local.csv")
    run_cli(*arguments, "--summary", tmp_path / "cluster.csv", "--scheduler", scheduler.address)
    assert (tmp_path / "cluster.csv").read_bytes() == (tmp_path / "local.csv").read_bytes()
    summary = pl.read_csv(tmp_path / "cluster.csv")
    assert (len(summary), (summary["sauna_yearly_kwh"] > 0).sum()) == (12, 1)


@pytest.mark.parametrize("layout", ["by both", "parts", "shuffled"])
def test_rules_output_equals_local_output(scheduler, buildings, layout, tmp_path):
    directory = write_dataset(buildings, layout, tmp_path / "fleet")
    rules = pl.read_ndjson(
        assert_cluster_matches_local(scheduler, "rules", directory, "--json").stdout_bytes
    )
    assert set(rules["site"]) == {"n", "7", "a b"}


@pytest.mark.parametrize("command", ["disaggregate", "rules"])
def test_non_site_partitions_and_row_index_are_ignored(scheduler, buildings, command, tmp_path):
    table = buildings.select("site", "timestamp", mains=pl.col("electricity") / 100)
    table.with_row_index("__null_dask_index__").with_columns(
        month=pl.col("timestamp").dt.month(), bucket=3
    ).write_parquet(tmp_path / "fleet", partition_by=["bucket", "site", "month"])
    plain = write_dataset(table.sort("site", maintain_order=True), "one file", tmp_path / "plain")
    expected = run_cli(command, plain).stdout
    assert assert_cluster_matches_local(scheduler, command, tmp_path / "fleet").stdout == expected
    assert run_cli(command, *sorted(tmp_path.glob("fleet/*/*/*/*.parquet"))).stdout == expected


def test_files_may_store_their_times_in_different_zones(scheduler, buildings, tmp_path):
    directory = write_dataset(buildings, "parts", tmp_path / "fleet")
    arguments = ("rules", directory, "--timezone", "Europe/Berlin")
    expected = run_cli(*arguments).stdout
    part = pl.read_parquet(directory / "part-1.parquet")
    in_utc = pl.col("timestamp").dt.convert_time_zone("UTC").dt.cast_time_unit("ns")
    part.with_columns(in_utc).write_parquet(directory / "part-1.parquet")
    assert assert_cluster_matches_local(scheduler, *arguments).stdout == expected


@pytest.mark.parametrize("command", ["disaggregate", "rules"])
def test_site_names_are_stripped_and_normalized(scheduler, homes, command, tmp_path):
    table = homes.with_columns(pl.col("site").replace("h5", " Zoe\u0308 "))
    directory = write_dataset(table, "parts", tmp_path / "fleet")
    assert "Zo\u00eb" in assert_cluster_matches_local(scheduler, command, directory).stdout


def test_single_building_output_omits_site(scheduler, buildings, tmp_path):
    directory = write_dataset(buildings.filter(site="n").drop("site"), "by date", tmp_path / "n")
    lines = assert_cluster_matches_local(scheduler, "rules", directory).stdout.splitlines()
    assert any(line.startswith(" 1. ") for line in lines)
    assert "n" not in [line.strip(" :") for line in lines]


def test_file_without_site_column_is_joined_to_every_building(scheduler, buildings, tmp_path):
    directory = write_dataset(buildings.drop("outdoor"), "by site", tmp_path / "fleet")
    buildings.filter(site="n").select("timestamp", "outdoor").write_parquet(tmp_path / "n.parquet")
    result = assert_cluster_matches_local(
        scheduler, "rules", directory, tmp_path / "n.parquet", "--show-levels"
    )
    assert result.stdout.count("\noutdoor ") == 3


def test_home_name_defaults_to_file_name(scheduler, homes, tmp_path):
    paths = [tmp_path / f"{name}.parquet" for name in ("h5", "h0", "h1")]
    for path in paths:
        homes.filter(site=path.stem).select("timestamp", "mains").write_parquet(path)
    split = pl.read_csv(
        assert_cluster_matches_local(scheduler, "disaggregate", *paths).stdout_bytes
    )
    assert split["home"].unique(maintain_order=True).to_list() == ["h5", "h0", "h1"]


def test_column_option_matches_a_label_in_any_shard(scheduler, homes, tmp_path):
    long = homes.unpivot(index=["site", "timestamp"], variable_name="channel").drop_nulls()
    directory = write_dataset(long.sort("site"), "parts", tmp_path / "fleet")
    arguments = ("disaggregate", directory, "--unit", "kWh", "--column", "swimming=pool")
    assert (
        "swimming" in assert_cluster_matches_local(scheduler, *arguments).stdout.partition("\n")[0]
    )
    misspelt = assert_cluster_matches_local(scheduler, *arguments, "--ignore", "poll", exit_code=2)
    assert "there is no column 'poll'" in misspelt.stderr


def test_worker_warning_is_logged_once(scheduler, homes, tmp_path, caplog):
    directory = write_dataset(
        homes.with_columns(total=pl.col("mains")), "parts", tmp_path / "fleet"
    )
    assert run_cli("disaggregate", directory, "--scheduler", scheduler.address).exit_code == 0
    warnings = [record.message for record in caplog.records if record.name == "loadlens.files"]
    assert warnings == [f"{directory}: 'total' not used (see --column)."]


@pytest.mark.parametrize(("column", "cell"), [("mains", 1e20), ("timestamp", None), ("site", "")])
def test_invalid_cell_error_names_the_row(scheduler, homes, column, cell, tmp_path):
    invalid = homes.clone()
    invalid[4000, column] = cell
    directory, out = write_dataset(invalid, "parts", tmp_path / "fleet"), tmp_path / "out.csv"
    result = assert_cluster_matches_local(
        scheduler, "disaggregate", directory, "--out", out, exit_code=2
    )
    assert f"{directory}, row 4001: " in result.stderr
    assert not out.exists()


def test_corrupt_file_error_names_the_file(scheduler, homes, tmp_path):
    directory = write_dataset(homes, "parts", tmp_path / "fleet")
    (directory / "part-5.parquet").write_bytes(b"cut short")
    result = assert_cluster_matches_local(scheduler, "disaggregate", directory, exit_code=2)
    assert "part-5.parquet: this is not a readable Parquet file" in result.stderr


def test_path_missing_on_workers_is_rejected(scheduler, tmp_path):
    with pytest.raises(InputError, match=r"elsewhere\.parquet: the worker .* has no such path"):
        list(map_homes(repr, [tmp_path / "elsewhere.parquet"], DEFAULT_OPTIONS, scheduler.address))


def test_results_survive_a_killed_worker(scheduler, homes, tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "BATCH_ROWS", 100)
    monkeypatch.setattr(cluster, "MAX_PENDING_TASKS_PER_THREAD", 2)
    paths = [write_dataset(homes, "by date", tmp_path / "fleet")]
    split = OutputOptions(load_model()).format_home
    workers = {worker.address: worker for worker in scheduler.workers}
    results = map_homes(split, paths, DEFAULT_OPTIONS, scheduler.address)
    first = next(results)
    with Client(scheduler.address, set_as_default=False) as client:
        key_counts = {address: len(keys) for address, keys in client.has_what().items()}
    busiest = max(key_counts, key=key_counts.get)
    assert key_counts[busiest] > 1
    workers[busiest].kill()
    local = [
        home.estimates.data.tobytes() for home in map_homes(split, paths, DEFAULT_OPTIONS, None)
    ]
    assert [home.estimates.data.tobytes() for home in (first, *results)] == local


@pytest.mark.parametrize(("timeout_s", "is_direct"), [(30, True), (0, False)])
def test_results_are_fetched_directly_from_reachable_workers(
    scheduler, monkeypatch, timeout_s, is_direct
):
    monkeypatch.setattr(cluster, "WORKER_CONNECT_TIMEOUT_S", timeout_s)
    with cluster.connect_cluster(scheduler.address) as running:
        assert Client.current().direct_to_workers == is_direct
        assert running.get_result(running.submit_value(7)) == 7


def test_polars_thread_pool_matches_worker_threads(scheduler):
    with cluster.connect_cluster(scheduler.address) as running:
        assert running.get_result(running.submit(pl.thread_pool_size)) == 1


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting applies to glibc")
def test_default_nanny_trim_threshold_logs_a_warning(tmp_path, caplog):
    default = dask.config.get("distributed.nanny.pre-spawn-environ")["MALLOC_TRIM_THRESHOLD_"]
    with Scheduler(tmp_path / "dask") as scheduler:
        scheduler.add_worker(f"MALLOC_TRIM_THRESHOLD_={default}")
        with cluster.connect_cluster(scheduler.address):
            assert cluster.MALLOC_SETTINGS in caplog.text


def test_losing_every_worker_or_the_scheduler_ends_the_run(homes, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "POLL_INTERVAL_S", 0.05)
    with Scheduler(tmp_path / "dask") as scheduler:
        worker = scheduler.add_worker()
        with cluster.connect_cluster(scheduler.address) as running:
            worker.kill()
            with pytest.raises(InputError, match="all of its workers are gone"):
                running.get_result(running.submit_value(1))
        monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_S", 1)
        directory = write_dataset(homes, "one file", tmp_path / "fleet")
        result = run_cli("disaggregate", directory, "--scheduler", scheduler.address)
        assert (result.exit_code, "it has no workers" in result.stderr) == (2, True)
        monkeypatch.setattr(cluster, "_check_workers", lambda *_: None)
        with (
            pytest.raises(InputError, match="connection to the scheduler was lost"),
            cluster.connect_cluster(scheduler.address) as running,
        ):
            scheduler.kill()
            running.get_result(running.submit_value(1))


@pytest.mark.parametrize(
    ("address", "remedy"),
    [
        ("tcp://{host}:{port}", "no Dask scheduler answers"),
        ("http://{host}:{port}", "tcp://HOST:8786"),
        ("{host}:port", "tcp://HOST:8786"),
        ("{host}", "tcp://HOST:8786"),
        ("", "tcp://HOST:8786"),
    ],
)
def test_invalid_address_is_rejected(address, remedy, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_S", 0.2)
    result = run_cli(
        "rules", tmp_path, "--scheduler", address.format(host=LOOPBACK, port=reserve_port())
    )
    assert (result.exit_code, remedy in result.stderr) == (2, True)


def test_unresponsive_port_and_worker_address_are_rejected(scheduler, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_S", 0.5)
    with socket.create_server((LOOPBACK, 0)) as unresponsive:
        addresses = [worker.address for worker in scheduler.workers if worker.process]
        for address in (f"{LOOPBACK}:{unresponsive.getsockname()[1]}", addresses[0]):
            result = run_cli("rules", tmp_path, "--scheduler", address)
            assert (result.exit_code, "no Dask scheduler answers" in result.stderr) == (2, True)


def test_missing_dask_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    result = run_cli("rules", tmp_path, "--scheduler", f"{LOOPBACK}:{reserve_port()}")
    assert (result.exit_code, ".[dask]" in result.stderr) == (2, True)


def test_non_parquet_input_is_rejected(tmp_path):
    (tmp_path / "a.csv").touch()
    result = run_cli("rules", tmp_path / "a.csv", "--scheduler", f"{LOOPBACK}:{reserve_port()}")
    assert (result.exit_code, "reads Parquet" in result.stderr) == (2, True)
