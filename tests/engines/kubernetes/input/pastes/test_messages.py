import json
import textwrap

import pytest

from muster.app.engine_registry import catalogue
from muster.app.load_and_save import load
from muster.engines.kubernetes.input.file_reader import FileReader
from muster.engines.kubernetes.messages.catalogue import CATALOGUE
from muster.model.document import TextFile
from muster.model.thresholds import Thresholds
from tests.command import muster
from tests.engines.kubernetes.input.pastes.kubectl_text import MANGLINGS, checked, pasted, table
from tests.engines.kubernetes.kubectl_json import NOW, node, pod

BUDGET = "Cannot evict pod as it would violate the pod's disruption budget."
HELD = f'error when evicting pods/"db-0" -n "shop" (will retry after 5s): {BUDGET}\n'
BEGUN = "node/w1 cordoned\nevicting pod shop/web-1\nevicting pod shop/db-0\npod/web-1 evicted\n"
TIMED_OUT = 'error when evicting pods/"db-0" -n "shop": global timeout reached: 20s'
LINGERS = 'error when waiting for pod "db-0" in namespace "shop" to terminate: context deadline exceeded'
FULL = "0/3 nodes are available: 1 node(s) were unschedulable, 2 Insufficient cpu."
NO_GROUP = "pod didn't trigger scale-up: 1 max node group size reached"
BLOCKED = 'Cannot disrupt Node: pdb "shop/db" prevents pod evictions'
DB, W1 = "pod/shop/db-0", "node/w1"


def faults(*texts, **options):
    return [(finding.code, *finding.subjects) for finding in checked(*texts, **options).findings if finding.is_alarm]


def gave_up(error, name="w1"):
    return (
        f'There are pending pods in node "{name}" when an error occurred: {error}\npod/db-0\n'
        f'error: unable to drain node "{name}" due to error: {error}, continuing command...\n'
    )


def events(*rows):
    return table("NAMESPACE|LAST SEEN|TYPE|REASON|OBJECT|MESSAGE", *(f"shop|{row}" for row in rows))


def karpenter(message, at="12:00:00", **fields):
    return json.dumps({"level": "INFO", "time": f"2025-03-01T{at}Z", "message": message, **fields}) + "\n"


def wrapped(text):
    return "\n".join(textwrap.fill(line, 78, break_on_hyphens=False) for line in text.splitlines())


@pytest.mark.parametrize("mangle", [*MANGLINGS, wrapped])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (BEGUN + HELD * 3, [("pdb-refuses-eviction", DB, W1)]),
        (BEGUN + HELD + gave_up(TIMED_OUT), [("pdb-refuses-eviction", DB, W1)]),
        (BEGUN + gave_up(TIMED_OUT), [("drain-stalled", DB, W1)]),
        (BEGUN + HELD + gave_up(LINGERS), [("pod-finalizer-stuck", DB, W1)]),
        (BEGUN + "^C", [("pod-finalizer-stuck", DB, W1)]),
        (BEGUN, []),
        (BEGUN + HELD + "pod/db-0 evicted\n", []),
        (BEGUN + HELD + "node/w1 drained\n", []),
        (HELD, [("pdb-refuses-eviction", DB)]),
        (
            f'node "w1" cordoned\nerror when evicting pod "db-0" (will retry after 5s): {BUDGET}',
            [("pdb-refuses-eviction", "pod/db-0", W1)],
        ),
        (
            "node/w0 cordoned\nnode/w1 cordoned\nnode/w2 cordoned\nnode/w0 drained\n" + HELD,
            [("pdb-refuses-eviction", DB, W1)],
        ),
        (
            "node/w1 cordoned\nnode/w2 cordoned\n" + HELD + gave_up(TIMED_OUT) + "node/w2 drained\n"
            f"There are pending nodes to be drained:\n w1\n{TIMED_OUT}",
            [("pdb-refuses-eviction", DB, W1)],
        ),
        (
            'node "w1" cordoned\nerror: pods not managed by ReplicationController, ReplicaSet, Job, DaemonSet or '
            "StatefulSet (use --force to override): tool; "
            "DaemonSet-managed pods (use --ignore-daemonsets to ignore): a",
            [("drain-refuses-pod", W1, "pod/tool", "pod/a")],
        ),
        (
            "node/w1 cordoned\ncannot delete Pods with local storage (use --delete-local-data to override): shop/db-0\n"
            "node/w1 already cordoned\nevicting pod shop/db-0\npod/db-0 evicted\n",
            [],
        ),
    ],
)
def test_a_drain_blames_only_what_still_holds_it(text, expected, mangle):
    assert faults(mangle(text)) == expected
    assert not [note for note in checked(mangle(text)).notes if "Not understood" in note]


