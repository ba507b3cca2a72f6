"""How the fleet stands by everything that the cache holds, for the first page's headline and every page's tab."""

from collections.abc import Mapping, Sequence

from muster.model.finding import Finding
from muster.report.html.badges import Tone
from muster.report.html.fleet_health import (
    CANNOT_TELL,
    FleetHealth,
    Trouble,
    TroubleKind,
    cluster_troubles,
    fleet_health,
    operation_troubles,
    set_troubles,
)
from muster.report.html.navigation import page_url
from muster.report.html.node_map import NodeTile, health_tiles
from muster.report.html.workload_list import WorkloadRow, findings_by_workload, workload_rows
from muster.serve.cached_snapshot import CachedSnapshot
from muster.serve.snapshot_cache import CachedState


def tiles_of(cached: CachedSnapshot) -> Mapping[str, NodeTile]:
    return cached.memo("health", lambda: health_tiles(cached.cluster_view.nodes, cached.check))


def findings_of(cached: CachedSnapshot) -> Mapping[str, Sequence[Finding]]:
    return cached.memo("findings_of", lambda: findings_by_workload(cached.cluster_view, cached.check.findings))


def workloads_of(cached: CachedSnapshot) -> Sequence[WorkloadRow]:
    return cached.memo("workload_rows", lambda: workload_rows(cached.cluster_view, findings_of(cached)))


def troubles_of(cached: CachedSnapshot) -> Sequence[Trouble]:
    return cached.memo("troubles", lambda: cluster_troubles(cached.check, cached.cluster_view, workloads_of(cached)))


def health_of(state: CachedState) -> FleetHealth:
    if (cached := state.cached_snapshot) is None:
        return FleetHealth(Tone.UNKNOWN, CANNOT_TELL, ())
    troubles = [
        *troubles_of(cached),
        *set_troubles(cached.check, state.sets.value),
        *operation_troubles((item.record for item in state.operations.value), cached.cluster_view.nodes),
    ]
    for name, page, error in (
        ("the sets", "sets", state.sets.error),
        ("the journal", "operations", state.operations.error),
    ):
        if error:
            troubles.append(Trouble(TroubleKind.UNREAD, Tone.UNKNOWN, name, "cannot be read", url=page_url(page)))
    health = fleet_health(cached.check, troubles)
    return FleetHealth(Tone.UNKNOWN, CANNOT_TELL, ()) if state.error and health.tone is Tone.OK else health
