"""The cluster with more nodes, or as a drain leaves it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace as changed
from itertools import count, islice

from msgspec.structs import replace

from muster.model.nodeset import NodeSet, members
from muster.nomad.forecast.choices import Packing
from muster.nomad.forecast.drain import Drain
from muster.nomad.forecast.eviction import Treatment
from muster.nomad.forecast.run import Arrival, played
from muster.nomad.forecast.scene import Scene
from muster.nomad.objects.allocation import (
    Allocation,
    DeploymentStatus,
)
from muster.nomad.objects.node import Node
from muster.nomad.placement.placing import openings, replica_of


def with_copies(scene: Scene, copies: int, like: int) -> Scene:
    cluster = scene.cluster
    taken = {node.name for node in cluster.nodes} | cluster.node_by_id.keys()
    names = (name for number in count(1) if (name := f"new-{number}") not in taken)
    nodes = (*cluster.nodes, *(copy_of(cluster.nodes[like], name) for name in islice(names, copies)))
    grown = scene.on(changed(cluster, nodes=nodes))
    return _with_system_jobs(grown, grown.fleet.everywhere & ~scene.fleet.everywhere)


def given_back(drain: Drain) -> Scene:
    scene, cluster = drain.scene, drain.scene.cluster
    run = played(drain, Packing())
    batch = (it for workload, them in drain.ours.items() if workload.treatment is Treatment.KILLED for it in them)
    gone = {replica.allocation.id for replica in (*run.stopped, *batch) if replica.allocation}
    nodes = list(cluster.nodes)
    for index in members(drain.nodes):
        nodes[index] = replace(nodes[index], drain=False, scheduling_eligibility="eligible")
    # A stopped allocation is kept, as Nomad keeps it: batch work that was killed is then not taken to be waiting.
    kept = (replace(it, client_status="complete") if it.id in gone else it for it in cluster.allocations)
    after = changed(cluster, nodes=tuple(nodes), allocations=(*kept, *_allocations(scene, run.arrivals)))
    return _with_system_jobs(scene.on(after), drain.nodes)


def copy_of(node: Node, name: str) -> Node:
    def own(table: dict[str, str] | None) -> dict[str, str] | None:
        return table and {key: name if key.startswith("unique.") else value for key, value in table.items()}

    return replace(
        node,
        id=name,
        name=name,
        status="ready",
        drain=False,
        scheduling_eligibility="eligible",
        address=node.address and name,
        http_addr=node.http_addr and f"{name}:4646",
        attributes=own(node.attributes),
        meta=own(node.meta),
        # A dynamic volume, and the volume of one replica, are not part of a machine's image.
        host_volumes={key: it for key, it in (node.host_volumes or {}).items() if not it.id and not key.endswith("]")},
    )


def _with_system_jobs(scene: Scene, nodes: NodeSet) -> Scene:
    fleet, arrivals = scene.fleet.fork(), []
    system = (it for it in scene.workloads.values() if it.job.type == "system" and not it.job.stop and it.count)
    for ask in sorted((workload.ask for workload in system), key=lambda ask: -ask.priority):
        for index in list(openings(fleet, ask, nodes)):
            arrivals.append(Arrival(index, replica_of(ask, fleet.hosts[index], 0)))
            fleet.add_replica(index, arrivals[-1].holding)
    if not arrivals:
        return scene
    return scene.on(changed(scene.cluster, allocations=(*scene.cluster.allocations, *_allocations(scene, arrivals))))


def _allocations(scene: Scene, arrivals: Iterable[Arrival]) -> Iterator[Allocation]:
    for number, arrival in enumerate(arrivals, len(scene.cluster.allocations)):
        held = arrival.holding
        yield Allocation(
            id=f"forecast-{number}",
            name=f"{held.job[1]}.{held.group}[{held.index}]",
            namespace=held.job[0],
            job_id=held.job[1],
            task_group=held.group,
            node_id=scene.cluster.nodes[arrival.node].id,
            client_status="running",
            desired_status="run",
            deployment_status=DeploymentStatus(healthy=True),
            allocated_resources=held.as_allocated(),
        )
