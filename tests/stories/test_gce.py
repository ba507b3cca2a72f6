"""The story of a set on Compute Engine, and what only happens there: a group that recreates an instance."""

import pytest

from tests.labs.processes import wait_for
from tests.stories import clusters, platforms
from tests.stories.operators import Operator, sampling

pytestmark = pytest.mark.slow

NOMAD = pytest.param(clusters.nomad, marks=pytest.mark.nomad, id="nomad")
KUBERNETES = pytest.param(clusters.kubernetes, marks=pytest.mark.kubernetes, id="kubernetes")
REPLICAS = 2


@pytest.mark.parametrize("kind", ["template", "regional"])
@pytest.mark.parametrize("engine", [NOMAD, KUBERNETES])
def test_a_set_grows_rolls_heals_and_shrinks_under_a_service(engine, kind):
    with engine() as cluster, platforms.gce(cluster, kind=kind) as machines:
        operator = Operator(cluster, machines, size=3, max_surge=3)
        operator.run("scale", "web", 3, "--yes")
        cluster.deploy(REPLICAS)
        old = machines.left()
        machines.release()
        operator.declare()
        with sampling(cluster) as before:
            operator.run("roll", "web", "--yes", "--max-out", 3)
        operator.assert_in_order(3)
        assert not old & machines.left()

        victim, old = cluster.busiest(), machines.left()
        with operator.serving() as server:
            server.wait_for("leading")
            machines.lab.cut_power(victim)
            server.wait_for("done")
        wait_for(lambda: len(cluster.serving()) == REPLICAS, "the service to recover")
        operator.assert_in_order(3)
        assert victim not in machines.left()
        # A regional group may put the new machine in another zone. One more is then replaced, to even the zones out.
        assert len(old - machines.left()) <= (2 if kind == "regional" else 1)

        with sampling(cluster) as after:
            operator.run("scale", "web", 1, "--yes", "--max-out", 2)
        operator.assert_in_order(1)
        assert min(before + after) >= REPLICAS - 1
        assert machines.lab.redistributed == []
        policies = (group["updatePolicy"] for group in machines.lab.groups.values())
        assert all(policy["instanceRedistributionType"] == "PROACTIVE" for policy in policies)


@pytest.mark.parametrize("engine", [NOMAD, KUBERNETES])
def test_an_instance_that_its_group_recreated_can_be_replaced(engine):
    with engine() as cluster, platforms.gce(cluster, kind="zonal") as machines:
        machines.lab.groups["web"]["instanceLifecyclePolicy"]["defaultActionOnFailure"] = "REPAIR"
        operator = Operator(cluster, machines)
        operator.run("scale", "web", 1, "--yes")
        cluster.deploy(1)
        [instance] = machines.left()
        with machines.lab.holding():
            machines.lab.cut_power(instance)
            wait_for(lambda: not cluster.serving(), "the node to be missed", 120)
        wait_for(cluster.serving, "the recreated instance to serve", 120)
        if engine is clusters.nomad:
            # A client with a new disk has a new ID.
            [old] = (node["ID"] for node in cluster.lab.get("/v1/nodes") if node["Status"] == "down")
            operator.run("fix", f"node/{old}", "--yes")
        machines.release()
        operator.run("roll", "web", "--yes")
        operator.assert_in_order(1)
        assert instance not in machines.left()


@pytest.mark.parametrize("engine", [NOMAD, KUBERNETES])
def test_a_repair_destroys_no_work_on_an_instance_that_its_group_brings_back(engine):
    with engine() as cluster, platforms.gce(cluster, kind="zonal") as machines:
        machines.lab.groups["web"]["instanceLifecyclePolicy"]["defaultActionOnFailure"] = "REPAIR"
        operator = Operator(cluster, machines)
        operator.run("scale", "web", 2, "--yes")
        cluster.deploy(REPLICAS)
        cluster.kill_agent(victim := cluster.busiest())
        # A kubelet comes back to its cordoned Node. A Nomad client is a new node, which may have work.
        is_new_node = engine is clusters.nomad
        with operator.serving() as server:
            server.wait_for("stopped" if is_new_node else "done")
        assert (victim in machines.left(), len(machines.lab.asked("instances.stop"))) == (is_new_node, 1)
        wait_for(lambda: len(cluster.serving()) == REPLICAS, "the service to recover")


@pytest.mark.nomad
def test_instances_whose_clients_died_and_were_purged_are_destroyed():
    with clusters.nomad() as cluster, platforms.gce(cluster, kind="zonal") as machines:
        operator = Operator(cluster, machines)
        operator.run("scale", "web", 1, "--yes")
        cluster.deploy(REPLICAS)
        first, [kept] = machines.left(), cluster.lab.get("/v1/nodes")
        operator.run("scale", "web", 3, "--yes")
        for instance in machines.left() - first:
            cluster.kill_agent(instance)
        for node in cluster.lab.get("/v1/nodes"):
            if node["ID"] != kept["ID"]:
                cluster.lab.put(f"/v1/node/{node['ID']}/purge")
        with sampling(cluster) as samples:
            operator.run("scale", "web", 1, "--yes")
        operator.assert_in_order(1)
        assert (machines.left(), min(samples)) == (first, REPLICAS)
