"""Model files: compressed NumPy archives with a format version, a checksum and no pickle."""

import hashlib
import io
import zipfile
from pathlib import Path

import numpy as np

from loadlens.atomic_write import open_atomic
from loadlens.errors import InputError
from loadlens.models.appliances.estimator import OTHER, Estimator, NamedArrays
from loadlens.models.appliances.methods import METHODS, load_estimator
from loadlens.models.appliances.model import ApplianceModel

FORMAT_VERSION = 1
SHIPPED_MODEL_PATH = Path(__file__).with_name("default.npz")
MAX_UNPACKED_BYTES = 500_000_000
ESTIMATOR_PREFIX = "estimator."


def build_model(method: str, estimator: Estimator) -> ApplianceModel:
    """Wrap `estimator` in a model named `<method>-<content hash>`."""
    arrays = {"categories": np.array(estimator.categories), **estimator.to_arrays()}
    return ApplianceModel(f"{method}-{_compute_digest(arrays)[:8]}", method, estimator)


def save_model(model: ApplianceModel, path: Path | str) -> None:
    """Write `model` to `path` atomically, so that a starting daemon never reads a partial file."""
    arrays = {
        "loadlens_model_version": np.array(FORMAT_VERSION),
        "name": np.array(model.name),
        "method": np.array(model.method),
        "categories": np.array(model.categories),
        **{ESTIMATOR_PREFIX + key: array for key, array in model.estimator.to_arrays().items()},
    }
    checksum = np.array(_compute_digest(arrays))
    with open_atomic(Path(path)) as file:
        np.savez_compressed(file, allow_pickle=False, sha256=checksum, **arrays)


def load_model(path: Path | str | None = None) -> ApplianceModel:
    """Read the model file at `path`, or the shipped model if `path` is None.

    Raises `InputError` if the file is unreadable, damaged, or of another format version.
    """
    path = Path(path or SHIPPED_MODEL_PATH)
    arrays = _read_arrays(path)
    version = str(arrays.get("loadlens_model_version", ""))
    if not version.isdecimal():
        raise _build_corruption_error(path, "it has no format version")
    if int(version) != FORMAT_VERSION:
        raise InputError(
            f"{path}: the model file has version {version} and this loadlens reads version "
            f"{FORMAT_VERSION}; train the model again, or use the loadlens that wrote it"
        )
    if str(arrays.pop("sha256", "")) != _compute_digest(arrays):
        raise _build_corruption_error(path, "its checksum does not match")
    method = str(arrays.get("method"))
    if method not in METHODS:
        raise InputError(f"{path}: this loadlens has no method {method!r}; upgrade loadlens")
    estimator_arrays = {
        key.removeprefix(ESTIMATOR_PREFIX): array
        for key, array in arrays.items()
        if key.startswith(ESTIMATOR_PREFIX)
    }
    try:
        categories = tuple(str(name) for name in arrays["categories"])
        if categories[-1:] != (OTHER,):
            raise ValueError("the last category is not `other`")
        estimator = load_estimator(method, categories, estimator_arrays)
        return ApplianceModel(str(arrays["name"]), method, estimator)
    except (KeyError, ValueError) as error:
        raise _build_corruption_error(path, f"incomplete {method} model: {error}") from error


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; give the path of a model file") from error
    with file:
        try:
            with zipfile.ZipFile(file) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                    raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES // 10**6} MB")
                return {
                    name.removesuffix(".npy"): np.lib.format.read_array(
                        io.BytesIO(archive.read(name)), allow_pickle=False
                    )
                    for name in archive.namelist()
                }
        # zipfile, zlib and NumPy's header parser have no common exception type.
        except Exception as error:
            raise _build_corruption_error(path, str(error) or "it is truncated") from error


def _compute_digest(arrays: NamedArrays) -> str:
    digest = hashlib.sha256()
    for key, array in sorted(arrays.items()):
        digest.update(f"{key} {array.dtype.str} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _build_corruption_error(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path}: not a loadlens model, or a damaged one ({cause}); "
        "copy it again, or create a new one with `loadlens train`"
    )
