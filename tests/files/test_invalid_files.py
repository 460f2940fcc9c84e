"""For any file content, the reader returns a valid result or raises InputError."""

import gzip
import os
import random
from contextlib import suppress

import numpy as np
import pytest

from loadlens.errors import InputError
from loadlens.files.buildings import read_records
from loadlens.files.homes import read_homes
from tests.support.tables import make_loads, make_options, make_times, read_single_home, write_lines

ROUNDS = int(os.environ.get("LOADLENS_FUZZ_ROUNDS", "25"))
PAIRS = list(zip(make_times(14, 30), make_loads(14), strict=True))
SEEDS = {
    "tidy": ["home,timestamp,mains,laundry", *(f"a,{t}+01:00,{k},0.1" for t, k in PAIRS)],
    "register": ["Datum;Zeit;Bezug [kWh]", *(f"{t:%d.%m.%Y;%H:%M};9{t:%H,%M}" for t, _ in PAIRS)],
    "history": ["entity_id,state,last_changed", *(f"sensor.power,{k},{t}Z" for t, k in PAIRS)],
    "days": [
        "Date," + ",".join(f"H{hour + 1} kWh" for hour in range(24)),
        *(f"2024-10-{day}" + ",1" * 24 for day in (26, 27)),
    ],
    "no header": [f"{1705276800 + 60 * index},{kw}" for index, kw in enumerate(make_loads(14))],
    "words": ["Fan,Load,Air", *(f"on,High,{kwh}" for _, kwh in PAIRS)],
    "nem12": ["100,NEM12", "200,N,E1,1,E1,N1,7,kWh,30,", "300,20240115" + ",1" * 48 + ",A", "900"],
}
FRAGMENTS = [
    *'",;\t\n\r\0:-/.*^$%é0 ',
    *("", "9" * 30, "1e308", "-1", "nan", "24:00", "2099-12-31", "+99:99", "31/02/24", "Total"),
]


def corrupt_lines(lines, rng):
    lines = list(lines)
    for _ in range(rng.randint(1, 4)):
        row = rng.randrange(len(lines))
        line, index = lines[row], rng.randrange(len(lines[row]) + 1)
        choices = (
            [line[:index] + rng.choice(FRAGMENTS) + line[index + rng.choice((0, 1, 4, 99)) :]],
            [line, rng.choice(lines)],
            [",".join(rng.choice([cell, cell, rng.choice(FRAGMENTS)]) for cell in line.split(","))],
        )
        lines[row : row + 1] = rng.choice(choices)
    return lines[: rng.choice((1, 2, 3, 99, 99, 99, 99))]


@pytest.mark.parametrize("seed", SEEDS)
def test_corrupted_files_give_valid_results_or_input_errors(tmp_path, seed):
    for round_index in range(ROUNDS):
        rng = random.Random(f"{seed} {round_index}")
        path = write_lines(tmp_path, *corrupt_lines(SEEDS[seed], rng))
        options = make_options(
            rng.choice([None, "Europe/Berlin"]), unit=rng.choice([None, None, "kW"])
        )
        with suppress(InputError):
            for home in read_homes([path], options):
                assert (np.diff(home.start_s) > 0).all()
                assert not (home.mains_kwh < 0).any() and not np.isinf(home.mains_kwh).any()
        with suppress(InputError):
            records = read_records([path], options, rng.choice([None, 900]))
            assert {len(values) for values in records.columns.values()} == {len(records)}
            assert records.start_s is None or (np.diff(records.start_s) >= 0).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no table"),
        ("home,timestamp,mains", "no rows below the header"),
        ("home,timestamp,mains\na,2024-01-15T00:00:00,", "no readings"),
        ("home,timestamp,mains\na,soon,0.5", "'timestamp' holds no times"),
        ("mains,laundry\n0.5,0.1", "--column timestamp=HEADER"),
        ("a," * 3000, "over the limit of 2000"),
        ("time,kWh\n" + "x" * 1_100_000 + "\n1,2", "a line is over 1000000 characters"),
        (f"home,timestamp,mains\n{'a' * 201},2024-01-15T00:00:00,1", "1 to 200 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_empty_and_oversized_files_are_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_single_home(write_lines(tmp_path, text))


def test_truncated_gzip_file_is_rejected(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress("\n".join(SEEDS["tidy"]).encode())[:-20])
    with pytest.raises(InputError, match="not a complete gzip file"):
        read_single_home(tmp_path / "a.csv.gz")


def test_corrupt_first_cell_does_not_change_the_time_format(tmp_path):
    lines = [f"{time:%Y%m%d%H%M},1" for time in make_times(30)]
    with pytest.raises(InputError, match="line 2: '12041091920' is not"):
        read_single_home(write_lines(tmp_path, "time,kWh", "12041091920,1", *lines))
