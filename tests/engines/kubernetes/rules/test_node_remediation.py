import pytest

from muster import api
from muster.model.intent import FixIntent, RetireIntent
from muster.model.journal import OperationStatus
from tests.engines.kubernetes.builders import down_node, taint
from tests.engines.kubernetes.cluster_api_builders import cluster_api_machine, codes
from tests.engines.kubernetes.kubectl_json import ago, check, list_of, machine, node, pod, read, with_meta
from tests.engines.kubernetes.rehearsal.harness import RehearsalHarness, machine_for, workers
from tests.snapshot.comparing import saved

REQUESTED = {"host.metal3.io/external-remediation": ""}
POWER_ON_BY = "remediation.metal3.io/power-on-will-timeout-at"
GROUPS = {
    "Metal3Remediation": "infrastructure.cluster.x-k8s.io/v1beta1",
    "SelfNodeRemediation": "self-node-remediation.medik8s.io/v1alpha1",
    "FenceAgentsRemediation": "fence-agents-remediation.medik8s.io/v1alpha1",
}
STUCK_POD = pod("db", "b", deletionTimestamp=ago(10))
HEALTHY = [node("a"), machine("m-a", "a")]


def request(kind, name, age=5, status=None, **metadata):
    metadata = {"name": name, "namespace": "api", "creationTimestamp": ago(age), **metadata}
    return {"apiVersion": GROUPS[kind], "kind": kind, "metadata": metadata, "status": status or {}}


def metal3(age=5, name="m-b", **status):
    return request("Metal3Remediation", name, age, status, ownerReferences=[{"kind": "Machine", "name": name}])


def health_check(*remediations):
    return {
        "apiVersion": "remediation.medik8s.io/v1alpha1",
        "kind": "NodeHealthCheck",
        "metadata": {"name": "workers"},
        "status": {"unhealthyNodes": [{"name": "b", "remediations": remediations}]},
    }


def dead(*keys, age=5):
    made = down_node("b")
    made["spec"]["taints"] += [taint(key) | {"timeAdded": ago(age)} for key in keys]
    return made


def signs(age):
    named = {"remediation.medik8s.io/node-name": "b"}
    return [
        [dead("medik8s.io/remediation", age=age)],
        [dead("remediation.medik8s.io/self-node-remediation", age=age)],
        [dead("medik8s.io/fence-agents-remediation", age=age)],
        [dead("remediation.medik8s.io/fence-agents-remediation", age=age)],
        [dead(), request("SelfNodeRemediation", "b", age)],
        [dead(), request("FenceAgentsRemediation", "b-x7k2p", age, annotations=named)],
        [dead(), health_check({"resource": {"kind": "StorageBasedRemediation"}, "started": ago(age)})],
        [dead(), machine("m-b", "b"), metal3(age)],
        [dead(), machine("m-b", "b", annotations=REQUESTED | {POWER_ON_BY: ago(age - 20)})],
    ]


@pytest.mark.parametrize(
    ("fleet", "code"),
    [(fleet, "remediation-in-progress") for fleet in signs(5)]
    + [(fleet, "remediation-stalled") for fleet in signs(45)],
)
def test_a_dead_node_is_left_to_its_remediation_which_is_reported_if_it_stalls(fleet, code):
    (finding,) = check(*HEALTHY, *fleet, STUCK_POD).findings
    assert (finding.code, code in finding.codes, finding.remedy.command) == ("node-down", True, None)
    assert "delete" not in finding.remedy.summary.lower()
    harness = RehearsalHarness(*HEALTHY, *fleet, STUCK_POD)
    off = (harness.node("b").ref.id,)
    refusal = harness.refusal(FixIntent, "node/b", off=off)
    assert ("is being remediated" in refusal, "muster retire" in refusal) == (True, False)
    assert "is remediating it" in harness.refusal(RetireIntent, "b", off=off)


