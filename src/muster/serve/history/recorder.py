"""Keeps the history of the cluster that `muster serve` watches, and publishes it for the pages and the notifier.

Every process adds each of its readings to a history in memory, so none depends on a disk or a store to have one. The
holder of the record's lease also writes it: at each change, twice a minute to show that it was still watching, and when
it exits. The others adopt what it writes. So replicas agree, and one that takes over has missed nothing.

An address may lead to another cluster tomorrow, as a forwarded port does. A history therefore holds IDs of its cluster,
and each reading is added only to a history with which it shares one.
"""

import hashlib
import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from muster.app.engine_registry import pick_engine
from muster.app.wiring import Context
from muster.model.errors import MusterError, UnavailableError
from muster.model.finding_history import CurrentHistory, FindingHistory
from muster.model.key_value_store import KeyValueStore
from muster.model.serve_event import EventLevel, ServeEvent
from muster.serve.cached_snapshot import CachedSnapshot
from muster.serve.event_log import EventDeduplicator, EventSink
from muster.serve.history.recording import ClusterReading, with_reading
from muster.serve.history.shared_record import FileRecord, SharedRecord, StoreRecord, readable_files
from muster.serve.snapshot_cache import SnapshotCache

T = TypeVar("T")

_SYNC_SECONDS = 2.0
_WRITE_SECONDS = 30.0


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


class RecordLocation:
    """Where one cluster's records are: in its store, or in files beside the journal, as `JOURNAL.ID.NAME.json`."""

    def __init__(self, context: Context, cluster_ids: Sequence[str]) -> None:
        self._context, self._cluster_ids = context, cluster_ids

    def open(self, name: str, shape: type[T]) -> SharedRecord[T]:
        """Raises `MusterError` if there is nowhere to keep it."""
        if self._context.shares_history:
            return StoreRecord(self._store, name, shape)
        return FileRecord(Path(f"{self._stem}.{name}.json"), shape)

    @cached_property
    def _store(self) -> KeyValueStore:
        return pick_engine(self._context.engine, self._context.connection).store(self._context.connection)

    @cached_property
    def _stem(self) -> str:
        """A file is found by its content, since the ID that it was named for may be gone."""
        journal = self._context.journal_path
        for path, history in readable_files(journal.parent, f"{journal.name}.", FindingHistory):
            if _is_same_cluster(history.cluster_ids, self._cluster_ids):
                return str(path).removesuffix(".history.json")
        return f"{journal}.{short_digest(self._cluster_ids[0])}"


def _is_same_cluster(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    return not set(ours).isdisjoint(theirs)


class HistoryRecorder:
    """One thread calls `tick` and `close`. `published` is for any."""

    def __init__(
        self,
        cache: SnapshotCache,
        emit: EventSink,
        locate: Callable[[Context, Sequence[str]], RecordLocation] = RecordLocation,
    ) -> None:
        self._cache, self._locate = cache, locate
        self._problems = EventDeduplicator(emit)
        self._snapshot: CachedSnapshot | None = None
        self._reading: ClusterReading | None = None
        self._location: RecordLocation | None = None
        self._record: SharedRecord[FindingHistory] | None = None
        self._history: FindingHistory | None = None
        self._written: FindingHistory | None = None
        self._follows_last = False
        self._error: str | None = None
        self._sync_at = self._write_at = -math.inf
        self.published: tuple[RecordLocation, FindingHistory] | None = None

    def tick(self) -> None:
        state = self._cache.cached_state()
        if state.error or not (cached := state.cached_snapshot):
            self._follows_last = False
        elif cached is not self._snapshot:
            try:
                reading = cached.memo("history", partial(self._read, cached))
            except UnavailableError:
                return
            self._snapshot = cached
            self._add(reading)
        if self._history and self._cache.clock() >= self._sync_at:
            self._sync(write_anyway=self._cache.clock() >= self._write_at)
            self._publish()

    def close(self) -> None:
        if self._record:
            self._sync(write_anyway=True)
            self._record.release()

    def _add(self, reading: ClusterReading) -> None:
        ids = reading.cluster_ids
        if ids and not (self._history and _is_same_cluster(self._history.cluster_ids, ids)):
            self.close()
            self._location, self._record = self._locate(self._cache.app_context, ids), None
            self._history = self._written = None
            self._follows_last = False
            self._reading = reading
            self._sync(write_anyway=False)
        if self._location:
            self._reading = reading
            self._history = with_reading(self._history, reading, follows_last=self._follows_last)
            self._follows_last = True
            self._publish()

    def _sync(self, *, write_anyway: bool) -> None:
        assert self._location
        assert self._reading
        self._sync_at = self._cache.clock() + _SYNC_SECONDS
        try:
            record = self._record = self._record or self._location.open("history", FindingHistory)
            # In this order, so that a new holder has its predecessor's last word.
            is_holder, stored = record.acquire(), record.read_if_changed()
            if stored and _is_same_cluster(stored.cluster_ids, self._reading.cluster_ids or stored.cluster_ids):
                is_behind = self._history and self._reading.now > stored.read_at
                self._history = with_reading(stored, self._reading, follows_last=True) if is_behind else stored
                self._written = stored
            if is_holder and self._history and self._history != self._written and (write_anyway or self._has_news):
                record.write(self._history)
                self._written, self._write_at = self._history, self._cache.clock() + _WRITE_SECONDS
        except MusterError as error:
            self._error = str(error)
        else:
            self._error = None
        message = f"{self._error} Until then the history is kept only in memory."
        self._problems.update([ServeEvent("unsaved", "history", message, EventLevel.WARNING)] if self._error else [])

    @property
    def _has_news(self) -> bool:
        ours, written = self._history, self._written
        return not (ours and written) or (ours.changes[-1:], ours.gaps) != (written.changes[-1:], written.gaps)

    def _publish(self) -> None:
        if (history := self._history) and (reading := self._reading) and self._location:
            faults = {fault.key: fault for fault in history.faults}
            names = ((finding.code, name) for finding in reading.findings for name in (finding.subject, *finding.alike))
            by_name = {
                (code, name): fault for code, name in names if (fault := faults.get((code, reading.identify(name))))
            }
            self._cache.history = CurrentHistory(history, by_name, self._error)
            self.published = self._location, history

    def _read(self, cached: CachedSnapshot) -> ClusterReading:
        inventory, check = cached.snapshot.inventory(cached.thresholds), cached.check
        findings = (*check.findings, *(hidden.finding for hidden in check.ignored))
        down = inventory.down_nodes()
        subjects = {
            *(subject for finding in findings for subject in (*finding.subjects, *finding.alike)),
            *(fact.subject for fact in check.unknown),
            *(replica for replicas in down.values() for replica in replicas),
        }
        # Asking the inventory indexes every pod, and what a subject stands for does not change.
        known = self._reading.stands_for if self._reading else {}
        stands_for = {subject: known.get(subject) or inventory.stands_for(subject) for subject in subjects}
        return ClusterReading(
            now=(check.now or datetime.now(UTC)).astimezone(UTC).replace(microsecond=0),
            cluster_ids=tuple(filter(None, (cached.identity, *inventory.cluster_ids))),
            findings=findings,
            unknown=check.unknown,
            ignores=self._cache.app_context.settings.ignore,
            stands_for=stands_for,
            down_nodes={node: tuple({stands_for[name] for name in replicas}) for node, replicas in down.items()},
        )
