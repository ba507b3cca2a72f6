"""Proves that a replica will find room, wherever the scheduler puts the other replicas of a drain.

Call a node closed to the replica once it no longer fits there. Suppose that every other arrival is as large as the
largest of them, and is placed so as to close as many nodes as possible. A node that has room for the replica and n of
the largest takes n + 1 arrivals to close. If closing every node takes more arrivals than there are, one stays open.
For example, three nodes with 5, 3 and 1 CPUs free take 3 + 2 + 1 arrivals of 2 CPUs to close to a replica of 1 CPU, so
it is sure of a node in a drain of up to six replicas, itself included.

The bound errs one way only: False means that nothing was proved, and the drain is then simulated. Each engine's
`forecast/capacity_bound.py` works out which replicas compete, and which can close a node whatever room it has.
"""

from collections.abc import Callable, Mapping
from typing import Protocol, TypeVar

from muster.engines.common.node_bitset import NodeSet

Resource = TypeVar("Resource")


class FreeAmounts(Protocol):
    def at_least(self, amount: int) -> NodeSet: ...


def one_node_stays_open(
    nodes: NodeSet,
    requests: Mapping[Resource, int],
    *,
    arrivals: int,
    largest: Mapping[Resource, int],
    conflicts: int,
    fragile: NodeSet,
    free: Callable[[Resource], FreeAmounts],
) -> bool:
    """`nodes` fit the replica now, and `arrivals` counts the replicas that may go to them, this one included.

    A single arrival can close any node if it is one of the `conflicts`, as by taking a port. Any single arrival may
    close a `fragile` node, which has a limit other than these resources.
    """
    needed, depth = nodes.bit_count(), 0
    nodes &= ~fragile
    limits = [(free(resource), amount, largest[resource]) for resource, amount in requests.items()]
    while needed < arrivals and nodes.bit_count() > conflicts:
        depth += 1
        for left, amount, step in limits:
            nodes &= left.at_least(amount + depth * step)
        # At worst, the conflicts go to the nodes with the most room.
        needed += max(0, nodes.bit_count() - conflicts)
    return needed >= arrivals