@pytest.mark.parametrize(
    ("others", "annotations", "code", "severity"),
    [
        ([metal3()], {}, "remediation-in-progress", "info"),
        ([metal3(50, lastRemediated=ago(3))], {}, "remediation-in-progress", "info"),
        ([metal3(50)], {}, "remediation-stalled", "warning"),
        ([], REQUESTED, "remediation-in-progress", "warning"),
        ([], REQUESTED | {POWER_ON_BY: "soon"}, "remediation-in-progress", "warning"),
        ([], REQUESTED | {POWER_ON_BY: ago(-10)}, "remediation-in-progress", "info"),
        ([], REQUESTED | {POWER_ON_BY: ago(10)}, "remediation-stalled", "warning"),
    ],
)
def test_a_node_that_was_deleted_on_purpose_does_not_cost_its_machine(others, annotations, code, severity):
    fleet = [*HEALTHY, machine_for("b", annotations=annotations), *others]
    (finding,) = check(*fleet).findings
    assert (list(finding.codes), finding.subject, finding.severity) == ([code], "machine/api/m-b", severity)
    assert "cannot be deleted" in RehearsalHarness(*fleet).refusal(RetireIntent, "b")


@pytest.mark.parametrize("phase", ["Failed", "Deleting machine"])
def test_a_remediation_that_has_given_up_is_reported_and_holds_nothing(phase):
    fleet = [*workers(), machine_for("w1"), machine_for("b"), metal3(phase=phase)]
    assert codes(*fleet) == [["remediation-stalled", "machine-without-node"]]
    assert RehearsalHarness(*fleet).run(RetireIntent, "b").status is OperationStatus.DONE


def test_an_escalation_outranks_the_request_that_timed_out():
    failed = request("SelfNodeRemediation", "b", 20, {"conditions": [{"type": "Succeeded", "status": "False"}]})
    assert codes(*HEALTHY, dead(), failed) == [["node-down", "remediation-stalled"]]
    second = request("FenceAgentsRemediation", "b")
    assert codes(*HEALTHY, dead(), failed, second) == [["node-down", "remediation-in-progress"]]


@pytest.mark.parametrize(
    "fleet",
    [
        [
            node("b"),
            request("FenceAgentsRemediation", "b", 90, {"conditions": [{"type": "Succeeded", "status": "True"}]}),
        ],
        [node("b"), health_check()],
        [node("b"), machine("m-b", "b"), with_meta(metal3(90), namespace="other")],
        [node("b"), machine("m-b", "b", deleting=1, annotations=REQUESTED)],
        [request("SelfNodeRemediation", "long-gone", 90)],
    ],
)
def test_what_is_over_or_is_for_another_machine_is_not_a_remediation(fleet):
    assert codes(*HEALTHY, *fleet) == []


def test_a_bare_metal_machine_is_not_given_up_while_its_remediations_are_unread():
    metal = machine("m-b", "b", annotations={"metal3.io/BareMetalHost": "api/b"})

    def advice(complete):
        findings = check(*HEALTHY, metal, complete=complete).findings
        return findings[0].remedy.summary

    assert "delete the Machine" in advice(complete=True)
    assert advice(complete=False).startswith("First see whether a Metal3Remediation")


def test_providers_are_not_asked_to_judge_a_node_that_is_being_remediated():
    records = read(list_of(node("a"), dead("medik8s.io/remediation"))).node_records()
    assert [record.is_remediated for record in records.nodes] == [False, True]


@pytest.mark.parametrize("fleet", signs(45))
@pytest.mark.parametrize("anonymise", [False, True])
def test_a_saved_snapshot_keeps_every_sign(fleet, anonymise):
    copy = saved(read(list_of(*HEALTHY, *fleet), complete=True), anonymise=anonymise)
    assert [list(finding.codes) for finding in api.check(copy).findings] == [["node-down", "remediation-stalled"]]


def test_a_machine_of_cluster_api_is_kept_through_its_power_cycle_too():
    def of_node(host):
        spec, status = {"providerID": f"aws:///a/i-{host}"}, {"nodeRef": {"name": host, "uid": f"uid-{host}"}}
        return cluster_api_machine(name=f"m-{host}", spec=spec, status=status)

    fleet = [*workers(), of_node("w1"), of_node("w2"), of_node("b")]
    assert codes(*fleet, metal3(50)) == [["remediation-stalled"]]
    for host in ("b", "w1"):
        assert RehearsalHarness(*fleet).refusal(RetireIntent, host) == ""
        assert "Metal3 is remediating it" in RehearsalHarness(*fleet, metal3(name=f"m-{host}")).refusal(
            RetireIntent, host
        )
