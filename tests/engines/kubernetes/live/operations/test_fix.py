"""On a real control plane, `fix` and `retire` take each incident from its finding to a clean `check`."""

import shlex

import pytest

from tests.engines.kubernetes.live.operations.fleets import EMPTY, FULL, create_fleet, serving
from tests.labs.kubernetes import incidents, machines, objects
from tests.labs.kubernetes.machine_controller import MachineController
from tests.labs.processes import wait_for

pytestmark = pytest.mark.kubernetes


@pytest.fixture
def controller(lab, request):
    with MachineController(lab, getattr(request, "param", (4, 18))) as controller:
        yield controller


def remedy_of(finding):
    program, *arguments = shlex.split(finding["remedy"]["command"])
    assert (program, arguments[0]) == ("muster", "fix")
    return arguments


def names(lab, kind):
    return [manifest["metadata"]["name"] for manifest in lab.api.list(kind)]


def test_orphan_machines_are_fixed(lab, operator):
    incidents.healthy_cluster(lab)
    incidents.scale_up(lab)
    incidents.scale_down_leaving_machines(lab)
    incidents.set_release(lab, incidents.OLD_RELEASE)
    lab.let_pass(minutes=20)
    with MachineController(lab, incidents.OLD_RELEASE) as controller:
        first, *others = operator.findings()
        assert [finding["code"] for finding in (first, *others)] == ["machine-node-gone"] * len(incidents.SPARES)
        assert "last seen running" in operator.run(*remedy_of(first))
        assert len(controller.destroyed) == 1
        operator.run("fix", *(finding["subject"] for finding in others))
    assert sorted(controller.destroyed) == incidents.SPARES
    assert operator.findings() == []


def test_since_4_4_lost_nodes_hold_no_machine_so_only_the_controller_is_blamed(lab, operator):
    incidents.healthy_cluster(lab)
    incidents.scale_up(lab)
    incidents.scale_down_leaving_machines(lab)
    incidents.lose_kubelet(lab, "worker-c")
    incidents.delete_machine(lab, "worker-c")
    stuck = incidents.drain_dead_node(lab, "worker-c")
    incidents.set_release(lab, (4, 18))
    lab.let_pass(minutes=20)
    codes = {subject: found["code"] for found in operator.findings() for subject in (found["subject"], *found["alike"])}
    for node in ("ssd-1", "worker-c"):
        assert codes[f"machine/{machines.NAMESPACE}/{incidents.machine_name(node)}"] == "machine-deletion-stalled"
        assert "machine controller is running" in operator.run("fix", incidents.machine_name(node), exits=1)
    assert operator.writes == []

    with MachineController(lab, (4, 18)) as controller:
        wait_for(lambda: not any(map(objects.is_terminating, lab.api.list("Machine"))), "the Machines to go")
    assert sorted(controller.destroyed["worker-c"]) == sorted(stuck)
    assert set(incidents.SPARES) < controller.destroyed.keys()


def test_a_node_that_metal3_has_deleted_for_a_power_cycle_keeps_its_machine(lab, operator):
    create_fleet(lab)
    lab.create(objects.definition("Metal3Remediation"))
    wait_for(lambda: lab.kubectl("get", "metal3remediations", check=False).returncode == 0, "the kind to be served")
    machine = incidents.machine_of(lab, EMPTY)
    request = objects.manifest("Metal3Remediation", incidents.machine_name(EMPTY), machines.NAMESPACE)
    request = lab.create(objects.owned_by(machine, request))
    lab.kubelets.kill(EMPTY)
    lab.api.delete(objects.node(EMPTY))
    assert "Metal3 is remediating it" in operator.run("retire", EMPTY, exits=1)
    assert "is being remediated" in operator.run("fix", incidents.machine_name(EMPTY), exits=1)
    lab.let_pass(minutes=45)
    assert [finding["code"] for finding in operator.findings()] == ["remediation-stalled"]
    assert operator.writes == []
    lab.api.delete(request)


def test_a_pending_request_is_approved_only_if_it_passes_every_check(lab, operator):
    incidents.healthy_cluster(lab)
    incidents.request_serving_certificate(lab, "worker-b", extra_hosts=["bank.example.com"])
    lab.let_pass(minutes=10)
    assert "bank.example.com" in operator.run("fix", "csr/csr-pending", exits=1)
    assert operator.writes == []

    lab.kubectl("delete", "csr", "csr-pending")
    incidents.request_serving_certificate(lab, "worker-c")
    (finding,) = operator.findings()
    operator.run(*remedy_of(finding))
    wait_for(lambda: lab.api.get("CertificateSigningRequest", "csr-pending")["status"].get("certificate"), "signing")
    assert operator.findings() == []


@pytest.mark.parametrize("controller", [incidents.OLD_RELEASE], indirect=True)
def test_the_endless_drain_of_a_dead_node_ends_once_its_machine_is_said_to_be_off(lab, operator, controller):
    incidents.healthy_cluster(lab)
    incidents.add_worker(lab, "worker-d")
    incidents.lose_kubelet(lab, "worker-c")
    incidents.delete_machine(lab, "worker-c")
    incidents.drain_dead_node(lab, "worker-c")
    incidents.set_release(lab, incidents.OLD_RELEASE)
    lab.let_pass(minutes=25)
    (finding,) = operator.findings()

    assert "--machine-is-off worker-c" in operator.run("fix", finding["subject"], exits=1)
    assert operator.writes == []
    operator.run("fix", finding["subject"], "--machine-is-off", "worker-c")

    wait_for(lambda: not incidents.machine_of(lab, "worker-c"), "the Machine to finish deleting")
    lab.wait_until_ready("alertmanager", 3)
    assert (controller.destroyed, operator.findings()) == ({"worker-c": []}, [])


def test_retiring_shrinks_the_machine_set_by_that_machine_and_only_once(lab, operator, controller):
    create_fleet(lab)
    lab.create(objects.workload("Deployment", "web", replicas=2))
    lab.wait_until_ready("web", 2)
    # Left to itself, the MachineSet would take the other.
    operator.run("retire", EMPTY)
    operator.run("retire", EMPTY)
    assert (controller.destroyed, serving(lab, "web")) == ({EMPTY: []}, [FULL, FULL])
    assert (names(lab, "Node"), names(lab, "Machine")) == ([FULL], [incidents.machine_name(FULL)])
    assert lab.api.list("MachineSet")[0]["spec"]["replicas"] == 1
    assert operator.findings() == []
