import json

import pytest
from click.testing import CliRunner

from muster import api
from muster.cli.main import main
from tests.engines.kubernetes.kubectl_json import ago, check, list_of, node, pod, read, told, with_meta
from tests.engines.kubernetes.upgrade_builders import (
    NEW,
    condition,
    cordon,
    held_on,
    member,
    operator,
    pool,
    story,
    version,
)
from tests.labs.kubernetes import objects

STALLED = "config-pool-stalled"
ROLES = [f"node-role.kubernetes.io/{role}" for role in ("worker", "infra", "gpu")]
ABOVE = [("operator-holds-upgrade", "clusteroperator/machine-config"), ("upgrade-stalled", "clusterversion/version")]
MACHINE_CONFIG = operator("machine-config", condition("Progressing", since=200))


def why(*items, complete=True, target="upgrade"):
    return api.why(read(list_of(*items), complete=complete), target)


@pytest.mark.parametrize("state", ["Degraded", "Unreconcilable"])
def test_nodes_degraded_for_one_reason_are_one_finding_that_quotes_it(state):
    sick = [member(name, state=state, reason="unexpected on-disk state") for name in "ab"]
    (finding,) = check(*sick, pool("worker", degraded=2)).findings
    assert (story(finding), set(finding.related)) == ([(STALLED, "node/a")], {"node/b", "machineconfigpool/worker"})
    assert "unexpected on-disk state" in finding.evidence[0]


def test_a_drain_stalls_its_pool_after_an_hour_even_if_no_pool_was_read():
    assert told(member("a", state="Working", draining=50)) == []
    assert told(member("a", state="Working", draining=70)) == [(STALLED, "node/a")]


def test_a_node_that_does_not_come_back_is_the_root():
    assert told(member("a", state="Working", ready="Unknown", since=30), pool("worker")) == []
    (finding,) = check(member("a", state="Working", ready="Unknown", since=90), pool("worker")).findings
    assert story(finding) == [("node-down", "node/a"), (STALLED, "node/a")]


def test_a_pool_is_stalled_by_its_own_report():
    unrendered = condition("RenderDegraded", message="bad ignition")
    (finding,) = check(member("a"), pool("worker", unrendered)).findings
    assert (story(finding), "bad ignition" in finding.evidence[0]) == ([(STALLED, "machineconfigpool/worker")], True)
    assert told(member("a"), pool("worker", degraded=1)) == [(STALLED, "machineconfigpool/worker")]


@pytest.mark.parametrize(("most", "is_stalled"), [(1, True), ("50%", True), (2, False), ("67%", False)])
def test_a_cordon_can_use_up_a_pools_allowance(most, is_stalled):
    found = told(member("a", **cordon(100)), member("b"), pool("worker", maxUnavailable=most))
    assert found == [(STALLED, "machineconfigpool/worker")] * is_stalled


@pytest.mark.parametrize(
    "healthy",
    [
        [member("a", state="Working"), pool("worker")],
        [member("a", **cordon(2)), pool("worker")],
        [member("a", of="infra", **cordon(100)), pool("worker"), pool("infra", updated=3)],
        [member("a"), pool("worker", updated=3, paused=True)],
        [member("a"), pool("worker", condition("Degraded"), updated=0, total=0)],
    ],
    ids=["moving", "between nodes", "another pool's cordon", "paused", "empty"],
)
def test_a_moving_paused_or_empty_pool_is_not_stalled(healthy):
    assert told(*healthy) == []


def test_an_upgrade_is_followed_down_to_the_budget_that_holds_it():
    fleet = (version(), MACHINE_CONFIG, pool("master"), member("m", "master", "Working", 90), *held_on("m"))
    answer = why(*fleet)
    (finding,) = answer.findings
    assert story(finding) == [("pdb-never-allows", "pdb/default/db"), (STALLED, "node/m"), *ABOVE]
    trail = ["clusterversion/version", "clusteroperator/machine-config", "machineconfigpool/master", "node/m"]
    assert ([stage.subject for stage in answer.upgrade], answer.checked, finding.severity) == (trail, {}, "critical")
    assert all(why(*fleet, target=subject).findings == (finding,) for subject in trail)


def test_every_blocker_is_reported_not_only_the_first():
    nodes = member("m", "master", "Degraded", reason="disk"), member("w", "worker", "Working", 10)
    answer = why(version(), MACHINE_CONFIG, pool("master"), pool("worker"), *nodes, *held_on("w"))
    assert [finding.code for finding in answer.findings] == [STALLED, "pdb-never-allows"]


