"""Runs OpenDSM's hourly model in its own environment, which does not have loadlens.

Arguments: a building's file, its zone, and the first time to predict. Prints the CPU time and the
prediction of each later row as JSON, or `null` if OpenDSM fails on the building.
"""

import json
import sys
import time

import pandas as pd
from opendsm import eemeter


def predict_next_year(table: pd.DataFrame, split_time: pd.Timestamp) -> pd.Series:
    baseline = eemeter.HourlyBaselineData(table[table.index < split_time], is_electricity_data=True)
    model = eemeter.HourlyModel().fit(baseline, ignore_disqualification=True)
    reporting = eemeter.HourlyReportingData(table[table.index >= split_time], True)
    return model.predict(reporting, ignore_disqualification=True)["predicted"]


def main(path: str, zone: str, split_text: str) -> None:
    rows = pd.read_csv(path, index_col="timestamp", parse_dates=True)
    rows.index = rows.index.tz_localize(zone, ambiguous=[True] * len(rows))
    table = pd.DataFrame(
        {"observed": rows["electricity_kwh"], "temperature": rows["outdoor_celsius"] * 1.8 + 32}
    )
    split_time, times_s = pd.Timestamp(split_text, tz=zone), []
    try:
        for _ in range(2):  # the first call compiles
            started_s = time.process_time()
            predicted = predict_next_year(table, split_time)
            times_s.append(time.process_time() - started_s)
    except Exception as error:
        print(f"OpenDSM failed on {path}: {error!r}", file=sys.stderr)
        print("null")
        return
    kwh = predicted.reindex(table.index[table.index >= split_time]).tolist()
    print(json.dumps({"cpu_s": min(times_s), "kwh": kwh}))


if __name__ == "__main__":
    main(*sys.argv[1:])
