"""The nodes that a replacement fits before any drain begins, found once for all drains.

`fast_path.py` counts on them, so a pod has none here if an eviction could rule one out, or if placing another pod could
rule out more than the node that it lands on. One spread constraint is allowed for, by a set for each of its domains.
"""

from collections.abc import Sequence

from msgspec import Struct

from muster.engines.common.node_bitset import NodeSet
from muster.engines.kubernetes.forecast.capacity_bound import Demand
from muster.engines.kubernetes.forecast.simulation_state import (
    Replacement,
    SimulationState,
)
from muster.engines.kubernetes.scheduler.affinity_filters import required_spreads
from muster.engines.kubernetes.scheduler.device_filters import shares_devices_across_nodes
from muster.engines.kubernetes.scheduler.feasibility import feasible
from muster.engines.kubernetes.scheduler.fleet import CORDON, Fleet
from muster.engines.kubernetes.scheduler.node_filters import selected_nodes, tolerates
from muster.engines.kubernetes.scheduler.objections import EVERYWHERE
from muster.engines.kubernetes.scheduler.pod_info import AffinityTerm, PodInfo


class CandidateNodes(Struct, frozen=True):
    by_domain: Sequence[NodeSet]
    """The ready nodes that it fits, ignoring spread: one set for each spread domain. Empty if that proves nothing."""
    wide_terms: Sequence[AffinityTerm]
    """Its anti-affinity terms that keep others out of more than one node."""
    is_spread: bool = False
    fewest: int = 0
    """How many nodes the smallest of those sets has."""
    unready_nodes: NodeSet = 0
    """The nodes that it fits, and on which it would not start."""
    reach: NodeSet = EVERYWHERE
    """It is placed on no other node, unless room is freed there."""


class CandidateNodeCache:
    def __init__(self, state: SimulationState) -> None:
        self.state = state
        self._known: dict[Replacement, CandidateNodes] = {}
        self._demands: dict[Replacement, Demand] = {}

    def of(self, replacement: Replacement) -> CandidateNodes:
        if (found := self._known.get(replacement)) is None:
            found = self._known[replacement] = self._find(replacement.replica)
        return found

    def demand(self, replacement: Replacement) -> Demand:
        if (found := self._demands.get(replacement)) is None:
            found = self._demands[replacement] = Demand.of(self.state.fleet, replacement.replica)
        return found

    def _find(self, replica: PodInfo) -> CandidateNodes:
        state, spec = self.state, replica.spec
        wide = self._wide(replica.anti_affinity_terms())
        spreads = required_spreads(replica)
        if (
            wide
            or spec.node_name
            or spec.affinity.pod_affinity.required
            or tolerates(replica, CORDON)
            or self._wide(state.fleet.anti_affinity_terms_against(replica))
            or (spec.volumes and self._competes_for_volumes(replica))
            or shares_devices_across_nodes(state.fleet, replica)
            or len(spreads) > 1
            or any(spread.min_domains > 1 for spread in spreads)
        ):
            return CandidateNodes((), wide)
        reach = feasible(state.fleet, replica.with_spec(topology_spread_constraints=()) if spreads else replica)
        nodes, unready = reach & ~state.unready & ~state.new_node_set, reach & state.unready
        if not spreads:
            return CandidateNodes((nodes,), wide, fewest=nodes.bit_count(), unready_nodes=unready, reach=reach)
        if not (state.cluster.is_complete("Pod") and state.cluster.is_complete("Node")):
            return CandidateNodes((), wide)
        by_domain = [nodes & domain for domain in spread_domains(state.fleet, replica)]
        fewest = min(map(int.bit_count, by_domain), default=0)
        return CandidateNodes(by_domain, wide, is_spread=True, fewest=fewest, unready_nodes=unready, reach=reach)

    def _wide(self, terms: Sequence[AffinityTerm]) -> list[AffinityTerm]:
        return [term for term in terms if not self.state.is_per_node(term.topology_key)]

    def _competes_for_volumes(self, replica: PodInfo) -> bool:
        claims = (self.state.fleet.objects.claim(replica, key) for key, _ in replica.claims())
        return any(
            claim and (not claim.spec.volume_name or "ReadWriteOncePod" in claim.spec.access_modes) for claim in claims
        )


def spread_domains(fleet: Fleet, replica: PodInfo) -> list[NodeSet]:
    """Those that its one spread constraint may count."""
    [spread] = required_spreads(replica)
    counted = selected_nodes(fleet, replica) if spread.node_affinity_policy == "Honor" else EVERYWHERE
    domains = fleet.labels.values(spread.topology_key)
    return [domain for value, domain in domains.items() if value is not None and domain & counted]
