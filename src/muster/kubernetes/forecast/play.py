"""One run of a drain: the steps that can come next, and what each does."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from itertools import islice
from typing import NamedTuple, Self

from muster.kubernetes.forecast.budgets import Allowance
from muster.kubernetes.forecast.eviction import may_evict
from muster.kubernetes.forecast.jobs import fails, fails_whole
from muster.kubernetes.forecast.replacements import renamed
from muster.kubernetes.forecast.scene import Mover, Scene, Successor
from muster.kubernetes.forecast.victims import victims
from muster.kubernetes.objects.pod import Pod
from muster.kubernetes.placement.eligibility import cordons
from muster.kubernetes.placement.fleet import Fleet
from muster.kubernetes.placement.objection import Objection
from muster.kubernetes.placement.preemption import preemptable
from muster.kubernetes.placement.replica import Replica
from muster.kubernetes.placement.scheduler import feasible, objections, place
from muster.model.nodeset import NodeSet, node_set

_MOST_PREEMPTION_CANDIDATES = 20


class Arrival(NamedTuple):
    replica: Replica
    node: int
    is_ready: bool


class Play:
    """Like `kubectl drain`, it cordons all the nodes and then empties them in turn, in rounds of evictions."""

    def __init__(
        self,
        scene: Scene,
        nodes: NodeSet,
        movers: Sequence[Mover],
        hopefuls: Iterable[Mover],
        foregone: Mapping[Mover, NodeSet] | None = None,
    ) -> None:
        """Pods whose choice is `foregone` neither take room nor free any, since nobody's fate hangs on that."""
        self.scene, self.nodes, self._foregone = scene, nodes, foregone or {}
        self.fleet: Fleet = scene.fleet.fork()
        self.fleet.cordon(nodes)
        self.staying = list(movers)
        """Not yet evicted, node by node."""
        self.gone: dict[str, Mover] = {}
        """Evicted or preempted, by subject."""
        self.waiting: list[Mover] = []
        self.arrived: dict[Mover, Arrival] = {}
        self.preempted: dict[Mover, Mover] = {}
        """Each victim, and whose room it became."""
        self.spent: dict[Allowance, int] = {}
        self.is_mid_round = True
        """A round evicts all that it can at once. The next comes 5 s later, when the scheduler has done its work."""
        for mover in hopefuls:
            self._join(mover)

    def fork(self) -> Self:
        other = copy(self)
        other.fleet, other.staying, other.waiting = self.fleet.fork(), list(self.staying), list(self.waiting)
        other.gone, other.arrived = dict(self.gone), dict(self.arrived)
        other.preempted, other.spent = dict(self.preempted), dict(self.spent)
        return other

    @property
    def position(self) -> Hashable:
        """Equal for two plays that have the same future."""
        arrived = sorted((id(mover.successor), it.node, it.is_ready) for mover, it in self.arrived.items())
        return frozenset(self.gone), tuple(arrived), self.is_mid_round

    def evictable(self) -> list[Mover]:
        """The pods of the node in hand that may go now."""
        return list(self._free_to_go(self.staying[0].pod.spec.node_name)) if self.staying else []

    def _free_to_go(self, node: str) -> Iterator[Mover]:
        for mover in self.staying:
            if mover.pod.spec.node_name != node:
                return
            if not mover.budgets or may_evict(mover.budgets, self.spent, is_ready=mover.is_serving):
                yield mover

    def refused(self) -> list[Mover]:
        return [it for it in self.staying if not may_evict(it.budgets, self.spent, is_ready=it.is_serving)]

    def evict(self, mover: Mover) -> None:
        self.staying.remove(mover)
        self._take_away(mover)
        self._end_failed_job(mover)
        self.is_mid_round = next(self._free_to_go(mover.pod.spec.node_name), None) is not None

    def made(self) -> list[Mover]:
        """Of the waiting, those whose new pod exists."""
        return [mover for mover in self.waiting if self.held_by(mover) is None]

    def held_by(self, mover: Mover) -> str | None:
        """The pod for which a StatefulSet waits before it makes this one again."""
        family, pod = mover.family, mover.pod
        if family is None or family.kind != "StatefulSet" or not pod.spec.node_name:
            return None
        if mover.lingers:
            return pod.metadata.name
        for number, elder in self.scene.elders(pod, family).items():
            if elder is None or not self._is_ready(elder):
                return f"{pod.metadata.name.rpartition('-')[0]}-{number}"
        return None

    def choices(self, mover: Mover) -> NodeSet:
        """Where the scheduler may put a waiting pod. It preempts only if there is no other way."""
        if (nodes := self._foregone.get(mover)) is not None:
            return nodes
        replica = successor_of(mover).replica
        nodes = feasible(self.fleet, replica)
        if nodes or not self.scene.may_preempt(replica):
            return nodes
        candidates = preemptable(self.fleet, replica, objections(self.fleet, replica))
        return node_set(islice(candidates, _MOST_PREEMPTION_CANDIDATES))

    def objections(self, mover: Mover) -> Sequence[Objection]:
        """Against a waiting pod. In a full cluster nothing moves, and thousands of drains ask about the same pods."""
        successor = successor_of(mover)
        replica, spreads = successor.replica, successor.replica.spec.topology_spread_constraints
        if not self.fleet.is_settled or (spreads and any(it.node_taints_policy == "Honor" for it in spreads)):
            return objections(self.fleet, replica)
        if successor.objections is None:
            successor.objections = objections(self.scene.fleet, replica)
        return (*successor.objections, *cordons(replica, self.nodes))

    def place(self, mover: Mover, node: int) -> None:
        replica = successor_of(mover).replica if mover in self._foregone else self._make_room(mover, node)
        self._arrive(mover, replica, node)
        self.waiting.remove(mover)
        self.is_mid_round = False

    def _join(self, hopeful: Mover) -> None:
        seat, replica = (self.scene.seats or {}).get(hopeful), successor_of(hopeful).replica
        if seat is not None and not self.nodes >> seat & 1:
            self._arrive(hopeful, replica, seat)
            return
        if seat is not None:
            self.fleet.remove(replica, seat)
        self.waiting.append(hopeful)

    def _arrive(self, mover: Mover, replica: Replica, node: int) -> None:
        # What kept the old pod from being ready is taken to ail the new one too, unless that was its node.
        old = self.fleet.labels.number.get(mover.pod.spec.node_name)
        is_sound = mover.is_serving or old is None or mover.pod.is_terminating or bool(self.scene.unfit >> old & 1)
        arrival = self.arrived[mover] = Arrival(replica, node, is_sound and not self.scene.unfit >> node & 1)
        self._spend(successor_of(mover).budgets, -arrival.is_ready)

    def _make_room(self, mover: Mover, node: int) -> Replica:
        replica = self._own_replica(mover)
        if self.scene.may_preempt(replica) and not feasible(self.fleet, replica) >> node & 1:
            for victim in victims(self.scene, self.fleet, replica, node):
                self._preempt(victim, node, mover)
        place(self.fleet, replica, node)
        return replica

    def _own_replica(self, mover: Mover) -> Replica:
        replica = successor_of(mover).replica
        if any(volume.ephemeral for volume in replica.spec.volumes) and mover.pod.spec.node_name:
            return renamed(self.fleet, replica, f"{mover.pod.metadata.name}-new")
        return copy(replica)

    def _take_away(self, mover: Mover) -> None:
        pod = mover.pod
        self.gone[pod.subject] = mover
        self._spend(mover.budgets, mover.is_serving)
        node = self.fleet.labels.number[pod.spec.node_name]
        for replica in () if mover.lingers or mover in self._foregone else self.fleet.on(node):
            if replica.pod is pod:
                self.fleet.remove(replica, node)
        if mover.successor:
            self.waiting.append(mover)

    def _preempt(self, victim: Replica, node: int, by: Mover) -> None:
        mover = next((mover for mover, it in self.arrived.items() if it.replica is victim), None)
        if mover:
            self._spend(successor_of(mover).budgets, self.arrived.pop(mover).is_ready)
            self.fleet.remove(victim, node)
            self.waiting.append(mover)
            return
        if victim.pod.is_waiting:
            self.fleet.remove(victim, node)
            return
        mover = self.scene.mover(victim.pod)
        kin = [it for it in self.gone.values() if it.family is mover.family]
        job = mover.family.controller if mover.family and mover.family.kind == "Job" else None
        if job and fails(job, mover.pod, len(kin) + 1):
            mover.successor = None
        mover.lingers = None
        self.staying = [it for it in self.staying if it.pod is not victim.pod]
        self.preempted[mover] = by
        self._take_away(mover)
        self._end_failed_job(mover)

    def _end_failed_job(self, mover: Mover) -> None:
        """A Job that has failed deletes its other pods, wherever they are and whatever their budgets allow."""
        family = mover.family
        if family is None or family.kind != "Job" or family.controller is None or mover.successor:
            return
        evicted = sum(it.family is family and not it.pod.is_finished for it in self.gone.values())
        if mover.pod.is_finished or not fails_whole(family.controller, evicted):
            return
        self.staying = [it for it in self.staying if it.family is not family]
        for pod in family.pods:
            node = self.fleet.labels.number.get(pod.spec.node_name)
            if node is not None and pod.subject not in self.gone and self.scene.family(pod) is family:
                other = self.scene.mover(pod)
                other.successor, other.lingers = None, other.lingers if self.nodes >> node & 1 else None
                self._take_away(other)

    def _spend(self, budgets: Iterable[Allowance], count: int) -> None:
        for budget in budgets:
            self.spent[budget] = self.spent.get(budget, 0) + count

    def _is_ready(self, pod: Pod) -> bool:
        if gone := self.gone.get(pod.subject):
            return gone in self.arrived and self.arrived[gone].is_ready
        if pod.is_waiting:
            return any(mover.pod is pod and it.is_ready for mover, it in self.arrived.items())
        return self.scene.kubelets.is_serving(pod)


def successor_of(mover: Mover) -> Successor:
    """Asked of a mover that waits or has arrived."""
    assert mover.successor
    return mover.successor
