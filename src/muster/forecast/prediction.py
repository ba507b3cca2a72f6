"""Answers `forecast`: turns a what-if into a prediction."""

from collections.abc import Mapping, Sequence

from msgspec import structs

from muster.forecast.deadline import with_deadline_warning
from muster.forecast.rolling import MaintenanceSetup, forecast_rolling
from muster.forecast.spare import find_spare
from muster.forecast.waves import WaveRules, plan_waves
from muster.forecast.ways_out import ways_out
from muster.grouping import group_by
from muster.model.engine import ProgressCallback, no_progress
from muster.model.errors import InputError
from muster.model.forecast import Forecast, Prediction, ReplicaMove
from muster.model.forecaster import Forecaster
from muster.model.snapshot import Snapshot
from muster.model.thresholds import Thresholds
from muster.model.what_if import WhatIf
from muster.text.label_selectors import excluded_by
from muster.text.wording import listed, quoted

NO_GROUP = "(none)"


def predict(
    snapshot: Snapshot,
    what_if: WhatIf,
    thresholds: Thresholds,
    progress: ProgressCallback = no_progress,
    maintenance: MaintenanceSetup | None = None,
) -> Prediction:
    """A rolling forecast needs `maintenance`, as does a search for spare nodes."""
    forecaster, nodes = _prepare(snapshot, what_if, thresholds)
    unread, order, spare = None, None, None

    def disrupt(chosen: Sequence[str]) -> Forecast:
        if what_if.fail:
            return forecaster.fail(chosen)
        return with_deadline_warning(forecaster, forecaster.drain(chosen), what_if.deadline)

    if what_if.each:
        groups = _groups(forecaster, nodes, what_if.by) if what_if.by else {node: [node] for node in nodes}
        forecasts, unread = list[Forecast](), forecaster.unread_nodes
        for name, members in groups.items():
            progress(f"each {what_if.by or 'node'}", len(forecasts), len(groups))
            forecast = disrupt(members)
            forecasts.append(structs.replace(forecast, group=name) if what_if.by else forecast)
        forecasts.sort(key=_cost)
    elif what_if.spare:
        assert maintenance is not None
        view = snapshot.cluster_view(thresholds)
        drain, spare = find_spare(forecaster, maintenance.observe(snapshot), view, nodes, progress)
        forecasts = [with_deadline_warning(forecaster, drain, what_if.deadline)]
    elif what_if.rolling:
        assert maintenance is not None
        whole, order = forecast_rolling(maintenance.view_of(snapshot, forecaster, what_if), nodes, what_if, progress)
        forecasts = [whole]
    else:
        together = disrupt(nodes)
        # The name is for a whole group, and not for those of its nodes that were picked.
        group = None if what_if.nodes or what_if.selector else what_if.group
        forecasts = [structs.replace(together, group=group, ways_out=ways_out(forecaster, together))]
        if not what_if.fail and (len(nodes) > 1 or what_if.selector is not None):
            order = plan_waves(forecaster, nodes, WaveRules(forecaster.pools), progress=progress).plan
    unknown = tuple(dict.fromkeys(fact for forecast in forecasts for fact in forecast.unknown))
    return Prediction(
        engine=snapshot.engine,
        now=snapshot.now,
        read=snapshot.read,
        unknown=(unread, *unknown) if unread and unread not in unknown else unknown,
        forecasts=tuple(forecasts),
        by=what_if.group_key,
        order=order,
        spare=spare,
    )


def predict_moves(snapshot: Snapshot, what_if: WhatIf, thresholds: Thresholds) -> Sequence[ReplicaMove]:
    """What becomes of each replica if the nodes are drained together."""
    forecaster, nodes = _prepare(snapshot, what_if, thresholds)
    return forecaster.replica_moves(nodes)


def _prepare(snapshot: Snapshot, what_if: WhatIf, thresholds: Thresholds) -> tuple[Forecaster, list[str]]:
    """The supposed cluster and the nodes to drain. Those are picked from the real cluster, never from added nodes."""
    real = snapshot.forecaster(what_if.drain_options, thresholds)
    nodes = choose_nodes(real, what_if.nodes, what_if.selector, anonymised=snapshot.withheld.names)
    if what_if.group_key and what_if.group is not None:
        nodes = _members(real, nodes or sorted(real.pools), what_if.group_key, what_if.group)
    if not (nodes or what_if.each or what_if.rolling or what_if.spare):
        raise InputError("There is nothing to forecast: name nodes, give a selector, or ask for each node.")
    return real.supposing(what_if), nodes or sorted(real.pools)


def _groups(forecaster: Forecaster, nodes: Sequence[str], key: str) -> Mapping[str, Sequence[str]]:
    """The nodes that lack the key are a group too: to leave them out would hide what they hold."""
    values = forecaster.grouped_by(key)
    if nodes and not any(node in values for node in nodes):
        raise InputError(f"No node has a {quoted(key)} to group by. Give zone, datacenter, pool or a label's key.")
    return group_by(nodes, lambda node: values.get(node, NO_GROUP))


def _members(forecaster: Forecaster, nodes: Sequence[str], key: str, value: str) -> list[str]:
    values = forecaster.grouped_by(key)
    if not (members := [node for node in nodes if values.get(node, NO_GROUP) == value]):
        known = sorted({values[node] for node in nodes if node in values})
        hint = f" They have {listed(known, 6)}." if known and key in ("zone", "datacenter", "pool") else ""
        raise InputError(f"None of the nodes has the {key} {quoted(value)}.{hint}")
    return members


def choose_nodes(
    forecaster: Forecaster, targets: Sequence[str], selector: str | None, *, anonymised: bool = False
) -> list[str]:
    """The nodes that are named, and those that the selector picks."""
    nodes = [forecaster.named(target) for target in targets]
    if selector is not None:
        # An unset variable in a script must not select the whole fleet.
        if not selector.strip():
            raise InputError("The selector is empty. Give one such as zone=a.")
        if not (picked := forecaster.selected(selector)):
            raise InputError(f"No node matches the selector {quoted(selector)}.")
        # A real name matches nothing in an anonymised snapshot, so to rule it out would pick every node.
        for excluded in excluded_by(selector) if anonymised else ():
            if not forecaster.selected(excluded):
                raise InputError(
                    f"The snapshot is anonymised, so it cannot tell which nodes have {excluded}. "
                    "Use its own names, or save it again with --keep KEY and without --anonymise."
                )
        nodes += sorted(picked)
    return list(dict.fromkeys(nodes))


def _cost(forecast: Forecast) -> tuple[int, int, int, int, tuple[str, ...]]:
    return forecast.verdict.rank, forecast.missing, len(forecast.service_gaps), forecast.moves, forecast.nodes
