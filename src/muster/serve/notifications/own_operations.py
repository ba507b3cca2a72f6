"""Picks the watched cluster's operations from a journal that other clusters may share.

A journal files each operation under its cluster's name, and an account may be unable to read that name: a read-only
Nomad token cannot. The page then shows whatever may be this cluster's, but a message needs evidence. Nomad's name ends
in the ID of a server, so that is the best. Once those servers are replaced, an operation on one of this cluster's nodes
gives the name away. That comes second, since a client keeps its ID when it is moved to another cluster.
"""

from collections.abc import Sequence

from muster.model.errors import UnavailableError
from muster.model.journal import OperationRecord, OperationStatus
from muster.serve.cached_snapshot import CachedSnapshot
from muster.serve.snapshot_cache import CachedState


class OwnOperations:
    """For one cluster. It remembers the name, since an operation may remove the node that showed it."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._examined: set[tuple[str, OperationStatus]] = set()

    def own(self, state: CachedState, cluster_ids: Sequence[str]) -> list[OperationRecord] | None:
        """None while that is not known."""
        listing, cached = state.operations, state.cached_snapshot
        if listing.error or listing.is_awaited or not cached:
            return None
        records = [item.record for item in listing.value if state.owns(item.record)]
        if cached.identity:
            return records
        names = {record.cluster for record in records if record.cluster.rpartition(":")[2] in cluster_ids}
        try:
            names = names or self._named_by_nodes(cached, records)
        except UnavailableError:
            return None
        return [record for record in records if record.cluster in names]

    def _named_by_nodes(self, cached: CachedSnapshot, records: Sequence[OperationRecord]) -> set[str]:
        if new := [record for record in records if (record.id, record.status) not in self._examined]:
            ids = cached.memo(
                "node_ids", lambda: {node.id for node in cached.snapshot.inventory(cached.thresholds).nodes}
            )
            self._names |= {record.cluster for record in new if any(node.id in ids for node in record.intent.nodes)}
            self._examined = {(record.id, record.status) for record in records}
        return self._names