def test_a_drain_that_finished_is_said_to_have():
    assert "a drain that finished" in checked(BEGUN + "pod/db-0 evicted\nnode/w1 drained").notes[0]


def test_a_controllers_drain_is_one_finding_with_the_pod_that_holds_it():
    line = "E0301 12:00:00.000001 1 writer.go:1] Marking Degraded due to: failed to drain node: w1 after 1 hour: "
    assert faults(line + HELD) == [("pdb-refuses-eviction", DB, W1)]
    assert checked(line + HELD).findings[0].codes == ("pdb-refuses-eviction", "config-pool-stalled")


@pytest.mark.parametrize("mangle", MANGLINGS)
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (
            [
                'Warning|Failed|pod/web-1|Failed to pull image "a:1": manifest unknown',
                "Warning|Failed|pod/web-1|Error: ErrImagePull",
                'Warning|Failed|pod/web-2|Failed to pull image "a:1": manifest unknown',
            ],
            [("image-pull-failed", "pod/shop/web-1", "pod/shop/web-2")],
        ),
        (
            [f"Normal|DisruptionBlocked|nodeclaim/c1|{BLOCKED}", f"Normal|DisruptionBlocked|node/w1|{BLOCKED}"],
            [("scale-down-blocked", W1, "pdb/shop/db", "nodeclaim/c1")],
        ),
        ([f"Warning|FailedScheduling|pod/db-0|{FULL}"], [("capacity-exhausted", DB)]),
        (
            [f"Warning|FailedScheduling|pod/db-0|{FULL}", f"Normal|NotTriggerScaleUp|pod/db-0|{NO_GROUP}"],
            [("scale-up-failed", DB, DB)],
        ),
        (
            [
                "Normal|Unconsolidatable|node/w1|Can't replace with a cheaper node",
                "Normal|DisruptionBlocked|node/w1|Node is nominated for a pending pod",
                "Normal|DisruptionBlocked|nodepool/a|No allowed disruptions due to blocking budget",
            ],
            [],
        ),
    ],
)
def test_events_give_one_finding_for_each_cause(rows, expected, mangle):
    assert faults(mangle(events(*(f"4m|{row}" for row in rows)))) == expected


