"""What `muster` asks of an engine in order to forecast drains, and the limit on how many nodes may be out."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol, runtime_checkable

from msgspec import Struct

from muster.model.finding import Unknown
from muster.model.forecast import Forecast, MoveTime, ReplicaMove
from muster.model.spare import Headroom
from muster.model.what_if import WhatIf

_PERCENT_OUT = 20


def max_nodes_out(size: int, limit: int | None) -> int:
    """How many nodes of a pool of this size may be out. The operator's own limit overrides the percentage."""
    return limit or max(1, size * _PERCENT_OUT // 100)


class NodePool(Struct, frozen=True, kw_only=True):
    name: str
    nodes: frozenset[str]
    out: frozenset[str]
    """Down, cordoned or draining, for any reason and by anyone."""
    is_control_plane: bool = False
    limit: int | None = None
    """Overrides the percentage. It does not apply to the control plane."""

    @property
    def most_out(self) -> int:
        return 1 if self.is_control_plane else max_nodes_out(len(self.nodes), self.limit)

    def allows(self, nodes: Iterable[str]) -> bool:
        """Whether these may be taken out. A node that is out already costs nothing more."""
        further = self.nodes.intersection(nodes) - self.out
        return not further or len(self.out) + len(further) <= self.most_out


class ServingReplicas(Struct, frozen=True, gc=False):
    """How much of a workload's service comes from one node."""

    subject: str
    group: str
    """Of a Nomad job, whose task groups serve apart. Otherwise it is empty."""
    here: int
    total: int


MANY_PENDING_REPLICAS = 100
"""More waiting replicas than this are placed once, ahead of any drain's, and not afresh in each simulation."""

_LARGE_FAILURE, _LARGE_FLEET = 150, 200


def is_large_failure(forecast: Forecast, fleet_size: int) -> bool:
    """Whether there is time to confirm only a few ways out. Each suggested change should then do all that it can."""
    return forecast.moves + forecast.missing > _LARGE_FAILURE or fleet_size > _LARGE_FLEET


class Forecaster(Protocol):
    """A cluster on which drains can be simulated. No method changes it, and nodes go by their names in reports."""

    @property
    def pools(self) -> Mapping[str, NodePool]:
        """Every node, with its pool."""

    @property
    def unread_nodes(self) -> Unknown | None:
        """Set if the cluster may have more nodes than were read."""

    def named(self, target: str) -> str:
        """The node that an operator means. Raises `InputError` unless there is exactly one."""

    def selected(self, selector: str) -> Sequence[str]:
        """The nodes that a label selector such as `zone=a,tier!=db` picks."""

    def grouped_by(self, key: str) -> Mapping[str, str]:
        """The value of each node that has one: for `zone`, for `pool`, or for any key that a selector takes."""

    def fail(self, nodes: Sequence[str]) -> Forecast:
        """Forecasts what the controllers do by themselves if these nodes die together. It leaves `ways_out` empty."""

    def drain(self, nodes: Sequence[str], *, gives_back: bool = False) -> Forecast:
        """Forecasts the drain of these nodes together. It leaves `ways_out` empty.

        If the nodes will be given back, `unplaced` covers every way that it can end, and marks the temporary ones.
        """

    def replica_moves(self, nodes: Sequence[str]) -> Sequence[ReplicaMove]:
        """What becomes of each replica on these nodes, in the outcome that `drain` describes."""

    def move_times(self, nodes: Sequence[str]) -> Mapping[str, MoveTime]:
        """How long a replica takes to leave these nodes and to serve again, by its workload's subject."""

    def serving_on(self, node: str) -> Sequence[ServingReplicas]:
        """The serving replicas that a drain of this node stops, by workload. It simulates nothing."""

    def nodes_short_of_room(self, nodes: Sequence[str]) -> Sequence[str]:
        """Those with a replica that the others may leave no room for. Without any, `drain` is quick."""

    def after(self, nodes: Sequence[str]) -> "Forecaster":
        """The cluster once these nodes have been drained and given back."""

    def headroom(self) -> Headroom:
        """It costs about as much as a forecast of every node."""

    def supposing(self, what_if: WhatIf) -> "Forecaster":
        """The cluster as the what-if changes it before any node is drained."""

    def with_nodes(self, count: int, like: str) -> "Forecaster":
        """The cluster with more healthy nodes, empty but for what runs on every node."""

    def scale_up_candidates(self, forecast: Forecast) -> Sequence[str]:
        """A few dissimilar nodes, of which more might help this drain or failure. The likeliest comes first."""

    def suggested_changes(self, forecast: Forecast) -> Iterable[tuple[str, "Forecaster"]]:
        """Changes to a budget, rule or node that might help, smallest first: each in words, and the cluster with it."""


@runtime_checkable
class ComparesNodes(Protocol):
    """A forecaster whose scheduler favours empty nodes, and that can tell which nodes could take each other's place."""

    def likenesses(self) -> Mapping[str, int]:
        """Equal for nodes that no replica could tell apart if they were empty. Some nodes may be left out."""

    def is_empty(self, node: str) -> bool:
        """Whether a drain would move nothing."""

    def can_move_whole(self, node: str) -> bool:
        """Whether an empty node like it would take all its replicas, and then be just as this one is now."""


@runtime_checkable
class ScreensWaves(Protocol):
    """A forecaster that can end a search at the first sign of harm."""

    def is_hopeless(self, nodes: Sequence[str]) -> bool:
        """Whether a wave that is short of room is not worth a `drain`. False promises nothing."""
