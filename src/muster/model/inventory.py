"""What lasts from one reading of a cluster to the next, in the form in which `diff` compares it."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Protocol

from msgspec import Struct


class NodeAspect(StrEnum):
    HEALTH = "health"
    CORDON = "cordon"
    VERSION = "version"
    CAPACITY = "capacity"
    TAINT = "taint"
    ZONE = "zone"
    POOL = "pool"
    LABEL = "label"
    MACHINE = "machine"
    """The hardware or instance behind the node."""


class InventoryNode(Struct, frozen=True, kw_only=True):
    name: str
    """As in reports."""
    id: str = ""
    """Empty if it was not read."""
    existed_at: datetime | None = None
    """A time by which it had joined."""
    aspects: Mapping[NodeAspect, Mapping[str, str]]
    """Only those that were read. One with a single value has it under the empty key. Values may be secrets."""


class ClusterTraits(Struct, frozen=True, kw_only=True):
    """What tells one cluster from another."""

    name: str
    """It never changes, though two clusters may share it. Empty if it was not read."""
    ids: frozenset[str]
    """Those of objects that no other cluster has."""
    outlasts_nodes: bool
    """Whether some of `ids` would remain if every node were replaced."""


class Inventory(Protocol):
    @property
    def nodes(self) -> Sequence[InventoryNode]: ...

    @property
    def traits(self) -> ClusterTraits: ...

    @property
    def cluster_ids(self) -> Sequence[str]:
        """A few IDs that no other cluster has. A later reading of this one is likely to share at least one."""

    def down_nodes(self) -> Mapping[str, Sequence[str]]:
        """By subject, those that the engine counts as down, each with the replicas that it had."""

    def stands_for(self, subject: str) -> str:
        """What stays the same when the subject is replaced, such as a pod's workload. Otherwise the subject."""

    def shown(self, aspect: NodeAspect, key: str, value: str) -> str:
        """A node's value as a report may have it."""
