"""The routes `/healthz` and `/metrics`."""

from collections.abc import Iterator

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import generate_latest
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from loadlens.config.settings import Config
from loadlens.monitoring.health import HealthMonitor
from loadlens.monitoring.metrics import GAUGE_DESCRIPTIONS, read_gauges
from loadlens.store import sites
from loadlens.store.database import open_store_read_only


class DaemonMetricsCollector(Collector):
    """Collects Prometheus metrics. They have no site label, so cardinality stays constant."""

    def __init__(self, config: Config, health: HealthMonitor) -> None:
        self._config, self._health = config, health

    def collect(self) -> Iterator[Metric]:
        readings = self._health.readings_total
        yield CounterMetricFamily("loadlens_readings", "Readings committed since start", readings)
        alarms = GaugeMetricFamily("loadlens_alarm", "1 while a part is failing", labels=["part"])
        for part, _ in self._health.iter_problems():
            alarms.add_metric([part], 1)
        yield alarms
        with open_store_read_only(self._config.state_dir) as db:
            gauges, rejection_counts = read_gauges(db), sites.count_rejections_by_reason(db)
        for name, value in gauges.items():
            yield GaugeMetricFamily(f"loadlens_{name}", GAUGE_DESCRIPTIONS[name], value)
        rejected = CounterMetricFamily("loadlens_rejections", "Rejections", labels=["reason"])
        for reason, count in rejection_counts.items():
            rejected.add_metric([reason], count)
        yield rejected


def create_monitoring_routes(config: Config, health: HealthMonitor) -> list[BaseRoute]:
    """Return the routes `/healthz` (status 503 while `health` has problems) and `/metrics`."""
    registry = CollectorRegistry()
    registry.register(DaemonMetricsCollector(config, health))
    ProcessCollector(registry=registry)

    def get_health(_: Request) -> Response:
        problems = dict(health.iter_problems())
        return JSONResponse({"ok": not problems, "problems": problems}, 503 if problems else 200)

    def get_metrics(_: Request) -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return [Route("/healthz", get_health), Route("/metrics", get_metrics)]
