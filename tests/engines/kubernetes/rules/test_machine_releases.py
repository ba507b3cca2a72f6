"""What holds a Machine's deletion, and what `fix` does about it, on either side of OpenShift 4.4."""

import pytest

from muster.model.intent import FixIntent, RetireIntent
from muster.model.journal import OperationStatus
from muster.model.step import SkipMachineDrain
from tests.engines.kubernetes.cluster_api_builders import codes, condition
from tests.engines.kubernetes.kubectl_json import ago, check, pod
from tests.engines.kubernetes.rehearsal.harness import RehearsalHarness, machine_for, worker, workers

HOOK = [{"name": "backup", "owner": "storage"}]


def release(*versions):
    """Newest first. All but the last are still being applied."""
    history = [{"version": text, "state": "Completed" if text == versions[-1] else "Partial"} for text in versions]
    status = {"desired": {"version": versions[0]}, "history": history}
    meta = {"name": "version"}
    return {"apiVersion": "config.openshift.io/v1", "kind": "ClusterVersion", "metadata": meta, "status": status}


def orphan(deleting=20, **fields):
    return [*workers(), machine_for("gone", deleting=deleting, **fields)]


def dead_node(deleting=20):
    stuck = pod("db", "w4", deletionTimestamp=ago(deleting - 1))
    return [
        *workers(),
        *worker("w4", dead=True, spec={"unschedulable": True}),
        stuck,
        machine_for("w4", deleting=deleting),
    ]


def about_the_machine(*fleet):
    (finding,) = [found for found in check(*fleet).findings if any(code.startswith("machine-") for code in found.codes)]
    return finding


@pytest.mark.parametrize("fleet", [orphan(), dead_node()])
@pytest.mark.parametrize("versions", [["4.4.3"], ["4.17.1", "4.16.9"]])
def test_since_4_4_a_lost_node_points_at_the_controller(fleet, versions):
    finding = about_the_machine(release(*versions), *fleet)
    assert (list(finding.codes), finding.remedy.command) == (["machine-deletion-stalled"], None)
    assert "Since OpenShift 4.4" in " ".join(finding.evidence)
    harness = RehearsalHarness(release(*versions), *fleet)
    assert "machine controller is running" in harness.refusal(FixIntent, finding.subject)
    harness.let_pass(300)
    assert len(harness.cluster.machines) == 1


@pytest.mark.parametrize(("fleet", "code"), [(orphan(), "machine-node-gone"), (dead_node(), "machine-drain-held")])
@pytest.mark.parametrize(
    ("versions", "is_assumed"), [([release("4.3.40")], False), ([release("4.4.3", "4.3.40")], True), ([], True)]
)
def test_an_older_release_is_held_by_a_lost_node_and_an_unknown_one_is_said_to_be_taken_for_older(
    fleet, code, versions, is_assumed
):
    finding = about_the_machine(*versions, *fleet)
    said = " ".join((*finding.evidence, *(link.summary for link in finding.chain)))
    assert (code in finding.codes, "assumes OpenShift 4.3" in said) == (True, is_assumed)


@pytest.mark.parametrize(("versions", "is_assumed"), [([release("4.3.40")], False), ([], True)])
def test_a_plan_to_skip_a_drain_says_which_release_it_assumes(versions, is_assumed):
    record = RehearsalHarness(*versions, *orphan()).run(FixIntent, "m-gone")
    assert (record.status, "assumes OpenShift 4.3" in record.plan[0]) == (OperationStatus.DONE, is_assumed)


def test_a_condition_that_only_later_controllers_write_dates_a_cluster_without_versions():
    assert codes(*orphan(status={"conditions": [condition("Drainable", "True")]})) == [["machine-deletion-stalled"]]


@pytest.mark.parametrize("hook", ["preDrain", "preTerminate"])
def test_a_hook_is_all_that_holds_a_machine_whose_missing_node_is_skipped(hook):
    assert codes(release("4.16.2"), *orphan(40, spec={"lifecycleHooks": {hook: HOOK}})) == [["machine-hook-held"]]


def test_a_controller_that_cannot_report_its_drain_is_given_time_to_wipe_a_host():
    fleet = orphan(40, annotations={"metal3.io/BareMetalHost": "api/host"})
    assert [codes(release(version), *fleet) for version in ("4.8.2", "4.16.2")] == [[], [["machine-deletion-stalled"]]]


@pytest.mark.parametrize("fleet", [orphan(2), dead_node(2)])
@pytest.mark.parametrize(("version", "left"), [("4.3.40", 1), ("4.16.2", 0)])
def test_the_rehearsed_controller_is_of_the_clusters_release(fleet, version, left):
    harness = RehearsalHarness(release(version), *fleet)
    harness.let_pass(60)
    assert len(harness.cluster.machines) == left


@pytest.mark.parametrize(("version", "skips"), [("4.3.40", True), ("4.16.2", False)])
def test_retire_skips_a_drain_only_where_the_controller_needs_that(version, skips):
    harness = RehearsalHarness(release(version), *orphan(None))
    assert harness.run(RetireIntent, "gone").status is OperationStatus.DONE
    assert any(isinstance(step, SkipMachineDrain) for step in harness.steps) == skips
