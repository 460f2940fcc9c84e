import re
import signal
import subprocess
import sys
from datetime import date, timedelta

import pytest

from tests.support.pages import PageClient


def test_demo_disaggregates_all_mains_energy_and_prints_office_rules(tmp_path):
    command = [sys.executable, "-m", "loadlens", "demo", "--exit"]
    demo = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)

    assert demo.returncode == 0, demo.stderr
    rows = {
        name.strip(): [float(kwh) for kwh in numbers.split()]
        for name, numbers in re.findall(r"^ +([a-z ]+)((?: +\d+\.\d){6}) *$", demo.stdout, re.M)
    }
    total = rows.pop("total")
    assert total[0::2] == total[1::2]
    assert [sum(column) for column in zip(*rows.values(), strict=True)] == pytest.approx(
        total, abs=0.6
    )
    for estimate, truth in zip(
        rows["refrigeration"][0::2], rows["refrigeration"][1::2], strict=True
    ):
        assert truth / 3 < estimate < truth * 3
    assert re.search(r"^\d\. .*electricity is (low|high).* quarter hours$", demo.stdout, re.M)
    assert list(tmp_path.iterdir()) == []


def test_demo_serves_costs_and_an_alert_until_sigint(tmp_path):
    command = [sys.executable, "-m", "loadlens", "demo", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as demo:
        try:
            url_line = next(line for line in demo.stdout if "http://" in line)
            server = PageClient(re.search(r"http://127\.0\.0\.1:\d+/", url_line)[0])
            status_by_site = {row[0].split()[0]: row[1] for row in server.get().get_rows("sites")}
            office = server.get("site", id="office")
            assert "open alert" in status_by_site["office"]
            today = server.get("site", id="home-8")
            last_week = (date.today() - timedelta(9)).isoformat()
            home = server.get("site", id="home-8", week=last_week)
            config_line = next(demo.stdout)
        finally:
            demo.send_signal(signal.SIGINT)

    assert demo.returncode == 0
    assert re.match(r"Cost €\d+\.\d\d ", home.get_figure("cost"))
    assert re.match(r"Peak in \w+ \d+\.\d\d kW", home.get_figure("peak"))
    assert "80% range" in home.text
    assert "Now" in today.text
    assert "electricity" in office.text
    assert "loadlens.toml" in config_line
