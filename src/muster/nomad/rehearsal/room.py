"""Keeps the placement model in step with the store, one node at a time."""

from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from muster.nomad.cluster import Cluster
from muster.nomad.forecast.preemption import clearings
from muster.nomad.objects.allocation import AllocatedResources, Allocation
from muster.nomad.operating.store import GroupKey, Store, group_key
from muster.nomad.placement.ask import Ask, ask_of
from muster.nomad.placement.fleet import Fleet
from muster.nomad.placement.holding import holding_of, holds_room
from muster.nomad.placement.host import Dimension, Host
from muster.nomad.placement.placing import next_needs, openings, replica_of

_MOST_OFFERED = 12


class Room:
    def __init__(self, cluster: Cluster, store: Store) -> None:
        self._store = store
        self._fleet = Fleet.of(cluster)
        self._positions = {node.id: index for index, node in enumerate(cluster.nodes)}
        self._asks: dict[GroupKey, Ask] = {}
        self._stale: dict[str, None] = {}

    def touch(self, node_id: str) -> None:
        """The node, or what runs on it, has changed."""
        self._stale[node_id] = None

    def find(self, key: GroupKey, number: int, only: str | None = None) -> tuple[str, Sequence[Allocation]] | None:
        """A node for one more allocation, with those that it preempts. Nomad packs nodes, but keeps siblings apart."""
        self._catch_up()
        fleet, ask = self._fleet, self._ask(key)
        among = fleet.everywhere if only is None else 1 << self._positions[only]
        if offered := [fleet.hosts[it] for it in islice(openings(fleet, ask, among, number=number), _MOST_OFFERED)]:
            best = min(offered, key=lambda host: (_siblings(host, ask), host.free[Dimension.MEMORY]))
            return best.node.id, ()
        config = fleet.cluster.scheduler
        if config and config.preempts_for(self._store.jobs[key[0]].type):
            for index, victims in clearings(fleet, next_needs(fleet, ask, number), ask.priority, among):
                node_id, doomed = fleet.hosts[index].node.id, {((it.job, it.group), it.index) for it in victims}
                there = self._store.allocations_on(node_id)
                return node_id, [it for it in there if it.is_wanted and (group_key(it), it.index) in doomed]
        return None

    def take(self, key: GroupKey, number: int, node_id: str) -> AllocatedResources:
        self._catch_up()
        index = self._positions[node_id]
        holding = replica_of(self._ask(key), self._fleet.hosts[index], number)
        self._fleet.add_replica(index, holding)
        return holding.as_allocated()

    def _ask(self, key: GroupKey) -> Ask:
        if key not in self._asks:
            job = self._store.jobs[key[0]]
            group = next(it for it in job.task_groups or () if it.name == key[1])
            self._asks[key] = ask_of(job, group, self._fleet.catalog)
        return self._asks[key]

    def _catch_up(self) -> None:
        for node_id in self._stale:
            if (index := self._positions.get(node_id)) is not None:
                self._fleet.change(1 << index, self._as_stored)
        self._stale.clear()

    def _as_stored(self, host: Host) -> Host:
        store = self._store
        # A purged node keeps its place in the fleet, as one that takes no work.
        node = store.nodes.get(host.node.id) or replace(host.node, status="down")
        live = (it for it in store.allocations_on(node.id) if holds_room(it, host.quirks))
        held = (holding_of(it, store.jobs, host.quirks) for it in live)
        return host.as_node(node).holding(held)


def _siblings(host: Host, ask: Ask) -> int:
    return sum((it.job, it.group) == (ask.job, ask.group) for it in host.holdings)