def test_a_paused_master_pool_stalls_an_upgrade():
    (finding,) = why(version(), MACHINE_CONFIG, pool("master", paused=True), member("m", "master")).findings
    assert story(finding) == [("config-pool-paused", "machineconfigpool/master"), *ABOVE]


def test_a_paused_worker_pool_is_reported_but_holds_nothing():
    answer = why(version(), MACHINE_CONFIG, pool("worker", paused=True), member("w"))
    assert ([story(finding) for finding in answer.findings], answer.exit_code) == (
        [[("config-pool-paused", "machineconfigpool/worker")]],
        0,
    )


def test_a_paused_worker_pool_holds_the_upgrade_once_it_is_degraded():
    (finding,) = why(
        version(), MACHINE_CONFIG, pool("worker", condition("Degraded"), paused=True), member("w")
    ).findings
    assert story(finding) == [("config-pool-paused", "machineconfigpool/worker"), *ABOVE]


def test_a_slow_worker_holds_the_upgrade_only_once_its_pool_is_degraded():
    fleet = version(), MACHINE_CONFIG, member("w", state="Working", draining=90)
    assert story(why(*fleet, pool("worker")).findings[0]) == [(STALLED, "node/w")]
    assert story(why(*fleet, pool("worker", degraded=1)).findings[0]) == [(STALLED, "node/w"), *ABOVE]


def test_an_upgrade_that_moves_has_no_fault_however_long_it_takes():
    flapping = operator("dns", condition("Degraded", since=5), at=NEW)
    fleet = MACHINE_CONFIG, flapping, pool("master"), member("m", "master", "Working", 5)
    answer = why(version(condition("Failing", since=3, message="Cluster operator dns is degraded")), *fleet)
    assert (answer.findings, answer.exit_code, "upgrade-stalled" in answer.checked["upgrade"]) == ((), 0, True)


def test_an_operator_is_followed_to_its_pending_pod():
    own = [{"resource": "namespaces", "name": "shop"}]
    ill = operator("ingress", condition("Degraded"), relatedObjects=own)
    router = objects.pod("router", "shop", nodeSelector={"edge": "yes"})
    router["status"] = {"phase": "Pending", "conditions": [condition("PodScheduled", "False")]}
    (finding,) = why(version(awaiting="ingress"), ill, member("w"), router).findings
    assert [code for code, _ in story(finding)] == ["selector-or-taint-excludes", *(code for code, _ in ABOVE)]


@pytest.mark.parametrize(("minutes", "certainties"), [(100, []), (130, ["suspected"])])
def test_an_operator_that_is_only_slow_is_at_most_suspected(minutes, certainties):
    slow = operator("network", condition("Progressing", since=minutes))
    assert [
        finding.certainty for finding in why(version(awaiting="network"), slow, member("w")).findings
    ] == certainties


def test_a_failing_or_refused_upgrade_quotes_its_reason():
    failing = version(condition("Failing", message="Could not update role"))
    refused = version(condition("ReleaseAccepted", "False", message="Could not verify"), state="Completed")
    for stalled in (failing, refused):
        (finding,) = why(stalled, member("w")).findings
        assert (story(finding), "Could not" in finding.evidence[0]) == (ABOVE[1:], True)


def test_nothing_holds_an_upgrade_that_nobody_has_begun():
    settled = version(condition("Upgradeable", "False", message="An admin must agree"), state="Completed")
    answer = why(settled, operator("insights", condition("Degraded"), at=NEW), member("w"))
    assert (answer.findings, "An admin must agree" in answer.upgrade[0].summary) == ((), True)


def test_files_without_openshifts_kinds_leave_check_and_plain_kubernetes_decided():
    assert check(member("a"), pod("web", "a"), complete=False).exit_code == 0
    assert why(node("a"), pod("web", "a"), complete=False).exit_code == 0


def test_an_openshift_upgrade_is_not_called_sound_without_its_version():
    answer = why(member("a"), pod("web", "a"), complete=False)
    assert (answer.exit_code, [unknown.needs for unknown in answer.unknown]) == (
        3,
        ["clusterversions", "machineconfigpools"],
    )


def test_pools_at_rest_need_no_nodes_or_pods_but_pools_at_work_do():
    assert why(version(state="Completed"), pool("worker", updated=3), complete=False).exit_code == 0
    answer = why(version(), MACHINE_CONFIG, pool("worker"), complete=False)
    assert [unknown.needs for unknown in answer.unknown] == ["nodes"]


