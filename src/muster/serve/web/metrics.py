"""The cache as Prometheus metrics. No label holds text from a cluster, so the series are a fixed set."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from muster.app.engine_registry import catalogue
from muster.model.errors import MusterError
from muster.model.finding import Severity
from muster.model.forecast import Verdict
from muster.model.journal import OperationStatus
from muster.serve.cached_snapshot import CachedSnapshot
from muster.serve.snapshot_cache import CachedState, DeliveryCounts

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def metrics_text(state: CachedState) -> bytes:
    return generate_latest(_Metrics(state))


@dataclass(frozen=True)
class _Metrics:
    state: CachedState

    def collect(self) -> Iterator[Metric]:
        """What was never read has no series, rather than a zero."""
        state, operations = self.state, self.state.operations
        yield _gauge("snapshot_fresh", "1 if there is a snapshot and it is being kept fresh.", not state.error)
        if state.age is not None:
            yield _gauge("snapshot_age_seconds", "Since the snapshot was known to be true.", state.age.total_seconds())
        yield _gauge("journal_readable", "0 if the journal could not be read.", not operations.error)
        if not operations.error:
            states = Counter((item.record.status,) for item in operations.value)
            yield _counts("operations", "Operations in the journal.", {"state": OperationStatus}, states)
        if state.cached_snapshot:
            yield from _of_snapshot(state.cached_snapshot)
        if state.history:
            yield _gauge("history_saved", "0 if the history is kept only in memory.", not state.history.error)
        if state.deliveries:
            yield from _of_deliveries(state.deliveries)


def _of_deliveries(deliveries: Mapping[str, DeliveryCounts]) -> Iterator[Metric]:
    totals = CounterMetricFamily("muster_notifications", "Attempts to notify.", labels=["receiver", "result"])
    failing = GaugeMetricFamily("muster_receiver_failing", "1 if the last attempt failed.", labels=["receiver"])
    for name, counts in deliveries.items():
        for result, count in (("sent", counts.sent), ("failed", counts.failed), ("dropped", counts.dropped)):
            totals.add_metric([name, result], count)
        failing.add_metric([name], counts.is_failing)
    yield from (totals, failing)


def _of_snapshot(cached: CachedSnapshot) -> Iterator[GaugeMetricFamily]:
    check = cached.check
    findings = Counter((finding.code, finding.severity) for finding in check.findings)
    codes = sorted({*catalogue(), *(code for code, _ in findings)})
    yield _counts("findings", "Findings, by the code of their cause.", {"code": codes, "severity": Severity}, findings)
    yield _gauge("findings_ignored", "Findings that muster.toml hides.", len(check.ignored))
    yield _gauge("unknown_facts", "Facts that the check needs and could not read.", len(check.unknown))
    yield _gauge("nodes", "Nodes that were read.", check.read.nodes)
    yield _gauge("replicas", "Pods or allocations that were read.", check.read.replicas)
    try:
        each = cached.each
    except MusterError:
        return
    verdicts = Counter((forecast.verdict,) for forecast in each.forecasts)
    if check.now and each.now:
        lag = max(0, (check.now - each.now).total_seconds())
        yield _gauge("node_drains_lag_seconds", "How much older than the snapshot the forecasts are.", lag)
    yield _counts("node_drains", "Nodes, by the forecast of draining each alone.", {"verdict": Verdict}, verdicts)
    yield _gauge("nodes_undrainable", "Nodes whose drain would never finish.", verdicts[Verdict.HANGS,])


def _gauge(name: str, meaning: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"muster_{name}", meaning, value)


def _counts(name: str, meaning: str, labels: Mapping[str, Iterable[str]], counts: Counter[Any]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"muster_{name}", meaning, labels=list(labels))
    for values in product(*labels.values()):
        family.add_metric(values, counts[values])
    return family
