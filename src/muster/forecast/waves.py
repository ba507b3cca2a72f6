"""Orders nodes into waves that can be drained, and given back, without harm.

A forecast costs as much as the replicas that it moves, so a wave is chosen by counting, and then forecast once, as a
whole. Counting takes nodes in turn, up to each pool's limit, and passes over a node that would put all the serving
replicas of a workload into the wave. What it cannot tell is whether the rest of the cluster has room. So:

- A large wave must be proven to have room, which is again only counting. Nodes that are short of room are dropped from
  it until it is, and go to the back of the queue. Only a small wave may rest on a search of the orders of its drain.
- A wave that does harm may have a member that would do so alone. Such nodes are set aside. Otherwise it is halved.
- In a small fleet a wave is then topped up node by node, since one more node matters most there.
- In a large fleet a small wave is joined by nodes that run other workloads, as far as they are proven to have room.
- In a large fleet the next wave starts from the size of the last, and from its share of each pool. One that
  could not grow waits before it tries again. Meanwhile it prefers nodes that can move to empty ones (`like_nodes`).

Every wave has been forecast on the cluster as the waves before it leave it, and every node ends up either in a wave or
held. A node is held only if it cannot go alone after the last wave. Fewer waves might be possible.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cache
from itertools import filterfalse, islice

from msgspec.structs import replace

from muster.forecast.like_nodes import EmptiedNodes
from muster.model.engine import ProgressCallback, no_progress
from muster.model.forecast import Forecast, Verdict, WavePlan
from muster.model.forecaster import Forecaster, NodePool, ScreensWaves

_SMALL_WAVE = 8
_MAX_MISSES = 8
"""Topping up ends once this many nodes have failed to join. They get their turn in a later wave."""
_MAX_UNPROVEN = 2
"""The same in a large fleet."""
_SMALL_FLEET = 40
_LEAST_PROVEN = 2
_LEAST_REPEATED = 5
"""After a wave of fewer nodes, the next is chosen afresh."""
_STEP = 4
"""A large wave grows and shrinks by one part in so many."""
_WAVES_BETWEEN_GROWTH = 8
_LONG_LIST, _INTERLEAVED_PARTS = 100, 16


def is_safe(forecast: Forecast) -> bool:
    return forecast.verdict is Verdict.SAFE


@dataclass(frozen=True)
class WaveRules:
    pools: Mapping[str, NodePool]
    acceptable: Callable[[Forecast], bool] = is_safe
    given_back: Set[str] = frozenset()
    """Replicas may wait for these nodes."""
    staying_out: Set[str] = frozenset()
    """These stay cordoned. The room that their replicas take is gone for good, so they go last."""


@dataclass(frozen=True)
class Waves:
    forecasts: Sequence[Forecast]
    """One for each wave, in order."""
    held: Sequence[Forecast]
    """Each of one node, after the last wave."""

    @property
    def plan(self) -> WavePlan:
        return WavePlan(tuple(forecast.nodes for forecast in self.forecasts), tuple(self.held))


def plan_waves(
    forecaster: Forecaster,
    nodes: Sequence[str],
    rules: WaveRules,
    *,
    cleared: Set[str] = frozenset(),
    progress: ProgressCallback = no_progress,
) -> Waves:
    """`cleared` are known to be acceptable alone as the cluster is now, and are not suspected when a wave does harm."""
    forecasts: list[Forecast] = []
    waiting, set_aside = _interleaved(nodes), list[str]()
    # In a small fleet, it costs little to follow every replica.
    is_large = len(rules.pools) > _SMALL_FLEET
    emptied = EmptiedNodes.before_any_wave(forecaster, compares=is_large and len(nodes) > _SMALL_WAVE)
    search, pace = _WaveSearch(forecaster, rules, cleared), _Pace(len(nodes))
    while waiting or set_aside:
        progress("waves", len(nodes) - len(waiting) - len(set_aside), len(nodes))
        tried, like_last = pace.tried if is_large else len(nodes), None
        if is_large and pace.pattern:
            like_last = search.find_like(pace, waiting, emptied.wave_like(pace.pattern, waiting))
        wave = like_last or search.find(waiting, tried)
        if wave is None:
            # The waves since they were set aside may have made room for them.
            waiting, set_aside = [*waiting, *set_aside], []
            if (wave := search.find(waiting, tried)) is None:
                break
        forecasts.append(wave)
        set_aside += (node for node in waiting if node in search.unacceptable)
        if like_last:
            pace.repeated(wave.nodes, has_shrunk=search.has_shrunk)
        else:
            pace.chose(wave.nodes, len(wave.nodes) - search.joined if search.has_shrunk else None)
        gone = search.unacceptable.union(wave.nodes)
        waiting = [node for node in waiting if node not in gone]
        # At the head of the queue they would cut every later wave down too.
        waiting.sort(key=search.short_of_room.__contains__)
        if waiting or set_aside:
            emptied = emptied.after(wave.nodes) if rules.staying_out.isdisjoint(wave.nodes) else emptied
            search = search.after(wave.nodes, emptied.forecaster)
    held = set(waiting)
    return Waves(forecasts, [search.alone(node) for node in nodes if node in held])


def next_wave(forecaster: Forecaster, nodes: Sequence[str], rules: WaveRules) -> tuple[str, ...]:
    """Empty if none of the nodes can go."""
    wave = _WaveSearch(forecaster, rules).find(_interleaved(nodes), len(nodes))
    return wave.nodes if wave else ()


def _interleaved(nodes: Sequence[str]) -> list[str]:
    """Neighbours in a long list tend to be alike, and would compete for the same room."""
    stride = len(nodes) // _INTERLEAVED_PARTS if len(nodes) > _LONG_LIST else 1
    return [node for start in range(stride) for node in nodes[start::stride]]


class _Pace:
    """How large the next wave of a large fleet should try to be."""

    def __init__(self, nodes: int) -> None:
        self._most = self._size = nodes
        self._waves_until_growth = 0
        self.pattern: Sequence[str] = ()
        """The wave that the next should resemble, if there is one."""

    @property
    def grows(self) -> bool:
        return self._waves_until_growth <= 0

    @property
    def tried(self) -> int:
        return self.grown(self._size)

    def grown(self, size: int) -> int:
        return size + self.grows * (size // (_STEP - 1) + 1)

    def chose(self, wave: Sequence[str], shrunk_to: int | None) -> None:
        """After a wave that followed no pattern."""
        if shrunk_to is None:
            self._size = min(self.tried, self._most)
            self._waves_until_growth -= 1
        else:
            # One that shrank below the last may only have been an unlucky choice of nodes.
            self._waves_until_growth = _WAVES_BETWEEN_GROWTH * (shrunk_to >= self._size)
            self._size = shrunk_to
        self.pattern = wave if min(self._size, len(wave)) >= _LEAST_REPEATED else ()

    def repeated(self, wave: Sequence[str], *, has_shrunk: bool) -> None:
        """A wave that only passed over some nodes, or that failed to grow, says nothing against the pattern."""
        if self.grows:
            has_failed = has_shrunk and 2 * len(wave) < self._size + self.tried
            self._waves_until_growth = _WAVES_BETWEEN_GROWTH * has_failed
            self.pattern = max(wave, self.pattern, key=len) if has_shrunk else wave
        else:
            self._waves_until_growth -= 1
            self.pattern = wave if has_shrunk else self.pattern
        self._size = len(self.pattern)


class _WaveSearch:
    """Looks for one wave, on one state of the cluster."""

    def __init__(
        self,
        forecaster: Forecaster,
        rules: WaveRules,
        cleared: Set[str] = frozenset(),
        left_out: Sequence[str] = (),
        workloads_on: dict[str, Set[str]] | None = None,
        failed_to_join: set[str] | None = None,
    ) -> None:
        self._forecaster, self._rules, self._cleared = forecaster, rules, cleared
        self._left_out = left_out
        """Nodes of earlier waves that stay cordoned. A forecaster would give them back, so each drain includes them."""
        self._serving_on = cache(forecaster.serving_on)
        self._workloads = {} if workloads_on is None else workloads_on
        """As each node was first seen, in any wave. They tell only which nodes are worth trying together."""
        self._failed_to_join = set[str]() if failed_to_join is None else failed_to_join
        self._alone: dict[str, Forecast] = {}
        self._most_by_pool: Mapping[str, int] = {}
        self._is_unproven = False
        """Whether the last wave that was chosen was left to a search, after the proofs had failed."""
        self.unacceptable: set[str] = set()
        """The nodes that were found to do harm alone."""
        self.short_of_room: set[str] = set()
        """The nodes that were dropped from a large wave for that."""
        self.has_shrunk = False
        """Whether the size that was asked for proved too large."""
        self.joined = 0
        """How many nodes with other workloads the wave took on top of that size."""

    def after(self, wave: Sequence[str], forecaster: Forecaster) -> "_WaveSearch":
        left_out = self._left_out if self._rules.staying_out.isdisjoint(wave) else (*self._left_out, *wave)
        return _WaveSearch(forecaster, self._rules, self._cleared, left_out, self._workloads, self._failed_to_join)

    def alone(self, node: str) -> Forecast:
        if node not in self._alone:
            self._alone[node] = self._drain([node])
        return self._alone[node]

    def find(self, nodes: Sequence[str], size: int) -> Forecast | None:
        """Of the first nodes that can share a wave, and of no more than so many."""
        last = self._rules.staying_out
        for group in ([node for node in nodes if node not in last], [node for node in nodes if node in last]):
            if wave := self._find(group, size):
                if len(self._rules.pools) > _SMALL_FLEET:
                    return self._joined_by_others(wave, group) if len(wave.nodes) < _SMALL_WAVE else wave
                return self._topped_up(wave, group) if self.has_shrunk else wave
        return None

    def find_like(self, pace: _Pace, nodes: Sequence[str], alike: Sequence[str]) -> Forecast | None:
        """A wave with the pattern's share of each pool, so that one full pool holds no other back. `alike` go first."""
        pools, nodes = self._rules.pools, [node for node in nodes if node not in self._rules.staying_out]
        had, left = (Counter(pools[node].name for node in some) for some in (pace.pattern, nodes))
        most = {pool: min(count, pace.grown(had[pool])) for pool, count in left.items()}
        # Once most of those pools are done, the others may take more than they did beside them.
        if (size := sum(most.values())) < max(_LEAST_REPEATED, len(pace.pattern) // 2):
            return None
        are_enough = not pace.grows and _STEP * len(alike) >= (_STEP - 1) * size
        self._most_by_pool = most
        wave = self.find(alike if are_enough else list(dict.fromkeys((*alike, *nodes))), size)
        self._most_by_pool = {}
        return wave

    def _find(self, nodes: Sequence[str], size: int) -> Forecast | None:
        while wave := self._with_room(self._counted(nodes, size)):
            if not self._is_hopeless(wave) and (forecast := self._if_harmless(wave)):
                return forecast
            suspects = [node for node in wave if len(wave) == 1 or node not in self._cleared]
            if not list(filterfalse(self._is_acceptable_alone, suspects)):
                size, self.has_shrunk = (len(wave) + 1) // 2, True
        return None

    def _is_hopeless(self, wave: Sequence[str]) -> bool:
        """One node always gets a whole forecast, since that may hold it."""
        if len(wave) > 1 and self._is_unproven and isinstance(self._forecaster, ScreensWaves):
            return self._forecaster.is_hopeless([*self._left_out, *wave])
        return False

    def _with_room(self, wave: list[str]) -> list[str]:
        """As many as are proven to have room. If those are very few, a small wave that a search must decide."""
        if len(wave) <= _SMALL_WAVE and len(self._rules.pools) <= _SMALL_FLEET:
            self._is_unproven = False
            return wave
        proven = wave
        while len(proven) >= _LEAST_PROVEN and (short := self._forecaster.nodes_short_of_room(proven)):
            # Where many are short, they are so for one another, and those that are left may have room.
            are_few = _STEP * len(short) <= len(proven)
            dropped = set(short if are_few else short[-max(len(short) // _STEP, 1) :])
            proven = [node for node in proven if node not in dropped]
        # A search takes long, and is worth it only where it may more than halve the number of waves.
        small = wave[:_SMALL_WAVE]
        chosen = proven if len(proven) >= max(_LEAST_PROVEN, len(small) // 2) else small
        self._is_unproven = chosen is small
        if len(wave) > _SMALL_WAVE and not self._is_unproven:
            self.short_of_room.update(set(wave).difference(chosen))
        self.has_shrunk |= len(chosen) < len(wave)
        return chosen

    def _topped_up(self, forecast: Forecast, nodes: Sequence[str]) -> Forecast:
        others, misses = (node for node in nodes if node not in forecast.nodes), 0
        while misses < _MAX_MISSES and len(forecast.nodes) < _SMALL_WAVE:
            if not (more := self._counted(others, 1, forecast.nodes)):
                break
            larger = self._if_harmless([*forecast.nodes, *more])
            forecast, misses = larger or forecast, misses + (larger is None)
        return forecast

    def _joined_by_others(self, forecast: Forecast, nodes: Sequence[str]) -> Forecast:
        """What keeps a wave small is, as a rule, a few workloads, which are nothing to the nodes that lack them."""
        wave, misses = list(forecast.nodes), 0
        # Where room is so short that nodes go alone, taking others out of turn may leave a later one without any.
        if self._is_unproven or len(wave) == 1:
            return forecast
        taken = set[str]().union(*map(self._workloads_on, wave))
        untried = filterfalse(self._failed_to_join.__contains__, nodes)
        others = (node for node in untried if node not in wave and taken.isdisjoint(self._workloads_on(node)))
        while misses < _MAX_UNPROVEN and len(wave) < _SMALL_WAVE and (more := self._counted(others, 1, wave)):
            if self._forecaster.nodes_short_of_room([*wave, *more]):
                misses += 1
                self._failed_to_join.update(more)
            else:
                wave += more
                taken.update(*map(self._workloads_on, more))
        if len(wave) == len(forecast.nodes) or not (larger := self._if_harmless(wave)):
            return forecast
        self.joined = len(wave) - len(forecast.nodes)
        return larger

    def _workloads_on(self, node: str) -> Set[str]:
        if node not in self._workloads:
            self._workloads[node] = {own.subject for own in self._serving_on(node)}
        return self._workloads[node]

    def _counted(self, nodes: Iterable[str], size: int, beside: Sequence[str] = ()) -> list[str]:
        """So many nodes at most, that keep within the pools' limits, and leave each workload a serving replica."""
        pools = self._rules.pools
        taken_out, stopped = Counter[str](), Counter[tuple[str, str]]()

        def take(node: str) -> str:
            taken_out[pools[node].name] += node not in pools[node].out
            for own in self._serving_on(node):
                stopped[own.subject, own.group] += own.here
            return node

        def may_join(node: str) -> bool:
            pool = pools[node]
            most = min(pool.most_out - len(pool.out), self._most_by_pool.get(pool.name, pool.most_out))
            if node in self.unacceptable or not (node in pool.out or taken_out[pool.name] < most):
                return False
            if any(
                own.here < own.total <= own.here + stopped[own.subject, own.group] for own in self._serving_on(node)
            ):
                return False
            # Where one node does harm alone, many do as a rule, and each would cost the forecast of a whole wave.
            return not self.unacceptable or node in self._cleared or self._is_acceptable_alone(node)

        for node in beside:
            take(node)
        return list(islice(map(take, filter(may_join, nodes)), size))

    def _is_acceptable_alone(self, node: str) -> bool:
        if not self._rules.acceptable(self.alone(node)):
            self.unacceptable.add(node)
        return node not in self.unacceptable

    def _if_harmless(self, wave: Sequence[str]) -> Forecast | None:
        """Nodes may share a wave if they open no gap in service that none of them opens alone."""
        if len(wave) == 1:
            return self.alone(wave[0]) if self._is_acceptable_alone(wave[0]) else None
        together = self._drain(wave)
        if together.cut_short or not self._rules.acceptable(together):
            return None
        serving = (own for node in wave for own in self._serving_on(node))
        gaps = together.service_gaps - {own.subject for own in serving if own.here >= own.total}
        # Only a node with a replica of the workload is likely to explain its gap, unless that is preempted.
        for node in wave:
            if gaps and (len(wave) <= _SMALL_WAVE or any(own.subject in gaps for own in self._serving_on(node))):
                gaps -= self.alone(node).service_gaps
        return None if gaps else together

    def _drain(self, wave: Sequence[str]) -> Forecast:
        forecast = self._forecaster.drain([*self._left_out, *wave], gives_back=self._rules.given_back >= set(wave))
        return replace(forecast, nodes=tuple(wave))
