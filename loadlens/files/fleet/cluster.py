"""A Dask client wrapper that reports cluster failures as InputError."""

import asyncio
import logging
import os
import platform
import random
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

lazy from distributed import Client, Future, KilledWorker, Security, rpc, wait

from loadlens.errors import InputError
from loadlens.files.diagnostics import logger

ADDRESS_PATTERN = re.compile(r"((tcp|tls|wss?)://)?[^/\s]+:\d{1,5}")
CONNECT_TIMEOUT_S = 3  # for the scheduler, and again for its first worker
WORKER_CONNECT_TIMEOUT_S = 0.5
POLL_INTERVAL_S = 5
MAX_POLLS_WITHOUT_WORKERS = 6  # long enough for a nanny to restart its worker
FETCH_TIMEOUT_S = 600
MAX_PENDING_TASKS_PER_THREAD = 6
# With the nanny's default threshold, glibc releases every freed array, which causes page faults.
NANNY_TRIM_THRESHOLD = "65536"
MALLOC_SETTINGS = "MALLOC_TRIM_THRESHOLD_=67108864 MALLOC_MMAP_THRESHOLD_=33554432"


class Cluster:
    """Submits tasks to the scheduler at `address` and fetches their results."""

    def __init__(self, client: Client, address: str) -> None:
        self._client, self._address = client, address
        self._threads_by_worker: dict[str, int] = client.nthreads()

    def submit[Result](
        self, task: Callable[..., Result], *inputs: Future[Any], preferred_worker: str | None = None
    ) -> Future[Result]:
        """Submit `task(*inputs)`. Bind other arguments with `partial`, or Dask traverses them.

        A task with a `preferred_worker` has priority there, because other tasks wait for data that
        only this worker holds.
        """
        placement = (
            {"workers": preferred_worker, "allow_other_workers": True, "priority": 1}
            if preferred_worker
            else {}
        )
        return self._client.submit(task, *inputs, pure=False, **placement)

    def sample_workers(self, count: int) -> list[str]:
        """Return the addresses of up to `count` randomly chosen workers."""
        workers = list(self._threads_by_worker)
        return random.sample(workers, min(count, len(workers)))

    def check_paths_exist(self, paths: Sequence[Path]) -> None:
        """Raise InputError unless all `paths` exist on every worker."""
        missing_by_worker = self._client.run(partial(_find_missing_paths, paths), on_error="ignore")
        for worker, missing in missing_by_worker.items():
            if missing:
                remedy = "Make the data available to every worker under the same path"
                raise InputError(f"{missing[0]}: the worker {worker} has no such path. {remedy}.")

    def submit_value[Result](self, value: Result) -> Future[Result]:
        """Return a future of `value`. Unlike scattered data, it survives the loss of a worker."""
        return self.submit(partial(_return_value, value))

    def iter_results[Result](self, futures: Iterable[Future[Result]]) -> Iterator[Result]:
        """Yield the results in order, consuming lazy `futures` only a bounded number ahead."""
        pending: deque[Future[Result]] = deque()
        for future in futures:
            pending.append(future)
            while len(pending) > MAX_PENDING_TASKS_PER_THREAD * self._count_threads():
                yield self.get_result(pending.popleft())
                self._threads_by_worker = self._client.nthreads()
        while pending:
            yield self.get_result(pending.popleft())

    def get_result[Result](self, future: Future[Result]) -> Result:
        """Wait for the result of `future`. Raise InputError if no worker remains."""
        polls_without_workers = 0
        while polls_without_workers < MAX_POLLS_WITHOUT_WORKERS:
            try:
                wait(future, timeout=POLL_INTERVAL_S)
                return future.result(FETCH_TIMEOUT_S)
            except TimeoutError:
                polls_without_workers = 0 if self._client.nthreads() else polls_without_workers + 1
        raise _make_scheduler_error(
            self._address, "all of its workers are gone. Start some, and run again"
        )

    def _count_threads(self) -> int:
        return max(sum(self._threads_by_worker.values()), 1)


