"""What keeps one replica off every node."""

from collections.abc import Sequence
from functools import cached_property

from muster.model.nodeset import NodeSet, first
from muster.nomad.placement.fleet import Fleet
from muster.nomad.placement.misses import Miss, nearest_first
from muster.nomad.placement.need import Need


class Refusal:
    """Of the whole fleet, so that the drains of a full cluster can share it."""

    def __init__(self, fleet: Fleet, needs: Sequence[Need]) -> None:
        self._fleet, self.needs = fleet, needs
        self.undecided = fleet.undecided(needs)

    def nearest(self, among: NodeSet) -> str:
        for needs, nodes in self._misses:
            if nodes := nodes & among:
                index, need = first(nodes), needs[0]
                name, host = self._fleet.cluster.node_names[index], self._fleet.hosts[index]
                return f"It needs {need.wanted}; the nearest miss is {name} ({need.observed(host)})."
        return "No other node is left."

    @cached_property
    def _misses(self) -> Sequence[Miss]:
        return [miss for miss in nearest_first(self._fleet, self.needs) if miss[0]]
