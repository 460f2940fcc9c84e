"""Just-in-time compilation with numba: decorators, cache invalidation and a compiler subprocess.

Python code calls a `@kernel`. Compiled code calls a `@subroutine`.
"""

import ast
import hashlib
import inspect
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, wraps
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np

# Releasing the GIL keeps ingestion running while a worker thread is in a kernel.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}

# Inside `compile_in_subprocess`: a function that returns the subprocess, starting it on first use.
_get_compiler: ContextVar[Callable[[], subprocess.Popen[bytes]]] = ContextVar("get_compiler")


def kernel[**Params, Result](function: Callable[Params, Result]) -> Callable[Params, Result]:
    """Compile a module-level `function` on its first call, and cache the machine code on disk.

    The cache entry is invalidated by a change to the function's module, or to any module of the
    same package that it imports, directly or indirectly.
    """
    requested_keys: set[object] = set()

    @wraps(function)
    def call_kernel(*args: Params.args, **kwargs: Params.kwargs) -> Result:
        get_compiler = _get_compiler.get(None)
        if get_compiler and (key := _get_type_key((*args, *kwargs.values()))) not in requested_keys:
            requested_keys.add(key)
            arguments = inspect.signature(function).bind(*args, **kwargs).args
            with suppress(OSError):  # numba then compiles in this process
                _request_compilation(get_compiler, function, dispatcher, arguments)
        result: Result = dispatcher(*args, **kwargs)
        return result

    # numba checks only the function's own file for changes, although the machine code includes
    # subroutines and constants from other files. It names the cache files after `__qualname__`.
    function.__qualname__ += f"_{_compute_source_digest(function.__module__)}"
    try:
        dispatcher = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no cache directory is writable
        return cast(Callable[Params, Result], numba.njit(**_OPTIONS)(function))
    return call_kernel


def subroutine[**Params, Result](function: Callable[Params, Result]) -> Callable[Params, Result]:
    """Make `function` callable from kernels and other subroutines, into which it is inlined."""
    return cast(Callable[Params, Result], numba.njit(forceinline=True, **_OPTIONS)(function))


@numba.njit(forceinline=True, locals={"pointer": numba.types.voidptr})
def borrow_array(array: Any) -> Any:
    """Return a view of a C-contiguous `array` for which numba does no reference counting.

    Passing an array to a subroutine costs two atomic operations, which is significant in an inner
    loop. The view does not keep the memory alive: `array` must be an argument of the kernel, and
    the kernel must not return the view.
    """
    assert array.flags.c_contiguous
    pointer = array.ctypes.data
    return numba.carray(pointer, array.shape, array.dtype)  # type: ignore[attr-defined]


@contextmanager
def compile_in_subprocess() -> Iterator[None]:
    """Compile the uncached kernels that this thread calls in a subprocess, and load the result.

    Compilation permanently adds over 100 MB to a process. The subprocess starts on the first cache
    miss and exits with the context. If it fails, the kernel is compiled in this process.
    """
    command = [sys.executable, "-P", "-c", f"import {__name__} as jit; jit._serve_requests()"]
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with ExitStack() as stack:
        start = cache(lambda: stack.enter_context(subprocess.Popen(command, bufsize=0, **pipes)))
        with _get_compiler.set(start):
            yield


def _get_type_key(value: Any) -> object:
    """Return a key that determines `numba.typeof(value)`, which itself takes 10 µs per array."""
    if isinstance(value, np.ndarray):
        flags = value.flags
        return value.dtype, value.ndim, flags.c_contiguous, flags.f_contiguous, flags.writeable
    return (type(value), *map(_get_type_key, value)) if isinstance(value, tuple) else type(value)


def _request_compilation(
    get_compiler: Callable[[], subprocess.Popen[bytes]],
    function: Callable[..., Any],
    dispatcher: Any,
    arguments: tuple[Any, ...],
) -> None:
    """Block until `function` is in numba's cache for the types of `arguments`.

    numba cannot query its cache without compiling on a miss, so an empty marker file in the cache
    directory records each request that has succeeded.
    """
    argument_types = tuple(map(numba.typeof, arguments))
    key = _compute_digest(f"{argument_types} {numba.__version__} {sys.version}".encode())
    marker_path = Path(dispatcher.stats.cache_path, f"{function.__qualname__}.{key}.compiled")
    if marker_path.exists():
        return
    compiler = get_compiler()
    assert compiler.stdin and compiler.stdout
    compiler.stdin.write(pickle.dumps((function.__module__, function.__name__, argument_types)))
    if compiler.stdout.readline():
        marker_path.touch()


def _serve_requests() -> None:
    """Run the subprocess: compile each kernel requested on stdin, and reply with a newline."""
    with suppress(EOFError):
        while True:
            module_name, name, argument_types = pickle.load(sys.stdin.buffer)
            function = inspect.unwrap(getattr(import_module(module_name), name))
            numba.njit(argument_types, cache=True, **_OPTIONS)(function)
            print(flush=True)


@cache
def _compute_source_digest(module_name: str) -> str:
    """Hash numpy's version, a module's source, and its transitive imports within its package."""
    package_name = module_name.partition(".")[0]
    root = Path(inspect.getfile(sys.modules[module_name])).parents[module_name.count(".")]
    sources: dict[str, bytes] = {}
    pending = {module_name}
    while pending:
        name = pending.pop()
        sources[name], imports = _read_module(root, name)
        pending |= {n for n in imports if n.partition(".")[0] == package_name} - sources.keys()
    return _compute_digest(b"\0".join([np.__version__.encode(), *sorted(sources.values())]))


@cache
def _read_module(root: Path, name: str) -> tuple[bytes, set[str]]:
    """Return the source of module `name` and the dotted names that it imports at module level.

    Both are empty if `name` is not a module under `root`, as for an imported function.
    """
    stem = root.joinpath(*name.split("."))
    path = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
    source = path.read_bytes() if path.exists() else b""
    parent_package = ".".join(path.parent.relative_to(root).parts)
    imports = set()
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            imports |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), parent_package)
            imports |= {module, *(f"{module}.{alias.name}" for alias in node.names)}
    return source, imports


def _compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