@contextmanager
def connect_cluster(address: str) -> Iterator[Cluster]:
    """Connect to the scheduler at `address`, and validate and configure its workers."""
    if find_spec("distributed") is None:
        raise InputError("--scheduler needs Dask: pip install '.[dask]' in the checkout")
    if not ADDRESS_PATTERN.fullmatch(address):
        raise _make_scheduler_error(address, "write it as tcp://HOST:8786")
    for name in ("distributed", "distributed.client"):  # they log errors that they also raise
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        if _fetch_server_types([address], CONNECT_TIMEOUT_S) != ["Scheduler"]:
            raise ConnectionError("the address is that of a worker")
        client = Client(address, timeout=CONNECT_TIMEOUT_S)
    except Exception as error:  # a response from another service can raise any exception
        cause = f" ({error})" if address.startswith(("tls", "wss")) and str(error) else ""
        remedy = "Start one with `dask scheduler`, or correct the address"
        raise _make_scheduler_error(
            address, f"no Dask scheduler answers there{cause}. {remedy}"
        ) from None
    with client:
        try:
            _check_workers(client, address)
            _configure_workers(client)
            client.direct_to_workers = _can_reach_workers(client)
            yield Cluster(client, address)
        except KilledWorker:
            problem = "workers keep dying at the same task. See their logs, or add memory"
            raise _make_scheduler_error(address, problem) from None
        except (CancelledError, OSError, RuntimeError) as error:
            # Dask's communication errors have no errno, unlike I/O errors on a worker.
            is_comm_error = isinstance(error, OSError) and error.errno is None
            if is_comm_error or isinstance(error, CancelledError) or client.status != "running":
                problem = "the connection to the scheduler was lost. Restart it, and run again"
                raise _make_scheduler_error(address, problem) from None
            raise


def _fetch_server_types(addresses: Iterable[str], timeout_s: float) -> list[str]:
    """Return each server's Dask type. Unlike `Client`, this times out on an unresponsive port."""

    async def fetch_type(address: str) -> str:
        async with rpc(address, connection_args=Security().get_connection_args("client")) as peer:
            return str((await peer.identity())["type"])

    async def fetch_all_types() -> list[str]:
        return await asyncio.wait_for(asyncio.gather(*map(fetch_type, addresses)), timeout_s)

    return asyncio.run(fetch_all_types())


def _can_reach_workers(client: Client) -> bool:
    """Return whether results can bypass the scheduler, which a firewall may prevent."""
    try:
        _fetch_server_types(client.nthreads(), WORKER_CONNECT_TIMEOUT_S)
    except OSError:
        return False
    return True


def _check_workers(client: Client, address: str) -> None:
    try:
        client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_S)
    except TimeoutError:
        problem = f"it has no workers. Start some with `dask worker {address}`"
        raise _make_scheduler_error(address, problem) from None
    client_version = version("loadlens")
    try:
        versions = {client.run_on_scheduler(version, "loadlens")}
        versions.update(client.run(version, "loadlens", on_error="return").values())
    except PackageNotFoundError as error:
        versions = {error}
    # A worker that has just died answers with an OSError.
    if any(other != client_version and not isinstance(other, OSError) for other in versions):
        raise _make_scheduler_error(
            address, f"install loadlens {client_version} on the scheduler and on every worker"
        )


def _configure_workers(client: Client) -> None:
    """Size each worker's polars thread pool, and warn about slow malloc settings."""
    threads_by_worker = client.nthreads()
    for thread_count in set(threads_by_worker.values()):
        workers = [worker for worker, count in threads_by_worker.items() if count == thread_count]
        client.run(_limit_polars_threads, thread_count, workers=workers, on_error="ignore")
    if any(client.run(_has_slow_malloc, on_error="ignore").values()):
        logger.warning("The workers run faster if started with %s.", MALLOC_SETTINGS)


def _limit_polars_threads(thread_count: int) -> None:
    """Must run before a task imports polars, which defaults to one thread per core."""
    os.environ.setdefault("POLARS_MAX_THREADS", str(thread_count))


def _has_slow_malloc() -> bool:
    is_glibc = platform.libc_ver()[0] == "glibc"
    return is_glibc and os.environ.get("MALLOC_TRIM_THRESHOLD_") == NANNY_TRIM_THRESHOLD


def _make_scheduler_error(address: str, message: str) -> InputError:
    return InputError(f"--scheduler {address}: {message}.")


def _find_missing_paths(paths: Sequence[Path]) -> list[Path]:
    return [path for path in paths if not path.exists()]


def _return_value[Result](value: Result) -> Result:
    return value
