import re

import numpy as np
import pytest

from loadlens.errors import InputError
from loadlens.models.appliances.history import split_home
from loadlens.models.appliances.labels import drop_submeters
from loadlens.models.appliances.model_file import load_model, save_model
from loadlens.models.appliances.training import train_model
from tests.support.appliances import FAST_OPTIONS, make_home


@pytest.fixture
def path(tmp_path):
    save_model(train_model([make_home(0)], "share"), tmp_path / "model")
    return tmp_path / "model"


def rewrite_archive(path, **changes):
    with np.load(path) as archive:
        arrays = dict(archive) | changes
    with path.open("wb") as file:
        np.savez(file, **arrays)


@pytest.mark.parametrize("method", ["mean", "share", "ddsc+tep+gl"])
def test_a_loaded_model_gives_the_same_results(method, tmp_path):
    model, home = train_model([make_home(0)], method, FAST_OPTIONS), drop_submeters(make_home(1))
    save_model(model, tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert (loaded.name, loaded.categories) == (model.name, ("laundry", "sauna", "other"))
    np.testing.assert_equal(split_home(loaded, home), split_home(model, home))


def test_a_truncated_file_is_rejected_with_its_path(path):
    content = path.read_bytes()
    for size in range(0, len(content), 97):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match=f"{re.escape(str(path))}: .*damaged"):
            load_model(path)


def test_a_corrupted_byte_is_rejected_or_has_no_effect(path):
    content, expected = path.read_bytes(), load_model(path).estimator.to_arrays()
    rejected_count = 0
    for index in range(0, len(content), 7):
        path.write_bytes(content[:index] + bytes([content[index] ^ 0x55]) + content[index + 1 :])
        try:
            np.testing.assert_equal(load_model(path).estimator.to_arrays(), expected)
        except InputError:
            rejected_count += 1
    assert rejected_count > len(content) / 7 / 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loadlens_model_version": 2}, "has version 2"),
        ({"estimator.mean_kwh": np.ones((3, 5))}, "checksum"),
        ({"name": np.array({"needs": "pickle"}, object)}, "allow_pickle"),
    ],
)
def test_an_archive_with_modified_content_is_rejected(path, changes, message):
    rewrite_archive(path, **changes)
    with pytest.raises(InputError, match=message):
        load_model(path)


def test_a_missing_file_is_rejected(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        load_model(tmp_path / "nothing")
