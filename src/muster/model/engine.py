"""What `muster` asks of an engine."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, Protocol, TypeAlias

from msgspec import Struct

from muster.model.applied import Applied
from muster.model.control import Control, Rehearsal
from muster.model.document import Document, TextFile, UnreadableFile
from muster.model.key_value_store import KeyValueStore
from muster.model.rule import Rule
from muster.model.snapshot import Snapshot, WorkloadFile
from muster.model.thresholds import Thresholds

ProgressCallback: TypeAlias = Callable[[str, int, int | None], None]
"""Is given what is being read or forecast, how many so far, and of how many if that is known. Any thread calls it."""


def no_progress(_what: str, _count: int, _total: int | None) -> None:
    """The `ProgressCallback` for when nobody is at a terminal."""


class ConnectionOptions(Struct, frozen=True, kw_only=True):
    """How to reach a live cluster."""

    environ: Mapping[str, str]
    kubeconfig: str | None = None
    context: str | None = None
    region: str | None = None
    """Nomad's. It takes the place of NOMAD_REGION."""
    probe: bool = False
    """Whether addresses found in the cluster's data may be dialled."""
    timeout: float = 30.0
    """Seconds to wait for each reply."""
    only_for: tuple[str, ...] | None = None
    """The only names that will be asked about. What cannot bear on them need not be read."""
    for_forecasts: bool = True
    """False if only findings will be asked for. What only a forecast uses need not be read then."""
    only_draining: tuple[str, ...] = ()
    """The only nodes whose drain will be forecast, if those are known."""


class ClusterWatcher(Protocol):
    """A live cluster that is followed with read access alone. One thread at a time may use it."""

    @property
    def identity(self) -> str | None:
        """The cluster's name in a journal. None if the account may not read it."""

    @property
    def has_changes(self) -> bool:
        """Whether anything has changed since the last call of `observe`."""

    @property
    def needs_restart(self) -> bool:
        """Whether to start afresh, to find what no watch shows: a newly installed kind, or a new permission."""

    def observe(self) -> Snapshot:
        """The cluster as it is now. Raises `ClusterError` rather than give what may be out of date."""

    def close(self) -> None: ...


class SnapshotBuilder(Protocol):
    """Gathers one engine's documents into a snapshot."""

    def add(self, document: Document) -> bool:
        """Takes a document in, or returns False if it is not this engine's."""

    def add_text(self, text: TextFile) -> bool:
        """The same for a paste, a log or any other text."""

    def add_damage(self, damage: UnreadableFile) -> None:
        """Called on every builder. What the file might have held becomes unknown, and the answer names the file."""

    def snapshot(self, *, complete: bool, now: datetime | None) -> Snapshot: ...


class Engine(Protocol):
    """Each engine's `engine` module is one of these."""

    def rules(self) -> Sequence[Rule[Any]]:
        """All that `check` applies."""

    def codes_about(self, kind: str) -> Sequence[str]:
        """Of the rules that examine this kind of subject."""

    def configured_by(self, connection: ConnectionOptions) -> str | None:
        """The flag, variable or file that points at a cluster of this engine, if any does."""

    def address(self, connection: ConnectionOptions) -> str:
        """Of the live cluster, without credentials."""

    def reader(self) -> SnapshotBuilder: ...

    def knows_layout(self, text: TextFile) -> bool:
        """Whether the text has one of this engine's tables, statuses or logs, and not just one of its messages."""

    def read_live(
        self, connection: ConnectionOptions, progress: ProgressCallback, now: datetime | None
    ) -> Snapshot: ...

    def watcher(self, connection: ConnectionOptions) -> ClusterWatcher: ...

    def control(self, connection: ConnectionOptions, progress: ProgressCallback, thresholds: Thresholds) -> Control: ...

    def rehearsal(self, snapshot: Snapshot, thresholds: Thresholds) -> Rehearsal:
        """A simulated cluster that starts as one of this engine's snapshots."""

    def apply(
        self, snapshot: Snapshot, files: Sequence[WorkloadFile], thresholds: Thresholds
    ) -> tuple[Snapshot, Applied]:
        """One of this engine's snapshots as it would be with all these manifests or jobs applied."""

    def store(self, connection: ConnectionOptions) -> KeyValueStore: ...
