"""Tells each receiver its news, once, whichever of several processes is running.

What each receiver was told is a shared record, and only the holder of its lease sends. A message is recorded as told
right after the receiver confirms it. So nothing is lost with a process, and a message is repeated only if its sender
ends between the two. Each receiver has one message under way at most, and a slow one delays only its own next.

That the cluster cannot be read is the one thing that cannot wait for the lease, which may be in that cluster. Any
process tells it, unless it last saw another hold the lease. A file beside the journal marks it as told, for the other
processes of that host and for a restart.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TypeAlias

from muster.app.wiring import Context
from muster.model.errors import MusterError
from muster.model.finding_history import FindingHistory
from muster.model.serve_event import EventLevel, ServeEvent
from muster.serve.event_log import EventDeduplicator, EventSink
from muster.serve.history.recorder import RecordLocation, short_digest
from muster.serve.history.shared_record import SharedRecord, UnusableRecordError
from muster.serve.notifications.delivery import Delivery
from muster.serve.notifications.messages import (
    findings_message,
    operations_message,
    outage_message,
    outage_over_message,
)
from muster.serve.notifications.news import NewsFilter, Told, Topics
from muster.serve.notifications.own_operations import OwnOperations
from muster.serve.notifications.receivers import Receiver
from muster.serve.snapshot_cache import CachedState, SnapshotCache

LatestHistory: TypeAlias = Callable[[], tuple[RecordLocation, FindingHistory] | None]

_POLL_SECONDS = 2.0
_EXIT_SECONDS = 2.0
_NO_CLUSTER_ID = "What can be read of the cluster does not show which one it is. Its servers may have no leader."
_SENDING = ServeEvent("notifying", "serve", "This process sends the notifications.")
_NOT_SENDING = ServeEvent("notifying", "serve", "Another process sends the notifications.")


class _OutageMark:
    """`set` and `clear` are true for only one of the processes that share the file. Without a file, it is in memory."""

    def __init__(self, context: Context, name: str) -> None:
        self._path: Path | None = None
        with suppress(MusterError):
            self._path = Path(f"{context.journal_path}.{short_digest(name)}.unreadable")
        self.is_set = False

    def set(self) -> bool:
        was_set, self.is_set = self.is_set, True
        if self._path and not was_set:
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                self._path.touch(exist_ok=False)
            except OSError:
                if os.path.exists(self._path):
                    return False
                self._path = None
        return not was_set

    def clear(self) -> bool:
        was_set, self.is_set = self.is_set, False
        if not self._path:
            return was_set
        with suppress(OSError):
            self._path.unlink()
            return True
        return False


class _Channel:
    """One receiver, and the message that is on its way there."""

    def __init__(self, receiver: Receiver, delivery: Delivery, outage: _OutageMark) -> None:
        self.receiver, self.delivery, self.outage = receiver, delivery, outage
        self.filter = NewsFilter(receiver.settings)
        self.once_sent: Told | None = None
        """What it will have been told, while the message is news."""


class Notifier:
    """One thread calls `tick` and `close`. `wake` is set when the next tick should not wait."""

    def __init__(
        self, cache: SnapshotCache, receivers: Sequence[Receiver], latest: LatestHistory, emit: EventSink
    ) -> None:
        self._cache, self._latest = cache, latest
        self.wake = threading.Event()
        self._outage_scope = _connection_name(cache.app_context)
        self._channels = [
            _Channel(
                receiver,
                Delivery(receiver, emit, cache.clock, self.wake),
                _OutageMark(cache.app_context, f"{self._outage_scope} {receiver.name}"),
            )
            for receiver in receivers
        ]
        self._role, self._problems = EventDeduplicator(emit), EventDeduplicator(emit)
        self._location: RecordLocation | None = None
        self._record: SharedRecord[dict[str, Told]] | None = None
        self._told: dict[str, Told] = {}
        self._written: dict[str, Told] = {}
        self._topics: tuple[FindingHistory, Topics] | None = None
        self._operations = OwnOperations()
        self._is_standby = self._may_send = False
        self._store_error: str | None = None
        self._poll_at = -math.inf
        self._outage_since = math.inf

    def tick(self) -> None:
        state, latest = self._cache.cached_state(), self._latest()
        if latest and latest[0] is not self._location:
            self.close()
            self._location, self._record, self._told, self._written = latest[0], None, {}, {}
            self._operations = OwnOperations()
            self._follow_another()
        self._collect()
        if self._location and (self._may_send or self._cache.clock() >= self._poll_at):
            self._sync(self._location)
        outage_reason = state.error or self._store_error or (None if latest else _NO_CLUSTER_ID)
        self._outage_since = min(self._outage_since, self._cache.clock()) if outage_reason else math.inf
        for channel in self._channels:
            self._tell_outage(channel, outage_reason)
            if latest and self._may_send and not (outage_reason or channel.delivery.is_busy or channel.once_sent):
                self._tell_news(channel, state, latest[1])
            # News waits while the lease is in doubt, since another process may be sending the same.
            if self._may_send or not channel.once_sent:
                channel.delivery.attempt()
        self._cache.deliveries = {channel.receiver.name: channel.delivery.counts for channel in self._channels}

    def wait(self, seconds: float) -> None:
        """For the attempts that are under way."""
        deadline = time.monotonic() + seconds
        for channel in self._channels:
            channel.delivery.wait(max(0, deadline - time.monotonic()))

    def close(self) -> None:
        self.wait(_EXIT_SECONDS)
        if self._record and self._location:
            self._collect()
            self._sync(self._location)
            self._record.release()

    def _collect(self) -> None:
        for channel in self._channels:
            if channel.once_sent and not channel.delivery.is_busy:
                # What was given up is still a difference, and goes into a new message unless it is over.
                if not channel.delivery.counts.is_failing:
                    self._told[channel.receiver.name] = channel.once_sent
                channel.once_sent = None

    def _sync(self, location: RecordLocation) -> None:
        """The lease is checked before each message. The record is written at once, and otherwise polled."""
        was_sending, self._may_send = self._may_send, False
        has_news = self._told != self._written and not self._problems.has_active_events
        try:
            record = self._record = self._record or location.open("notifications", dict[str, Told])
            if was_sending and not has_news and self._cache.clock() < self._poll_at and record.acquire():
                self._may_send = True
                return
            is_holder = record.acquire()
            problem = self._exchange(record) if is_holder else None
            # A write that failed may have shown that the lease is lost.
            self._is_standby = not (is_holder and record.acquire())
        except MusterError as error:
            self._store_error = problem = f"{error} Until then no finding or operation is told."
        else:
            self._may_send, self._store_error = not self._is_standby, None
            self._role.update([_NOT_SENDING if self._is_standby else _SENDING])
            if self._is_standby:
                self._follow_another()
        self._poll_at = self._cache.clock() + _POLL_SECONDS
        self._problems.update([ServeEvent("unsaved", "notifications", problem, EventLevel.ERROR)] if problem else [])

    def _exchange(self, record: SharedRecord[dict[str, Told]]) -> str | None:
        """Reads what another holder wrote, and writes what this one has told. Gives a problem that stops nothing."""
        try:
            if (stored := record.read_if_changed()) is not None:
                self._follow_another()
                names = {channel.receiver.name for channel in self._channels}
                self._told = {name: told for name, told in stored.items() if name in names}
                self._written = dict(self._told)
        except UnusableRecordError as error:
            return f"{error} Until then a restart repeats messages."
        try:
            if self._told != self._written:
                record.write(self._told)
                self._written = dict(self._told)
        except MusterError as error:
            return f"{error} Until then a restart repeats messages."
        return None

    def _follow_another(self) -> None:
        """What this process was about to say is the other's to say."""
        for channel in self._channels:
            if channel.once_sent:
                channel.delivery.abandon()
                channel.once_sent = None

    def _tell_news(self, channel: _Channel, state: CachedState, history: FindingHistory) -> None:
        if not self._topics or self._topics[0] is not history:
            self._topics = history, Topics(history)
        receiver, message = channel.receiver, None
        findings, told = channel.filter.findings(self._told.get(receiver.name, Told()), self._topics[1])
        if findings:
            message = findings_message(receiver.cluster, findings)
        elif (records := self._operations.own(state, history.cluster_ids)) is not None:
            if told.operations is None:
                # What ended before is no news, even if it turns out only later to be this cluster's.
                records = [item.record for item in state.operations.value]
            now = datetime.fromtimestamp(self._cache.clock(), UTC)
            operations, told = channel.filter.operations(told, records, now)
            message = operations_message(receiver.cluster, operations) if operations else None
        if message:
            channel.once_sent = told
            channel.delivery.begin(message)
        else:
            self._told[receiver.name] = told

    def _tell_outage(self, channel: _Channel, outage_reason: str | None) -> None:
        receiver, delivery = channel.receiver, channel.delivery
        lasted = timedelta(seconds=max(0, self._cache.clock() - self._outage_since))
        may_end = channel.outage.is_set or not self._is_standby
        if delivery.is_sending:
            return
        if outage_reason:
            if lasted >= receiver.settings.unreadable_after and not self._is_standby and channel.outage.set():
                # News that was waiting for another attempt is still a difference afterwards.
                channel.once_sent = None
                delivery.begin(outage_message(receiver.cluster, lasted, outage_reason, self._outage_scope))
        elif may_end and not (delivery.is_busy or channel.once_sent) and channel.outage.clear():
            delivery.begin(outage_over_message(receiver.cluster, self._outage_scope))


def _connection_name(context: Context) -> str:
    """A cluster that cannot be read does not give its ID, so an outage is known by how the cluster is reached."""
    connection = context.connection
    variables = (connection.environ.get(name) for name in ("NOMAD_ADDR", "NOMAD_REGION", "KUBECONFIG"))
    service = connection.environ.get("KUBERNETES_SERVICE_HOST")
    return repr((context.engine, connection.kubeconfig, connection.context, connection.region, *variables, service))
