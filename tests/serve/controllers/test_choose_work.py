"""The cluster's own sets need no declaring for the commands, but the controllers touch only those that are named."""

from datetime import timedelta

import pytest

from muster.config.schema import ServeSettings
from muster.engines.kubernetes.rehearsal.simulated_cluster import SimulatedCluster
from muster.model.sets import SetPolicy
from muster.model.thresholds import Thresholds
from muster.operations.journal.sqlite import SqliteJournal
from muster.operations.runner import OperationRunner
from muster.operations.simulated_providers import rehearsal_environment
from muster.serve.controllers.choose_work import decide_round
from muster.serve.controllers.round_inputs import read_round_inputs
from muster.serve.controllers.set_size_and_repair import MachineRepair
from tests.engines.kubernetes.builders import of
from tests.engines.kubernetes.kubectl_json import list_of, read, with_meta
from tests.engines.kubernetes.rehearsal.harness import machine_for, machine_set, worker
from tests.engines.kubernetes.rehearsal.test_machine_owners import fleet
from tests.serve.serve_harness import EVERYTHING


def work_with_a_dead_node(node, named):
    owner, *machines = machine_set(*map(machine_for, "vwxyz"))
    openshift = [with_meta(owner, name="workers"), *(of("MachineSet", "workers", machine) for machine in machines)]
    items = list_of(*fleet().values(), *openshift, *(item for name in "vwxyz" for item in worker(name)))
    cluster = SimulatedCluster(read(items, complete=True).cluster, Thresholds())
    cluster.power_off(cluster.observe().node_named(node).ref)
    began = cluster.observe().now
    while cluster.observe().now < began + timedelta(minutes=2):
        cluster.wait(timedelta(minutes=1))
    environment = rehearsal_environment(cluster, policies={name: SetPolicy(name=name) for name in named})
    runner, settings = OperationRunner(environment, SqliteJournal(), "bot", Thresholds()), ServeSettings(**EVERYTHING)
    since = dict.fromkeys(read_round_inputs(runner, settings, {}).unhealthy_since, began - timedelta(days=1))
    assert len(since) == 1
    work = decide_round(read_round_inputs(runner, settings, since), settings).work
    return {queue: type(item) for queue, item in work.items() if queue.startswith("set/")}


@pytest.mark.parametrize(
    ("name", "node", "if_named"),
    [("workers", "v", {"set/workers": MachineRepair}), ("md", "a", {"set/md": MachineRepair}), ("general", "k", {})],
    ids=["MachineSet", "MachineDeployment", "NodePool"],
)
def test_a_set_that_muster_toml_does_not_name_is_never_repaired(name, node, if_named):
    assert work_with_a_dead_node(node, {"workers", "md", "general"} - {name}) == {}
    assert work_with_a_dead_node(node, [name]) == if_named