@pytest.mark.parametrize(("age", "is_fault"), [("1m", False), ("9m", True)])
def test_ages_and_not_the_order_of_rows_say_whether_a_fault_has_ended(age, is_fault):
    ready = f"{age}|Normal|NodeReady|node/w1|Node w1 status is now: NodeReady"
    down = "5m|Normal|NodeNotReady|node/w1|Node w1 status is now: NodeNotReady"
    assert faults(events(ready, down)) == faults(events(down, ready)) == [("node-down", W1)] * is_fault


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (FULL, [("capacity-exhausted", "cluster")]),
        (
            "5m  9m  3  db-0.15d3a1b2c3d4e5f6  Pod  Warning  Failed  kubelet, w1  Failed create pod sandbox",
            [("sandbox-failed", "pod/db-0")],
        ),
        (
            f'I0301 12:00:00.000001 1 s.go:1] "Unable to schedule pod; no fit" pod="shop/db-0" err="{FULL}"',
            [("capacity-exhausted", DB)],
        ),
        ("Mar 01 12:00:00 w1 kubelet[9]: E0301 12:00:00.1 9 k.go:1] cni plugin not initialized", [("node-down", W1)]),
        (
            'I0301 12:00:00.1 1 e.go:1] Event(v1.ObjectReference{Kind:"Pod", Namespace:"shop", Name:"db-0"}): '
            + NO_GROUP,
            [("scale-up-failed", DB)],
        ),
        (
            karpenter(
                "could not schedule pod", Pod={"name": "db-0", "namespace": "shop"}, error="did not tolerate a=b"
            ),
            [("scale-up-failed", DB)],
        ),
        (
            karpenter("failed launching nodeclaim", NodeClaim={"name": "c1"}, error="insufficient capacity"),
            [("scale-up-failed", "nodeclaim/c1")],
        ),
        (
            karpenter("failed launching nodeclaim", nodeclaim="c1")
            + karpenter("launched nodeclaim", "12:01:00", nodeclaim="c1"),
            [],
        ),
        (karpenter("found provisionable pod(s)", Pods="shop/db-0"), []),
        (
            f"| Age | Type | Reason | Object | Message |\n|-|-|-|-|-|\n"
            f"| 2m | Normal | DisruptionBlocked | node/w1 | {BLOCKED} |",
            [("scale-down-blocked", W1, "pdb/shop/db")],
        ),
    ],
)
def test_the_subject_is_the_one_that_the_text_names(text, expected):
    assert faults(text) == expected
    snapshot = pasted(text)
    for finding in snapshot.check(Thresholds()).findings:
        for subject in finding.subjects:
            assert snapshot.why([subject.rpartition("/")[2]], Thresholds()).findings == (finding,)


def test_an_object_or_a_row_outranks_a_message_about_it():
    pulling = events('4m|Warning|Failed|pod/db-0|Failed to pull image "a:1": manifest unknown')
    assert faults(pulling, objects=[node("a"), pod("db-0", "a")], complete=True, now=NOW) == []
    assert faults(pulling, table("NAME|READY|STATUS|RESTARTS|AGE", "db-0|1/1|Running|0|9m")) == []
    assert len(faults(pulling, table("NAME|READY|STATUS|RESTARTS|AGE", "db-0|0/1|ErrImagePull|0|9m"))) == 1


@pytest.mark.parametrize(
    "text",
    [
        TextFile("notes.txt", "Last week a pod was in CrashLoopBackOff, and another was OOMKilled."),
        TextFile("nomad.txt", "Driver Failure  API error (400): OCI runtime create failed: no such file"),
        TextFile("bundle/pods/a/logs/current.log", HELD, is_log=True),
    ],
)
def test_prose_a_runtimes_words_and_a_bundles_logs_are_not_taken(text):
    assert not FileReader().add_text(text)


def test_what_was_not_understood_is_named_beside_the_finding():
    diagnosis = checked(
        f"My pod stays Pending:\n\n{FULL}\n\n$ widgetctl status\nerror: widget is off, token=abc1\n\nThanks"
    )
    assert [note for note in diagnosis.notes if "Not understood" in note] == [
        'Not understood: the part of the paste that has "error: widget is off, token=[hidden]".'
    ]


@pytest.mark.parametrize("flags", [(), ("--anonymise",)])
def test_a_snapshot_of_a_paste_gives_the_same_findings_and_holds_no_secret(tmp_path, flags):
    paste, saved = tmp_path / "paste.txt", tmp_path / "saved.json"
    paste.write_text(
        BEGUN + HELD.replace("budget.", "budget. password=hunter2") + "\n" + events(f"1m|Normal|X|node/w2|{BLOCKED}")
    )
    muster("snapshot", str(saved), "--from", str(paste), *flags)
    before, after = (muster("check", "--json", "--from", str(path)).json["findings"] for path in (paste, saved))
    assert [finding["code"] for finding in after] == ["pdb-refuses-eviction", "scale-down-blocked"]
    assert flags or after == before
    assert "hunter2" not in saved.read_text()
    assert ("shop" in saved.read_text()) != bool(flags)


