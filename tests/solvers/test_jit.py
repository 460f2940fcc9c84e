import os
import subprocess
import sys

import numpy as np
import pytest

from loadlens.solvers.jit import borrow_array, kernel

# The kernel in outer.py depends on a subroutine in inner.py, which depends on constants.py.
MODULES = {
    "__init__": "",
    "constants": "OFFSET = 1",
    "unrelated": "VALUE = 1",
    "inner": """
from loadlens.solvers.jit import subroutine
from . import constants
@subroutine
def shift(x): return x + constants.OFFSET
""",
    "outer": """
from loadlens.solvers.jit import kernel
from package.inner import shift
@kernel
def compute(x): return 2 * shift(x)
""",
}

# Prints the result, then the number of compilations in this process and of subprocesses started.
PROGRAM = """
import sys
from contextlib import nullcontext
from numba.core import event
from loadlens.solvers.jit import compile_in_subprocess
from package.outer import compute
processes = []
sys.addaudithook(lambda name, arguments: name == "subprocess.Popen" and processes.append(arguments))
{setup}
with event.install_recorder("numba:compile") as recorder, {context}():
    print({call})
print(bool(recorder.buffer), len(processes))
"""


class Installation:
    """A package with one kernel, whose directory is read-only unless `writable` is set."""

    def __init__(self, directory, writable=False, cache_directory=None):
        self.package_directory = directory / "package"
        self.package_directory.mkdir()
        for name, source in MODULES.items():
            self.write_module(name, source)
        blocker = self.package_directory / "__pycache__"
        if not writable:
            blocker.touch()  # unlike permissions, a file in place of the directory also stops root
        self.environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(directory), *sys.path]),
            "PYTHONDONTWRITEBYTECODE": "1",
            "NUMBA_CACHE_DIR": str(cache_directory or ""),
            "HOME": os.devnull,
            "XDG_CACHE_HOME": os.devnull,
        }

    def write_module(self, name, source):
        (self.package_directory / f"{name}.py").write_text(source)

    def run_kernel(self, call="compute(1)", context="nullcontext", setup=""):
        """Return the result, whether the process compiled anything, and its subprocess count."""
        command = [sys.executable, "-c", PROGRAM.format(call=call, context=context, setup=setup)]
        output = subprocess.check_output(command, env=self.environment, text=True)
        result, statistics = output.splitlines()
        compiled, process_count = statistics.split()
        return result, compiled == "True", int(process_count)


@pytest.fixture
def service(tmp_path):
    """A read-only installation with NUMBA_CACHE_DIR, as under the systemd unit."""
    return Installation(tmp_path, cache_directory=tmp_path / "cache")


def test_cache_is_invalidated_only_by_modules_that_the_kernel_imports(tmp_path):
    installation = Installation(tmp_path, writable=True)
    assert installation.run_kernel() == ("4", True, 0)
    installation.write_module("unrelated", "VALUE = 2")
    assert installation.run_kernel() == ("4", False, 0)
    installation.write_module("inner", MODULES["inner"].replace("x +", "x -"))
    assert installation.run_kernel() == ("0", True, 0)


def test_upgraded_constant_is_recompiled_in_a_subprocess_once(service):
    assert service.run_kernel(context="compile_in_subprocess") == ("4", False, 1)
    service.write_module("constants", "OFFSET = 2")
    assert service.run_kernel(context="compile_in_subprocess") == ("6", False, 1)
    assert service.run_kernel(context="compile_in_subprocess") == ("6", False, 0)


def test_one_subprocess_compiles_every_signature(service):
    call = "compute(1), compute(x=0.5), compute(numpy.ones(1)), compute(numpy.ones(4)[::2])"
    actual = service.run_kernel(call, "compile_in_subprocess", "import numpy")
    assert actual == ("4 3.0 [4.] [4. 4.]", False, 1)


@pytest.mark.parametrize("executable", ["/nonexistent/python", "false"])
def test_kernel_is_compiled_in_process_if_the_subprocess_fails(service, executable):
    setup = f"sys.executable = {executable!r}"
    assert service.run_kernel(context="compile_in_subprocess", setup=setup) == ("4", True, 1)


def test_kernel_runs_without_a_writable_cache_directory(tmp_path):
    assert Installation(tmp_path).run_kernel(context="compile_in_subprocess") == ("4", True, 0)


@kernel
def increment_borrowed(array):
    borrow_array(array)[1, 0] += 1


def test_borrowed_array_shares_memory_and_leaks_no_reference():
    array = np.zeros((2, 3), np.int16)
    increment_borrowed(array)
    reference_count = sys.getrefcount(array)
    increment_borrowed(array)
    assert sys.getrefcount(array) == reference_count
    assert array.tolist() == [[0, 0, 0], [2, 0, 0]]
    with pytest.raises(AssertionError):
        increment_borrowed(array.T)
