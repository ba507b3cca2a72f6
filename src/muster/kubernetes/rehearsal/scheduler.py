"""Chooses nodes by the placement model, and keeps its fleet in step with the store."""

from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from muster.kubernetes.forecast.scene import Scene
from muster.kubernetes.forecast.victims import victims
from muster.kubernetes.objects.node import Node
from muster.kubernetes.objects.pod import Pod
from muster.kubernetes.operating.store import Store
from muster.kubernetes.placement.capacity import room_for
from muster.kubernetes.placement.fleet import Fleet
from muster.kubernetes.placement.objection import refusing
from muster.kubernetes.placement.preemption import preemptable
from muster.kubernetes.placement.replica import Replica
from muster.kubernetes.placement.scheduler import feasible, objections, place
from muster.model.nodeset import NodeSet, members
from muster.model.thresholds import Thresholds
from muster.model.timeline import Timeline

_NODES_SCORED = 16
"""The real scheduler too scores only some nodes of a large cluster, and goes on from where it stopped."""


class Choice(NamedTuple):
    node: str
    victims: list[Pod]


class Scheduler:
    """Its fleet is built when a pod first needs a node. After that a change costs only itself."""

    def __init__(self, store: Store, timeline: Timeline, thresholds: Thresholds) -> None:
        self._store, self._timeline, self._thresholds = store, timeline, thresholds
        self._next = 0
        self.has_news = True
        """Whether a pod that found no node might find one now."""

    @cached_property
    def _scene(self) -> Scene:
        return Scene(self._store.cluster(self._timeline.now), self._thresholds)

    @cached_property
    def fleet(self) -> Fleet:
        return self._scene.fleet.fork()

    def choose(self, replica: Replica) -> Choice | None:
        fleet = self.fleet
        # A check that cannot be told is one that the operator has accepted, or the operation would not have begun.
        if nodes := feasible(fleet, replica) or fleet.everywhere & ~refusing(objections(fleet, replica)):
            return Choice(fleet.labels.names[self._roomiest(nodes)], [])
        # A node that was removed still counts as an empty domain, until the fleet is built again.
        misleads = replica.spec.topology_spread_constraints and fleet.everywhere != fleet.labels.everywhere
        if misleads:
            self.start_over()
            return self.choose(replica)
        if self._scene.may_preempt(replica):
            for node in preemptable(fleet, replica, objections(fleet, replica)):
                return Choice(fleet.labels.names[node], [it.pod for it in victims(self._scene, fleet, replica, node)])
        return None

    def seat(self, replica: Replica) -> None:
        """For a pod that has its node."""
        if (node := self._number(replica.spec.node_name)) is not None:
            place(self.fleet, replica, node)

    def unseat(self, pod: Pod) -> None:
        self.has_news = True
        if (node := self._number(pod.spec.node_name)) is not None:
            for replica in self.fleet.on(node):
                if replica.pod.subject == pod.subject:
                    self.fleet.remove(replica, node)

    def retaint(self, node: Node) -> None:
        self.has_news = True
        if (number := self._number(node.name)) is None:
            return
        fleet, bit = self.fleet, 1 << number
        fleet.cordoned = fleet.cordoned & ~bit | (bit if node.spec.unschedulable else 0)
        fleet.taints = {taint: rest for taint, on in fleet.taints.items() if (rest := on & ~bit)}
        for taint in node.spec.taints:
            if taint.effect in ("NoSchedule", "NoExecute"):
                fleet.taints[taint.timeless] = fleet.taints.get(taint.timeless, 0) | bit

    def start_over(self) -> None:
        """The fleet is built again when a pod next needs a node."""
        self.has_news = True
        if "fleet" in vars(self):
            del self.fleet, self._scene

    def forget(self, node: Node) -> None:
        self.has_news = True
        if (number := self._number(node.name)) is not None:
            self.fleet.everywhere &= ~(1 << number)

    def _number(self, name: str) -> int | None:
        return self.fleet.labels.number.get(name) if "fleet" in vars(self) else None

    def _roomiest(self, nodes: NodeSet) -> int:
        ahead = nodes >> self._next << self._next
        scored = list(islice(chain(members(ahead), members(nodes & ~ahead)), _NODES_SCORED))
        self._next = scored[-1] + 1
        return max(scored, key=room_for(self.fleet, "cpu").left)
