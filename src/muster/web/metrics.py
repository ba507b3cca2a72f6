"""A sight as Prometheus metrics. No label holds text from a cluster, so the series are a fixed set."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from muster.api.catalogue import catalogue
from muster.api.held import Held
from muster.model.errors import MusterError
from muster.model.finding import Severity
from muster.model.forecast import Verdict
from muster.model.journal import Status
from muster.watch.lookout import Sight

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def metrics_text(sight: Sight) -> bytes:
    return generate_latest(_Metrics(sight))


@dataclass(frozen=True)
class _Metrics:
    sight: Sight

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """What was never read has no series, rather than a zero."""
        sight, operations = self.sight, self.sight.operations
        yield _gauge("snapshot_fresh", "1 if there is a snapshot and it is being kept fresh.", not sight.error)
        if sight.age is not None:
            yield _gauge("snapshot_age_seconds", "Since the snapshot was known to be true.", sight.age.total_seconds())
        yield _gauge("journal_readable", "0 if the journal could not be read.", not operations.error)
        if not operations.error:
            states = Counter((it.record.status,) for it in operations.items)
            yield _counts("operations", "Operations in the journal.", {"state": Status}, states)
        if sight.held:
            yield from _of_snapshot(sight.held)


def _of_snapshot(held: Held) -> Iterator[GaugeMetricFamily]:
    check = held.check
    findings = Counter((it.code, it.severity) for it in check.findings)
    labels: dict[str, Iterable[str]] = {
        "code": sorted({*catalogue(), *(code for code, _ in findings)}),
        "severity": Severity,
    }
    yield _counts("findings", "Findings, by the code of their cause.", labels, findings)
    yield _gauge("findings_ignored", "Findings that muster.toml hides.", len(check.ignored))
    yield _gauge("unknown_facts", "Facts that the check needs and could not read.", len(check.unknown))
    yield _gauge("nodes", "Nodes that were read.", check.read.nodes)
    yield _gauge("replicas", "Pods or allocations that were read.", check.read.replicas)
    try:
        each = held.each
    except MusterError:
        return
    verdicts = Counter((it.verdict,) for it in each.forecasts)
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
