"""Nomad's answers to what `muster` asks in order to forecast drains."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from muster.engines.common.node_bitset import node_set
from muster.engines.nomad.cluster import Kind
from muster.engines.nomad.forecast.demands import headroom_of
from muster.engines.nomad.forecast.duration import move_times
from muster.engines.nomad.forecast.failure.changes import changes_for_failure, survivors_worth_copying
from muster.engines.nomad.forecast.failure.result import Failure, failure_forecast, simulate_failure
from muster.engines.nomad.forecast.failure.state import FailureState
from muster.engines.nomad.forecast.fast_path import DrainAnalysis
from muster.engines.nomad.forecast.result import forecast_of, replica_moves_of, shortfalls_until_given_back
from muster.engines.nomad.forecast.search import worst_simulation
from muster.engines.nomad.forecast.simulation import Simulation
from muster.engines.nomad.forecast.simulation_state import SimulationState
from muster.engines.nomad.forecast.suggested_changes import (
    nodes_worth_copying,
    state_after_drain,
    suggested_changes_for,
    with_node_copies,
)
from muster.engines.nomad.objects.node import Node
from muster.model.errors import InputError
from muster.model.finding import Unknown
from muster.model.forecast import Disruption, Forecast, MoveTime, ReplicaMove
from muster.model.forecaster import NodePool, ServingReplicas, is_large_failure
from muster.model.spare import Headroom
from muster.model.what_if import WhatIf
from muster.text.label_selectors import parse_selector
from muster.text.wording import closest_spelling, listed, quoted

_SHORTEST_ID = 8


@dataclass(frozen=True)
class Forecaster:
    state: SimulationState
    by_datacenter: bool = False
    """Whole datacenters fail, and so do the servers in them."""
    _last: dict[frozenset[str], Simulation] = field(default_factory=dict, init=False, compare=False)
    _last_analysis: dict[frozenset[str], DrainAnalysis] = field(default_factory=dict, init=False, compare=False)
    _last_failure: dict[frozenset[str], Failure] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def pools(self) -> Mapping[str, NodePool]:
        """Clients that also are servers form a pool of their own."""
        state, names = self.state, self.state.cluster.node_names
        found: defaultdict[tuple[str, bool], list[int]] = defaultdict(list)
        for index, node in enumerate(state.cluster.nodes):
            is_server = any(nodes >> index & 1 for _, nodes in state.servers)
            found["(servers)" if is_server else node.pool, is_server].append(index)
        out = {names[at] for at, node in enumerate(state.cluster.nodes) if _is_out(node) or at in state.ghost_at}
        pools: dict[str, NodePool] = {}
        for (name, is_server), indices in found.items():
            own = frozenset(names[index] for index in indices)
            pool = NodePool(name=name, nodes=own, out=own & out, is_control_plane=is_server)
            pools |= {names[index]: pool for index in indices}
        return pools

    @property
    def unread_nodes(self) -> Unknown | None:
        cluster = self.state.cluster
        return None if cluster.is_complete(Kind.NODES) else cluster.unread(Kind.NODES)

    def named(self, target: str) -> str:
        cluster, name = self.state.cluster, target.removeprefix("node/")
        if name in self.state.by_name:
            return name
        matches = [
            cluster.node_name(node)
            for node in cluster.nodes
            if node.name == name or (len(name) >= _SHORTEST_ID and node.id.startswith(name))
        ]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(f"{quoted(target)} could be {listed(sorted(matches), 6)}. Give one of those in full.")
        hint = f" Did you mean {near}?" if (near := closest_spelling(name, cluster.node_names)) else ""
        if unread := self.unread_nodes:
            hint += f" Not all nodes were read: {unread.command}"
        raise InputError(f"No node is called {quoted(target)}.{hint}")

    def selected(self, selector: str) -> Sequence[str]:
        matches = parse_selector(selector)
        return [name for name, labels in self._labels_for(selector) if matches(labels)]

    def grouped_by(self, key: str) -> Mapping[str, str]:
        key = "datacenter" if key == "zone" else key
        return {name: value for name, labels in self._labels_for(key) if (value := labels.get(key))}

    def fail(self, nodes: Sequence[str]) -> Forecast:
        return failure_forecast(self._failure(nodes), nodes)

    def drain(self, nodes: Sequence[str], *, gives_back: bool = False) -> Forecast:
        run = self._search(nodes)
        forecast = forecast_of(run, nodes)
        return replace(forecast, unplaced=tuple(shortfalls_until_given_back(run))) if gives_back else forecast

    def replica_moves(self, nodes: Sequence[str]) -> Sequence[ReplicaMove]:
        return list(replica_moves_of(self._search(nodes)))

    def move_times(self, nodes: Sequence[str]) -> Mapping[str, MoveTime]:
        return move_times(self._analysis(nodes))

    def serving_on(self, node: str) -> Sequence[ServingReplicas]:
        replicas = self.state.replicas_on(1 << self.state.by_name[node])
        here = Counter(workload for workload, replica in replicas if replica.serving and not workload.job.is_batch)
        return [
            ServingReplicas(workload.subject, workload.group.name or "", count, workload.serving)
            for workload, count in here.items()
        ]

    def nodes_short_of_room(self, nodes: Sequence[str]) -> Sequence[str]:
        drain = self._analysis(nodes)
        their_nodes = {replica.node for workload in drain.contested for replica in drain.on_drained_nodes[workload]}
        return [name for name in nodes if self.state.by_name[name] in their_nodes]

    def after(self, nodes: Sequence[str]) -> "Forecaster":
        return Forecaster(state_after_drain(self._analysis(nodes)))

    def headroom(self) -> Headroom:
        out = (name for name, pool in self.pools.items() if name in pool.out)
        return headroom_of(self.state, node_set(map(self.state.by_name.__getitem__, out)))

    def supposing(self, what_if: WhatIf) -> "Forecaster":
        grown = self if what_if.like is None else self.with_nodes(what_if.add_nodes, self.named(what_if.like))
        is_by_datacenter = what_if.group_key in ("zone", "datacenter")
        return Forecaster(grown.state, by_datacenter=True) if is_by_datacenter else grown

    def with_nodes(self, count: int, like: str) -> "Forecaster":
        return Forecaster(with_node_copies(self.state, count, self.state.by_name[like]), self.by_datacenter)

    def scale_up_candidates(self, forecast: Forecast) -> Sequence[str]:
        if forecast.disruption is Disruption.FAILURE:
            is_large = is_large_failure(forecast, len(self.state.cluster.nodes))
            nodes = survivors_worth_copying(self._failure(forecast.nodes), is_large=is_large)
        else:
            nodes = nodes_worth_copying(self._search(forecast.nodes))
        return [self.state.cluster.node_names[index] for index in nodes]

    def suggested_changes(self, forecast: Forecast) -> Iterator[tuple[str, "Forecaster"]]:
        if forecast.disruption is Disruption.FAILURE:
            is_large = is_large_failure(forecast, len(self.state.cluster.nodes))
            changes = changes_for_failure(self._failure(forecast.nodes), is_large=is_large)
        else:
            changes = suggested_changes_for(self._search(forecast.nodes))
        return ((summary, Forecaster(state, self.by_datacenter)) for summary, state in changes)

    @cached_property
    def _failure_state(self) -> FailureState:
        return FailureState.of(self.state)

    def _failure(self, nodes: Sequence[str]) -> Failure:
        """The last is kept for its ways out."""
        if (failure := self._last_failure.get(key := frozenset(nodes))) is None:
            failed = node_set(self.state.by_name[name] for name in nodes)
            failure = simulate_failure(self._failure_state, failed, as_datacenter=self.by_datacenter)
            self._last_failure.clear()
            self._last_failure[key] = failure
        return failure

    def _labels_for(self, selector: str) -> Iterator[tuple[str, Mapping[str, str]]]:
        cluster = self.state.cluster
        stub = next((node for node in cluster.nodes if node.is_stub), None)
        if stub and ("meta." in selector or "attr." in selector):
            command = cluster.node_unread(stub).command
            raise InputError(f"That needs each node's meta and attributes, and not all were read: {command}")
        return ((cluster.node_name(node), _labels(node)) for node in cluster.nodes)

    def _search(self, nodes: Sequence[str]) -> Simulation:
        """The last search is kept, since a forecast is followed by `replica_moves` and its ways out."""
        if (run := self._last.get(key := frozenset(nodes))) is None:
            run = worst_simulation(self._analysis(nodes))
            self._last.clear()
            self._last[key] = run
        return run

    def _analysis(self, nodes: Sequence[str]) -> DrainAnalysis:
        """The last is kept, since a wave is asked in turn about its room, its drain and the cluster after it."""
        if (drain := self._last_analysis.get(key := frozenset(nodes))) is None:
            drain = DrainAnalysis(self.state, node_set(self.state.by_name[name] for name in nodes))
            self._last_analysis.clear()
            self._last_analysis[key] = drain
        return drain


def _is_out(node: Node) -> bool:
    return node.status != "ready" or node.drain or node.scheduling_eligibility == "ineligible"


def _labels(node: Node) -> dict[str, str]:
    return {
        "name": node.name,
        "datacenter": node.datacenter,
        "pool": node.pool,
        **({"class": node.node_class} if node.node_class else {}),
        **{f"meta.{key}": value for key, value in (node.meta or {}).items()},
        **{f"attr.{key}": value for key, value in (node.attributes or {}).items()},
    }
