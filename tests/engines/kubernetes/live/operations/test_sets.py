"""`scale` and `roll` on a real API server, with the lab's stand-in for the Machine controllers."""

import pytest

from tests.engines.kubernetes.live.operations.fleets import EMPTY, FULL, create_fleet, serving
from tests.labs.kubernetes import machines, objects
from tests.labs.kubernetes.machine_controller import MachineController
from tests.labs.processes import wait_for

pytestmark = pytest.mark.kubernetes


def made_from(image):
    return {"spec": {"template": {"spec": {"providerSpec": {"value": {"ami": image}}}}}}


def fleet(lab):
    """The set's count, its Machines' images, and the names of the Nodes."""
    images = [machine["spec"]["providerSpec"]["value"]["ami"] for machine in lab.api.list("Machine")]
    count = lab.api.get("MachineSet", "pool", machines.NAMESPACE)["spec"]["replicas"]
    return count, images, {node["metadata"]["name"] for node in lab.api.list("Node")}


def with_defaults(value):
    return {"deviceIndex": 0, "userDataSecret": {"name": "worker-user-data"}, "metadataServiceOptions": {}} | value


def test_a_machine_set_is_scaled_from_zero_rolled_and_scaled_down(lab, operator):
    pool = lab.create(machines.machine_set("pool", 0))
    lab.api.patch(pool, made_from("old"))
    with MachineController(lab, webhook=with_defaults) as controller:
        operator.run("scale", "pool", "2")
        assert fleet(lab) == (2, ["old", "old"], {"pool-1", "pool-2"})
        lab.create(objects.workload("Deployment", "web", replicas=2))
        lab.wait_until_ready("web", 2)

        lab.api.patch(pool, made_from("new"))
        for _ in range(2):
            operator.run("roll", "pool")
            assert fleet(lab) == (2, ["new", "new"], {"pool-3", "pool-4"})

        operator.run("scale", "pool", "1")
        count, images, nodes = fleet(lab)
        assert (count, images) == (1, ["new"])
        wait_for(lambda: serving(lab, "web") == [*nodes] * 2, "both pods to be on the last node")
    assert list(controller.destroyed.values()) == [[], [], []]


def test_openshift_4_11_deletes_the_machine_that_was_drained(lab, operator):
    create_fleet(lab, web=1)
    with MachineController(lab, release=(4, 11)) as controller:
        retiring = operator.start("retire", EMPTY)
        wait_for(lambda: controller.destroyed, "a machine to be destroyed")
        assert list(controller.destroyed) == [EMPTY]
        assert retiring.wait(120) == 0
    assert serving(lab, "web") == [FULL]


def test_a_relabelled_machine_is_retired_without_its_set_and_a_paused_set_is_left_alone(lab, operator):
    pool = lab.create(machines.machine_set("pool", 1))
    lab.api.patch(pool, made_from("old"))
    with MachineController(lab) as controller:
        first = wait_for(lambda: lab.api.get("Machine", "pool-1", machines.NAMESPACE), "a Machine")
        lab.api.patch(first, {"metadata": {"labels": dict.fromkeys(pool["spec"]["selector"]["matchLabels"])}})
        wait_for(lambda: len(lab.api.list("Machine")) == 2, "its replacement")
        operator.run("retire", "pool-1", "--max-out", "2")
        lab.api.patch(pool, {"status": {"authoritativeAPI": "ClusterAPI"}}, "status")
        assert "it is paused" in operator.run("scale", "pool", "2", exits=1)
        assert fleet(lab) == (1, ["old"], {"pool-2"})
    assert list(controller.destroyed) == ["pool-1"]


def labelled(labels):
    return {"spec": {"template": {"spec": {"metadata": {"labels": labels}}}}}


def test_a_roll_goes_on_only_if_new_machines_get_the_daemon_sets_that_ran_on_the_old(
    lab, operator, tmp_path, monkeypatch
):
    config = tmp_path / "muster.toml"
    config.write_text('version = 1\n[sets.pool]\nhealth = { join_within = "5s" }\n')
    monkeypatch.setattr(lab.kubelets, "stays_unready", lambda pod: pod["metadata"]["name"].startswith("broken"))
    pool = lab.create(machines.machine_set("pool", 0))
    for change in (made_from("old"), labelled({"role": "edge"})):
        lab.api.patch(pool, change)
    with MachineController(lab):
        operator.run("scale", "pool", "2")
        lab.create(
            objects.workload("DaemonSet", "ingress", nodeSelector={"role": "edge"}),
            objects.workload("DaemonSet", "pinned", nodeSelector={objects.HOSTNAME: "pool-1"}),
        )
        lab.wait_until_ready("ingress", 2)
        lab.wait_until_ready("pinned", 1)

        for change in (made_from("new"), labelled({"role": None})):
            lab.api.patch(pool, change)
        said = operator.run("roll", "pool", "--config", config, exits=1)
        assert "--accept system:daemonset/default/ingress" in said
        assert fleet(lab) == (2, ["old", "old"], {"pool-1", "pool-2"})

        lab.create(objects.workload("DaemonSet", "broken"))
        wait_for(lambda: len(lab.pods("broken")) == 2, "the broken pods")
        lab.api.patch(pool, labelled({"role": "edge"}))
        operator.run("roll", "pool")
        assert fleet(lab) == (2, ["new", "new"], {"pool-4", "pool-5"})
        assert serving(lab, "ingress") == ["pool-4", "pool-5"]
