"""The model of kube-scheduler: which nodes can take a pod, and every reason why the others cannot.

The real scheduler takes one node at a time, stops at the first filter that fails, and scores the nodes that are left.
That hides a node's second problem, and is too slow to repeat for every pod of every drain. Here each filter looks at
all nodes at once. A set of nodes is an integer with one bit for each, and a filter yields an `Objection` for each of
the pod's requirements, holding the nodes that fail it. The feasible nodes are those in no objection. Scoring is not
modelled: callers assume that the scheduler may choose any feasible node.

A pod is first put through `admission`, unless it is stored already. The filters read a `Fleet`, which holds the nodes
and their pods, and never change it. Only `place` does, and it must be given a fork.

An objection is either a failure or unknown, as when a kind was not read or a feature is not modelled. `feasible`
excludes the nodes of both, and `rejected_nodes` includes only failures. A node in neither set is undecided, so missing
data is never reported as a fit.

For example, a pod needs 2 CPUs and `disk=ssd`. Of nodes 0 to 2, node 0 has no such label, and nodes 0 and 1 are full.
The objections hold 0b001 and 0b011, so `feasible` is 0b100, and `muster why` can give both reasons for node 0.
"""

from collections.abc import Callable, Iterable, Iterator

from msgspec import structs

from muster.engines.common.node_bitset import NodeSet
from muster.engines.kubernetes.objects.quantity import QuantityError
from muster.engines.kubernetes.scheduler.affinity_filters import affinity, anti_affinity, spread
from muster.engines.kubernetes.scheduler.device_filters import devices
from muster.engines.kubernetes.scheduler.fleet import Fleet
from muster.engines.kubernetes.scheduler.node_filters import selected_nodes, selectors, taints, tolerated_nodes
from muster.engines.kubernetes.scheduler.objections import (
    Cause,
    Objection,
    objecting_nodes,
    rejected_nodes,
    undecided_objection,
)
from muster.engines.kubernetes.scheduler.pod_info import PodInfo
from muster.engines.kubernetes.scheduler.resource_filters import nodes_with_room, ports, resources
from muster.engines.kubernetes.scheduler.unknown_operators import with_known_operators
from muster.engines.kubernetes.scheduler.volume_binding import bind
from muster.engines.kubernetes.scheduler.volume_filters import attach_limits, volumes
from muster.text.wording import listed, quoted

Filter = Callable[[Fleet, PodInfo], Iterable[Objection]]


def _unmodelled(_: Fleet, replica: PodInfo) -> Iterator[Objection]:
    spec = replica.spec
    if spec.unknown_fields:
        wanted = f"whatever {listed([f'spec.{name}' for name in spec.unknown_fields])} asks for"
        yield undecided_objection(Cause.SELECTOR, wanted, f"muster does not know {listed(spec.unknown_fields)}")
    if spec.scheduling_gates:
        names = listed([gate.name for gate in spec.scheduling_gates])
        yield undecided_objection(Cause.SELECTOR, "no scheduling gate", f"held by: {names}")
    if spec.scheduler_name not in ("", "default-scheduler") and not spec.node_name:
        wanted = f"scheduler {quoted(spec.scheduler_name)}"
        yield undecided_objection(Cause.SELECTOR, wanted, "muster models only the default one")


# A pod that names its node is never seen by the scheduler, and meets only the kubelet's checks.
_KUBELET: tuple[Filter, ...] = (taints, selectors, resources, ports, volumes, devices, _unmodelled)
_SCHEDULER: tuple[Filter, ...] = (*_KUBELET, attach_limits, affinity, anti_affinity, spread)


def objections(fleet: Fleet, replica: PodInfo) -> list[Objection]:
    """Every check that some node does not pass. Their text is valid only until the fleet is changed."""
    return [found.within(fleet.everywhere) for found in _all(fleet, replica) if found.nodes & fleet.everywhere]


def feasible(fleet: Fleet, replica: PodInfo) -> NodeSet:
    """The nodes that pass every check. It runs only the filters that concern the pod, and stops once none is left."""
    spec = replica.spec
    if spec.node_name or replica.refusals or fleet.nominated_nodes or with_known_operators(fleet, replica)[1]:
        return fleet.everywhere & ~objecting_nodes(_all(fleet, replica))
    try:
        nodes = tolerated_nodes(fleet, replica) & selected_nodes(fleet, replica) & nodes_with_room(fleet, replica)
        for run_filter in _concerning(replica) if nodes else ():
            for objection in run_filter(fleet, replica):
                if not (nodes := nodes & ~objection.nodes):
                    return 0
    except QuantityError:
        return 0
    return nodes


def _concerning(replica: PodInfo) -> list[Filter]:
    spec = replica.spec
    found: list[Filter] = [ports, anti_affinity, devices, _unmodelled]
    if spec.affinity.pod_affinity.required:
        found.append(affinity)
    if spec.topology_spread_constraints:
        found.append(spread)
    return [*found, volumes, attach_limits] if spec.volumes else found


def place(fleet: Fleet, replica: PodInfo, node: int) -> None:
    bind(fleet, replica, node)
    fleet.add(replica, node)


def _all(fleet: Fleet, replica: PodInfo) -> list[Objection]:
    replica, unchecked = with_known_operators(fleet, replica)
    found = [*_checks(fleet, replica), *unchecked]
    nominated = () if replica.spec.node_name else _for_nominated(fleet, replica, found)
    return [*replica.refusals, *found, *nominated]


def _checks(fleet: Fleet, replica: PodInfo) -> Iterator[Objection]:
    for run_filter in _KUBELET if replica.spec.node_name else _SCHEDULER:
        try:
            yield from run_filter(fleet, replica)
        except QuantityError as error:
            yield undecided_objection(Cause.ROOM, "amounts that can be read", str(error))


def _for_nominated(fleet: Fleet, replica: PodInfo, found: list[Objection]) -> Iterator[Objection]:
    """A node must also pass with the pods that are nominated for it, unless their priority is lower."""
    for node, nominated in fleet.nominated():
        ahead = [
            pod for pod in nominated if pod.priority >= replica.priority and pod.pod.subject != replica.pod.subject
        ]
        if ahead:
            later = fleet.fork()
            for other in ahead:
                later.add(other, node)
            reported = {(seen.cause, seen.result) for seen in found if seen.nodes >> node & 1}
            for objection in _checks(later, replica):
                if (
                    objection.nodes >> node & 1
                    and (objection.cause, objection.result) not in reported
                    and _is_run(objection, replica, found)
                ):
                    yield _once_nominated(objection, node)


def _is_run(objection: Objection, replica: PodInfo, found: list[Objection]) -> bool:
    """The scheduler skips pod affinity, a nominated pod's too, where no term of any other pod affects this one."""
    if objection.cause is not Cause.ANTI_AFFINITY:
        return True
    return bool(replica.affinity_terms() or replica.anti_affinity_terms() or rejected_nodes(found, Cause.ANTI_AFFINITY))


def _once_nominated(objection: Objection, node: int) -> Objection:
    return structs.replace(
        objection, nodes=1 << node, observed=lambda _: f"{objection.observed(node)}, counting nominated pods"
    )
