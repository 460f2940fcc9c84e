"""A real Dask scheduler and its workers, as processes on loopback without dashboards."""

import sys

from loadlens.files.fleet.cluster import MALLOC_SETTINGS
from tests.support.servers import LOOPBACK, ServerProcess, reserve_port

LOOPBACK_OPTIONS = ["--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
# What a nanny sets, with the malloc thresholds that docs/fleet.md recommends.
WORKER_ENVIRONMENT = [
    *MALLOC_SETTINGS.split(),
    "OMP_NUM_THREADS=1",
    "OPENBLAS_NUM_THREADS=1",
]


class Scheduler(ServerProcess):
    def __init__(self, directory):
        port = reserve_port()
        program = [sys.executable, "-m", "dask", "scheduler"]
        super().__init__(directory, [*program, *LOOPBACK_OPTIONS, "--port", str(port)], port)
        self.address = f"tcp://{LOOPBACK}:{port}"
        self.workers = []

    def __exit__(self, *exception):
        for worker in self.workers:
            worker.kill()
        super().__exit__(*exception)

    def add_worker(self, *environment):
        """Start a single-threaded worker without a nanny, and wait until it has registered."""
        port = reserve_port()
        directory = self.directory / f"worker-{port}"
        command = ["env", *WORKER_ENVIRONMENT, *environment]
        command += [sys.executable, "-m", "dask", "worker", self.address]
        command += [*LOOPBACK_OPTIONS, "--worker-port", str(port), "--nthreads", "1", "--no-nanny"]
        worker = Worker(directory, [*command, "--local-directory", str(directory)], port)
        worker.start()
        self.workers.append(worker)
        return worker


class Worker(ServerProcess):
    @property
    def address(self):
        return f"tcp://{LOOPBACK}:{self.port}"

    def _is_listening(self):
        return super()._is_listening() and "Registered to" in self.log_path.read_text()
