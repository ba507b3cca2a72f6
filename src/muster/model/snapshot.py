"""What can be asked of one reading of a cluster, whichever engine it runs."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Protocol, TypeAlias

from msgspec import Struct

from muster.model.cluster_view import ClusterView
from muster.model.diagnosis import Diagnosis, ObjectCounts
from muster.model.document import Document, TextFile
from muster.model.finding import Unknown
from muster.model.forecaster import Forecaster
from muster.model.inventory import Inventory
from muster.model.thresholds import Thresholds
from muster.model.what_if import DrainOptions


class NodeRecord(Struct, frozen=True):
    """What an engine says of a node, to be compared with what providers say of their machines."""

    subject: str
    instance: str | None
    """The provider ID that it claims."""
    is_heard: bool
    """The engine has not given up on its agent."""
    is_remediated: bool = False
    """A health check is having it rebooted, so its machine may be off on purpose."""


class NodeRecords(Struct, frozen=True):
    nodes: tuple[NodeRecord, ...]
    unknown: Unknown | None = None
    """What may hide a node's claim to an instance."""


class WorkloadFile(Struct, frozen=True):
    """A job or manifests that have not been submitted."""

    origin: str
    documents: tuple[Document, ...]
    texts: tuple[TextFile, ...] = ()


Target: TypeAlias = str | WorkloadFile


class Withheld(Struct, frozen=True, kw_only=True):
    """What a saved snapshot hides."""

    names: bool = False
    """Whether names and addresses were replaced."""
    keys: tuple[str, ...] = ()
    """The labels and meta whose values were hidden, as a workload would spell them."""

    def with_keys(self, keys: Iterable[str], *, names: bool) -> "Withheld":
        """Once names are replaced no keys are listed, since they are names too."""
        return Withheld(names=True) if names or self.names else Withheld(keys=tuple(sorted({*self.keys, *keys})))


class Snapshot(Protocol):
    """Everything read from one cluster at one time. Its answers are pure: it reads nothing further."""

    @property
    def engine(self) -> str: ...

    @property
    def now(self) -> datetime | None: ...

    @property
    def read(self) -> ObjectCounts: ...

    @property
    def inputs(self) -> tuple[str, ...]:
        """The files and folders that it was read from."""

    @property
    def withheld(self) -> Withheld:
        """What was taken out when it was saved."""

    def copy(self, inputs: tuple[str, ...] = ()) -> "Snapshot":
        """With these inputs, if any. It shares the objects but no model, so another thread may use it."""

    def node_records(self) -> NodeRecords: ...

    def cluster_view(self, thresholds: Thresholds) -> ClusterView: ...

    def inventory(self, thresholds: Thresholds) -> Inventory: ...

    def limited_to(self, other: "Snapshot") -> "Snapshot":
        """As if it had read no more than `other`, of the same engine, did. Itself, if it read no more."""

    def check(self, thresholds: Thresholds) -> Diagnosis: ...

    def why(self, targets: Sequence[Target], thresholds: Thresholds) -> Diagnosis: ...

    def forecaster(self, options: DrainOptions, thresholds: Thresholds) -> Forecaster: ...
