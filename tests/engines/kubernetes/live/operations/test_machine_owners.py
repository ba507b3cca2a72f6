"""`retire` and `scale` through Cluster API and Karpenter, on a real API server and with the roles that ship."""

import signal

import pytest
import yaml

from tests.command import muster
from tests.engines.kubernetes.live.operations.fleets import serving
from tests.labs.kubernetes import machine_owners, objects
from tests.labs.kubernetes.lab import Lab
from tests.labs.kubernetes.machine_owners import MachineOwners, claimed_node, node_claim, record
from tests.labs.kubernetes.muster_user import ROLES, USER, MusterUser, grant_roles
from tests.labs.processes import wait_for

pytestmark = pytest.mark.kubernetes


@pytest.fixture
def fleet(version, tmp_path):
    """A MachineDeployment that has no Machine, and the Machine of a control plane that shows whose Cluster it is."""
    (tmp_path / "lab").mkdir()
    with Lab(tmp_path / "lab", token_users=[USER]) as lab:
        lab.create(*machine_owners.definitions(version))
        lab.kubectl("wait", "--for=condition=Established", "crd", "--all")
        grant_roles(lab)
        owners = MachineOwners(lab, version)
        owners.create(record("Cluster", machine_owners.CLUSTER, version))
        deployment = owners.create(record("MachineDeployment", "md", version, spec={"replicas": 0}))
        owners.create(record("MachineSet", "md-1", version, deployment, spec={"replicas": 0}))
        owners.create(machine_owners.machine("control", None, version))
        control = machine_owners.machine_node("control")
        control["metadata"]["labels"]["node-role.kubernetes.io/control-plane"] = ""
        control["spec"]["taints"] = [{"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}]
        lab.kubelets.register(control)
        with owners, MusterUser(lab, tmp_path / "journal") as operator:
            yield lab, owners, operator


def retire_with_kills(operator, node, *paths):
    """Kills it before and after each write to these paths, and returns how often that was."""
    command, kills = ["retire", node], 0
    while True:
        process = operator.start(*command, killed=lambda _, path: any(part in path for part in paths))
        if (code := process.wait(120)) != -signal.SIGKILL:
            assert code == 0
            return kills
        command, kills = ["resume"], kills + 1


def serve_from_a_node_claim(lab):
    lab.create(objects.manifest("NodePool", "general", spec={}), node_claim("general-x", "claimed"))
    lab.kubelets.register(claimed_node("claimed"))
    lab.create(objects.workload("Deployment", "web", replicas=2))
    lab.wait_until_ready("web", 2)


@pytest.mark.parametrize("version", ["v1beta2"])
def test_a_node_claim_and_a_machine_are_retired_empty(fleet):
    lab, owners, operator = fleet
    serve_from_a_node_claim(lab)
    operator.run("scale", "md", "2")
    operator.run("retire", "claimed", "m2")
    assert (owners.destroyed, lab.api.list("NodeClaim")) == ({"claimed": [], "m2": []}, [])
    assert owners.list("MachineDeployment")[0]["spec"]["replicas"] == 1
    assert serving(lab, "web") == ["m1", "m1"]


@pytest.mark.slow
@pytest.mark.parametrize("version", ["v1beta1"])
def test_only_drained_machines_go_however_often_muster_is_killed(fleet):
    lab, owners, operator = fleet
    serve_from_a_node_claim(lab)
    operator.run("scale", "md", "3")
    assert retire_with_kills(operator, "claimed", "/nodeclaims/") == 2
    assert (owners.destroyed, lab.api.list("NodeClaim")) == ({"claimed": []}, [])

    # Left to itself, the set would take m1.
    assert retire_with_kills(operator, "m3", "/machines/", "/machinedeployments/") == 4
    assert owners.destroyed == {"claimed": [], "m3": []}
    assert owners.list("MachineDeployment")[0]["spec"]["replicas"] == 2

    operator.run("scale", "md", "1")
    (last,) = {"m1", "m2"} - owners.destroyed.keys()
    assert list(owners.destroyed.values()) == [[], [], []]
    wait_for(lambda: serving(lab, "web") == [last, last], "both pods to be on the last node")


@pytest.mark.parametrize("version", ["v1beta2"])
def test_a_role_that_lacks_the_sets_costs_only_the_answers_about_sets(fleet):
    lab, owners, operator = fleet
    owners.create(record("MachineSet", "solo", spec={"replicas": 2}))
    wait_for(lambda: lab.api.get("Node", "m2"), "the set's nodes")
    operator.run("retire", "m2")
    assert owners.destroyed == {"m2": []}

    [role] = yaml.safe_load_all((ROLES / "read-only.yaml").read_text())
    for rule in role["rules"]:
        if rule["apiGroups"] == [machine_owners.GROUP]:
            rule["resources"] = ["machines", "machinehealthchecks"]
    lab.api.patch(role, {"rules": role["rules"]})
    question = ("auth", "can-i", "list", f"clusters.{machine_owners.GROUP}")
    wait_for(lambda: lab.kubectl(*question, user=USER, check=False).returncode, "the older role")
    assert operator.findings() == []
    listing = muster("sets", "--engine", "kubernetes", "--kubeconfig", operator.relay.kubeconfig)
    assert (listing.exit_code, "read-only.yaml" in listing.stdout) == (3, True)
    assert "were not read" in operator.run("scale", "solo", "2", exits=2)