def test_on_plain_kubernetes_the_drains_stand_for_the_upgrade():
    assert [finding.code for finding in why(node("a", **cordon(30)), node("b"), *held_on("a")).findings] == [
        "pdb-never-allows"
    ]


def test_a_pod_that_is_called_upgrade_keeps_its_name_on_plain_kubernetes():
    namesake = with_meta(pod("upgrade", "a"), creationTimestamp=ago(9))
    assert why(node("a"), namesake).subjects == ("pod/shop/upgrade",)
    assert why(node("a"), namesake, version()).subjects == ("upgrade",)


def test_the_text_goes_from_the_version_down_and_then_gives_the_root(tmp_path):
    fleet = list_of(version(), MACHINE_CONFIG, pool("master", paused=True), member("m", "master"))
    (tmp_path / "fleet.json").write_text(json.dumps(fleet))
    outcome = CliRunner().invoke(main, ["why", "upgrade", "--from", str(tmp_path), "--complete"])
    assert outcome.stdout.splitlines()[:5] == [
        "clusterversion/version: It has been applying 4.16.2 for 5 h.",
        "  clusteroperator/machine-config: It is at 4.15.1.",
        "  machineconfigpool/master: 1 of 3 nodes are updated. It is paused.",
        "",
        "CRITICAL  config-pool-paused  machineconfigpool/master",
    ]
    assert (outcome.exit_code, "No fault" in outcome.stdout) == (1, False)


def annotated(made, **changes):
    said = made["metadata"]["annotations"] | {f"machineconfiguration.openshift.io/{k}": v for k, v in changes.items()}
    return with_meta(made, annotations={key: value for key, value in said.items() if value is not None})


def stalls(*items):
    return [finding for finding in check(*items).findings if STALLED in finding.codes]


@pytest.mark.parametrize(
    ("trouble", "since", "count"),
    [("DiskPressure", 120, 1), ("NetworkUnavailable", 120, 1), ("DiskPressure", 5, 0), ("MemoryPressure", 120, 0)],
)
def test_a_ready_node_with_disk_or_network_trouble_uses_up_max_unavailable(trouble, since, count):
    unfit = member("a")
    unfit["status"]["conditions"].append(condition(trouble, since=since))
    assert len(stalls(unfit, member("b"), pool("worker"))) == count


@pytest.mark.parametrize(("updated", "count"), [(2, 1), (1, 0)])
def test_a_pool_with_room_still_waits_if_only_a_cordoned_node_is_left(updated, count):
    roomy = pool("worker", updated=updated, maxUnavailable=2, configuration={"name": "rendered-worker-1b"})
    assert len(stalls(member("a", **cordon(120)), roomy)) == count


def test_a_node_is_in_the_pool_that_selects_it_whatever_config_it_still_runs():
    moved = with_meta(member("a", **cordon(120)), labels=dict.fromkeys(ROLES[:2], ""))
    (finding,) = stalls(moved, pool("worker"), pool("infra"), pool("empty", nodeSelector={}))
    assert finding.subject == "machineconfigpool/infra"


def test_a_node_in_two_custom_pools_gets_no_updates():
    pools = [pool(name, updated=3) for name in ("worker", "infra", "gpu")]
    (finding,) = stalls(with_meta(member("a"), labels=dict.fromkeys(ROLES, "")), *pools)
    assert "gpu and infra" in finding.summary


def test_a_drain_by_the_daemon_of_an_old_release_is_not_taken_for_kubectls():
    def draining(minutes):
        return annotated(member("a", state="Working", draining=minutes), desiredDrain=None, lastAppliedDrain=None)

    assert told(draining(40), pod("debug", "a")) == []
    assert told(draining(90), pod("debug", "a")) == [(STALLED, "node/a")]


@pytest.mark.parametrize(("minutes", "count"), [(90, 0), (180, 1)])
def test_a_node_that_is_drained_and_never_reboots_stalls_its_pool(minutes, count):
    host = member("a", state="Working", draining=minutes, since=500)
    assert len(stalls(annotated(host, lastAppliedDrain="drain-rendered-worker-1b"))) == count


@pytest.mark.parametrize("asked", [{"desiredConfig": "rendered-worker-1b"}, {"desiredImage": "os@sha256:1b"}])
def test_a_daemon_that_never_begins_stalls_its_pool(asked):
    waiting = annotated(member("a"), **asked)
    assert "its daemon has not begun" in stalls(waiting, pool("worker", updated=0))[0].summary
    assert stalls(waiting, pool("worker", condition("Updating", since=5), updated=0)) == []