def test_every_code_of_the_catalogue_is_explained():
    assert {known.code for known in CATALOGUE} <= set(catalogue())


@pytest.mark.parametrize("prose", ["", "It never starts:\n\n"])
@pytest.mark.parametrize("created", ["", "  creationTimestamp: '2026-01-05T10:00:00Z'\n"], ids=["undated", "dated"])
def test_a_node_claim_that_is_pasted_alone_gives_its_finding(tmp_path, prose, created):
    (tmp_path / "claim.txt").write_text(
        f"{prose}apiVersion: karpenter.sh/v1\nkind: NodeClaim\nmetadata:\n  name: c1\n{created}status:\n  conditions:\n"
        "  - message: Node not registered with cluster\n    status: Unknown\n    type: Registered\n"
    )
    (finding,) = load(tmp_path / "claim.txt").check(Thresholds()).findings
    assert (finding.code, finding.subject) == ("nodeclaim-not-registered", "nodeclaim/c1")
    assert finding.certainty.name == "SUSPECTED"


def test_an_object_of_a_kind_that_is_not_read_gives_its_messages(tmp_path):
    (tmp_path / "claim.txt").write_text(
        "apiVersion: karpenter.sh/v1alpha5\nkind: Machine\nmetadata:\n  name: c1\nstatus:\n  conditions:\n"
        "  - message: Node not registered with cluster\n    status: Unknown\n    type: MachineRegistered\n"
    )
    (finding,) = load(tmp_path / "claim.txt").check(Thresholds()).findings
    assert finding.code == "scale-up-failed"


@pytest.mark.parametrize(("started", "is_fault"), [("40s", False), ("30m", True)])
def test_a_probe_that_fails_as_its_container_starts_is_no_fault(started, is_fault):
    text = events(
        f"{started}|Normal|Started|pod/db-0|Started container db",
        "30s|Warning|Unhealthy|pod/db-0|Readiness probe failed: connection refused",
    )
    assert faults(text) == [("never-ready", DB)] * is_fault


def test_the_one_strict_budget_of_a_table_is_the_cause_of_a_refusal():
    budgets = table("NAME|MIN AVAILABLE|MAX UNAVAILABLE|ALLOWED DISRUPTIONS|AGE", "db|N/A|0|0|9d")
    assert faults(f"{BEGUN}{HELD}$ kubectl get pdb -n shop\n{budgets}") == [("pdb-never-allows", "pdb/shop/db", DB, W1)]


def test_a_machines_condition_is_one_finding_with_the_pod_that_holds_its_drain():
    text = (
        "  - message: |-\n      Drain not completed yet (started at 2025-03-01T11:00:00Z):\n"
        f"      * Pod shop/db-0: c{BUDGET[1:]} The disruption budget db needs 2 healthy pods and has 2 currently\n"
        "    reason: Draining\n"
    )
    diagnosis = checked(text)
    assert [finding.codes for finding in diagnosis.findings] == [("pdb-refuses-eviction", "machine-drain-held")]
    assert not [note for note in diagnosis.notes if "Not understood" in note]


@pytest.mark.parametrize(
    "line",
    [
        'ERROR\tCould not schedule pod, no instance type satisfied resources {"cpu":"9"}\t{"pod": "shop/db-0"}',
        '{"level":"ERROR","message":"could not schedule pod","Pod":{"name":"db-0","namespace":"shop"},"error":"did no',
    ],
)
def test_karpenters_pod_is_found_after_other_json_and_in_a_cut_line(line):
    assert faults(line) == [("scale-up-failed", DB)]
