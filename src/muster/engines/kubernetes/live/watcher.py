"""Keeps a snapshot of a live cluster current for `muster serve`. It never writes."""

import time
from dataclasses import replace

from muster.engines.kubernetes.live.cluster_reader import (
    ClusterReader,
    ListScope,
    check_connection,
    events_for,
    relevant_event_selectors,
)
from muster.engines.kubernetes.live.custom_owners import OwnerReader
from muster.engines.kubernetes.live.kubelet_heartbeats import Heartbeats
from muster.engines.kubernetes.live.policy_params import ParamReader
from muster.engines.kubernetes.live.watch_cache import WatchCache, read_scope, start_watches
from muster.engines.kubernetes.objects.event import NODE_EVENTS
from muster.engines.kubernetes.objects.metadata import is_newer
from muster.engines.kubernetes.snapshot import Snapshot
from muster.model.errors import ClusterError
from muster.transport.http import HttpClient
from muster.transport.server_clock import ServerClock

_RESTART_SECONDS = 3600.0


class LiveWatcher:
    def __init__(self, http: HttpClient) -> None:
        self._http = http
        self._ends_at = time.monotonic() + _RESTART_SECONDS
        self._clock = ServerClock(check_connection(http))
        reader, heartbeats = ClusterReader(http), Heartbeats(self._clock)
        reader.read_all()
        reader.settle_heartbeats(heartbeats)
        self._kinds = _WatchedKinds(http, reader, heartbeats)
        self._events: dict[str, _WatchedKinds] = {}
        self._owners, self._params = OwnerReader(http), ParamReader(http)
        self._version = ""

    @property
    def identity(self) -> str | None:
        return self._kinds.cache.index.identity

    @property
    def has_changes(self) -> bool:
        return any(watched.cache.changed.is_set() for watched in (self._kinds, *self._events.values()))

    @property
    def needs_restart(self) -> bool:
        return time.monotonic() >= self._ends_at

    def observe(self) -> Snapshot:
        self._clock.set(check_connection(self._http))
        now = self._clock.now()
        self._check_storage()
        self._kinds.catch_up()
        for event in self._events.values():
            event.catch_up()
        index = self._kinds.cache.index
        index.custom_owners = self._owners.of(index.pods.all())
        index.policy_params = self._params.of(*index.policies())
        cluster = index.cluster(now)
        selectors = relevant_event_selectors(cluster) + [NODE_EVENTS] * cluster.is_complete("Event")
        tables = (self._watched_events(selector).cache.index.tables["Event"].all() for selector in selectors)
        events = {
            (event.metadata.namespace, event.metadata.name): event
            for table in (cluster.events, *tables)
            for event in table
        }
        return Snapshot(replace(cluster, events=tuple(events[key] for key in sorted(events))))

    def close(self) -> None:
        self._http.close()

    def _check_storage(self) -> None:
        """A server that has lost etcd still answers `/api` and keeps its watches open, but it cannot serve a list."""
        listed = [watch.kind for watch in self._kinds.watches.values() if watch.is_listed]
        kind = next((candidate for candidate in listed if candidate.name == "Namespace"), listed[0])
        before, self._version = self._version, read_scope(self._http, kind, ListScope(name="kube-system")).version
        if is_newer(before, self._version):
            self._ends_at = 0
            raise ClusterError(
                f"The resource version at {self._http.address} has decreased, as after etcd is restored."
            )

    def _watched_events(self, selector: str) -> "_WatchedKinds":
        if selector not in self._events:
            reader = ClusterReader(self._http)
            reader.read_kinds(events_for(selector))
            self._events[selector] = _WatchedKinds(self._http, reader)
        return self._events[selector]


class _WatchedKinds:
    def __init__(self, http: HttpClient, reader: ClusterReader, heartbeats: Heartbeats | None = None) -> None:
        self._http = http
        self.cache = WatchCache(reader.cluster(), heartbeats)
        self.watches = start_watches(http, self.cache, reader)

    def catch_up(self) -> None:
        """A kind whose watch is broken, or forbidden, is listed instead."""
        broken = [watch.kind for watch in self.watches.values() if watch.unknown]
        lists = list(self._http.each(lambda kind: read_scope(self._http, kind), broken))
        self.cache.changed.clear()
        self.cache.catch_up(lists)
