"""Scale up, delete Nodes by hand, scale down: no machine, instance or node is left over, on any provider."""

from functools import partial

import pytest

from muster.cli.main import main
from tests.labs.kubernetes import machines, objects
from tests.labs.kubernetes.machine_controller import MachineController
from tests.stories import clusters, platforms
from tests.stories.operators import Operator, sampling

pytestmark = [pytest.mark.kubernetes, pytest.mark.slow]

PLATFORMS = {
    "process": platforms.processes,
    "command": platforms.cloud,
    "launch-template": partial(platforms.ec2, group=False),
    "group": partial(platforms.ec2, group=True),
    "gce-template": partial(platforms.gce, kind="template"),
    "gce-group": partial(platforms.gce, kind="zonal"),
}


def play(cluster, operator):
    operator.run("scale", "web", 1, "--yes")
    cluster.deploy(2)
    cluster.lab.create(objects.workload("DaemonSet", "logs"))
    first = cluster.nodes()
    with sampling(cluster) as samples:
        operator.run("scale", "web", 3, "--yes")
        operator.assert_in_order(3)
        cluster.lab.wait_until_ready("logs", 3)
        added = [node for node in cluster.lab.api.list("Node") if node["spec"]["providerID"] not in first]
        cluster.lab.kubectl("delete", "node", *(node["metadata"]["name"] for node in added))
        operator.run("scale", "web", 1, "--yes")
    operator.assert_in_order(1)
    assert (cluster.nodes(), min(samples)) == (first, 2)


@pytest.mark.parametrize("kind", PLATFORMS)
def test_instances_whose_nodes_were_deleted_are_destroyed(kind):
    with clusters.kubernetes() as cluster, PLATFORMS[kind](cluster) as platform:
        play(cluster, Operator(cluster, platform))


def test_machines_whose_nodes_were_deleted_finish_deleting():
    with clusters.kubernetes(openshift=True) as cluster:
        machine_set = machines.machine_set("web", 0)
        machine_set["spec"]["template"]["spec"] = {}
        cluster.lab.create(machine_set)
        with MachineController(cluster.lab) as controller:
            play(cluster, Operator(cluster, None))
        assert [machine["spec"]["providerID"] for machine in cluster.lab.api.list("Machine")] == cluster.nodes()
        assert len(controller.destroyed) == 2


@pytest.mark.libvirt
def test_domains_whose_nodes_were_deleted_are_destroyed_with_their_volumes(monkeypatch):
    # Imported late, so that the tests can be collected where libvirt is not installed.
    from tests.providers.libvirt.fake_host import URI, LibvirtHarness

    def run_here(*arguments):
        """The test driver's state lasts one process."""
        monkeypatch.setattr("sys.argv", ["muster", *map(str, arguments), *cluster.flags])
        with pytest.raises(SystemExit) as ended:
            main()
        assert not ended.value.code

    rig = LibvirtHarness(monkeypatch)
    with clusters.kubernetes() as cluster, clusters.booting(cluster, host := platforms.Libvirt(rig, URI)):
        operator = Operator(cluster, host)
        monkeypatch.setattr(operator, "run", run_here)
        for name, value in operator.environment.items():
            monkeypatch.setenv(name, value)
        play(cluster, operator)
    # A destroyed domain leaves only the empty volume that spends its token.
    assert rig.volumes() == ["gone", "gone", "qcow2", "seed"]
