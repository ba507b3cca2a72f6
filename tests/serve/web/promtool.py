"""Prometheus's own judgement of the metrics and the alert rules. `make test-alerts` runs it."""

import json
import re
import subprocess

import pytest

from muster import api
from muster.model.what_if import WhatIf
from muster.serve.snapshot_cache import DeliveryCounts
from tests.paths import ROOT
from tests.serve.web.serving import ENDLESS_DRAIN, new_cache, served

RULES = ROOT / "deploy" / "serve" / "alerts.yaml"


def promtool(*words, stdin=b""):
    done = subprocess.run(["promtool", *words], input=stdin, capture_output=True, timeout=60)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


@pytest.fixture(scope="module")
def scrape():
    cache = new_cache(is_live=True)
    cache.publish(api.load(ENDLESS_DRAIN, complete=True), cache.clock())
    cache.cached_state().cached_snapshot.forecast(WhatIf(each=True))
    cache.deliveries = {"team": DeliveryCounts()}
    with served(cache=cache) as server:
        promtool("check", "metrics", stdin=server.get("/metrics").data)
        return server.metrics()


def test_the_rules_are_valid_and_name_only_metrics_that_exist(scrape):
    promtool("check", "rules", RULES)
    assert set(re.findall(r"muster_\w+", RULES.read_text())) <= {sample.partition("{")[0] for sample in scrape}


@pytest.mark.parametrize(
    ("changes", "firing"),
    [
        ({}, None),
        ({'muster_findings{code="node-down",severity="info"}': 1}, None),
        ({'muster_findings{code="node-down",severity="critical"}': 1}, "MusterCriticalFinding"),
        ({'muster_findings{code="node-down",severity="warning"}': 1}, "MusterWarningFinding"),
        ({"muster_nodes_undrainable": 2}, "MusterNodesUndrainable"),
        ({'muster_operations{state="stopped"}': 1}, "MusterOperationUnfinished"),
        ({"muster_snapshot_fresh": 0}, "MusterSnapshotStale"),
        ({"muster_unknown_facts": 1}, "MusterCannotTell"),
        ({"muster_journal_readable": 0}, "MusterJournalUnreadable"),
        ({'muster_receiver_failing{receiver="team"}': 1}, "MusterNotificationsFailing"),
        ({"up": 0}, "MusterDown"),
    ],
)
def test_each_lasting_fault_fires_its_own_alert_once_for_two_replicas(scrape, tmp_path, changes, firing):
    healthy = dict.fromkeys(scrape, 0) | {"up": 1, "muster_snapshot_fresh": 1, "muster_journal_readable": 1}
    assert changes.keys() <= healthy.keys()
    series = [
        {"series": f'{name}{{job="muster",instance="{replica}",{labels or "}"}', "values": f"{value}+0x70"}
        for full, value in (healthy | changes).items()
        for name, _, labels in [full.partition("{")]
        for replica in "ab"
    ]
    expected = [{"labels": f'{{alertname="{firing}"}}', "value": 1}] if firing else []
    question = 'count by (alertname) (ALERTS{alertstate="firing"})'
    checks = [
        {"expr": question, "eval_time": "1m", "exp_samples": []},
        {"expr": question, "eval_time": "65m", "exp_samples": expected},
    ]
    case = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
    (tmp_path / "case.yaml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [case]}))
    promtool("test", "rules", tmp_path / "case.yaml")
