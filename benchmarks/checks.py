"""The days on which the usual engineering checks fail, on LBNL's labelled air handler."""

from benchmarks.support import print_table, require_data_directory
from loadlens.files.buildings import read_records
from loadlens.models.checks.findings import check_records
from loadlens.models.checks.settings import CheckSettings
from loadlens.models.habits.levels import compute_local_times_s
from loadlens.models.readings import DAY_S
from loadlens.models.work_calendar import EMPTY_CALENDAR, get_date

LABEL_COLUMN = "Fault Detection Ground Truth"


def main() -> None:
    records = read_records([require_data_directory() / "buildings/air-handler-faults.csv.gz"])
    labels, days = records.columns.pop(LABEL_COLUMN), compute_local_times_s(records) // DAY_S
    findings = check_records(records, CheckSettings(), EMPTY_CALENDAR)
    failed_days = {day for finding in findings for day in finding.days}
    rows = []
    for name, label in (("faulty", 1), ("normal", 0)):
        labelled_days = set(map(get_date, days[labels == label].tolist()))
        rows.append([name, len(labelled_days), len(labelled_days & failed_days)])
    print_table(["Days", "Total", "With a failed check"], rows)


if __name__ == "__main__":
    main()
