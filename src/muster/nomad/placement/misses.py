"""Groups the nodes by the needs that they miss, and ranks the groups."""

from collections.abc import Sequence
from typing import TypeAlias

from muster.model.nodeset import NodeSet
from muster.nomad.placement.fleet import Fleet
from muster.nomad.placement.need import Cause, Need

Miss: TypeAlias = tuple[tuple[Need, ...], NodeSet]


def nearest_first(fleet: Fleet, needs: Sequence[Need]) -> list[Miss]:
    """A node in scope is nearer than any outside it, and one that only lacks room is nearest."""

    def distance(miss: Miss) -> tuple[bool, int, int, int]:
        causes = [need.cause for need in miss[0]]
        return Cause.SCOPE in causes, sum([not it.is_room for it in causes]), len(causes), -miss[1].bit_count()

    return sorted(fleet.by_failures(needs, fleet.everywhere).items(), key=distance)


def easiest_first(fleet: Fleet, needs: Sequence[Need], among: NodeSet) -> list[Miss]:
    """By how many changes a fix would take. One of them may be to the job's scope."""
    misses = [miss for miss in fleet.by_failures(needs, among).items() if miss[0]]
    return sorted(misses, key=lambda miss: (len({need.cause for need in miss[0]}), len(miss[0]), -miss[1].bit_count()))
