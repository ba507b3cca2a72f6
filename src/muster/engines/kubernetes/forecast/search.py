"""Simulates a drain in the orders, and with the scheduler's choices, that could end differently.

`engines/common/search.py` has the policy. Here a run alternates two kinds of step, evicting a pod and placing a
replacement, until neither is possible. Replacements are placed before the next round of evictions, except that those
of StatefulSets and Jobs may be overtaken. A small drain is explored depth first, visiting each state once.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, cycle, filterfalse, islice
from random import Random

from muster.engines.common.node_bitset import NodeSet, members
from muster.engines.common.search import SAMPLED_PLACEMENTS, limit_if_huge
from muster.engines.kubernetes.forecast.capacity_bound import Plan
from muster.engines.kubernetes.forecast.result import SimulationResult
from muster.engines.kubernetes.forecast.simulation import Simulation, replacement_of
from muster.engines.kubernetes.forecast.simulation_state import EvictedPod
from muster.engines.kubernetes.scheduler.feasibility import feasible
from muster.engines.kubernetes.scheduler.resource_filters import free_capacity
from muster.grouping import group_by

_MAX_STATES = 1500
_MIN_SAMPLES, _MAX_SAMPLES = 6, 40
_PLACEMENTS_IF_HARMFUL = 150
_MAX_NODES_COMPARED = 40
_MAX_RETRIED = 50
"""Once more pods than this have been refused, they are tried again only when nothing else can happen."""

ChooseNode = Callable[[Simulation, EvictedPod, NodeSet], int]


def simulate_orders(
    start: Simulation,
    contested: Sequence[EvictedPod],
    plans: Mapping[EvictedPod, Plan],
    likely: Simulation | None = None,
) -> Iterator[Simulation]:
    """The likely ending first. Then every ending if there are few, or else a sample."""
    likely = likely or simulate_likely_order(start)
    if _is_small(start):
        return chain([likely], _every_ending(start))
    start.is_sampled = True
    runs: Iterator[Simulation] = chain([likely], simulate_plans(start, plans), _sampled_endings(start, contested))
    if not start.state.for_operation:
        runs = _until_enough_harm(runs, start, contested, 1 + len(plans))
    return limit_if_huge(runs, len(start.to_evict), does_harm)


def always_ends_alike(start: Simulation) -> bool:
    """Whether every ending could be tried, and they are all the same to an operator."""
    if not _is_small(start):
        return False
    outcomes = {
        (end.comparison_key, end.severity, bool(end.unknown)) for end in map(SimulationResult, _every_ending(start))
    }
    return len(outcomes) == 1 and not start.is_sampled


def does_harm(ending: Simulation) -> bool:
    outcome = SimulationResult(ending)
    return outcome.severity[0] or outcome.severity[1] > len(outcome.lost)


def simulate_plans(start: Simulation, plans: Mapping[EvictedPod, Plan]) -> Iterator[Simulation]:
    """For each pod, a run in which the others go where they leave it no node, as far as they are allowed to."""
    return (_simulate_plan(start, target, plan) for target, plan in plans.items())


def _simulate_plan(start: Simulation, target: EvictedPod, plan: Plan) -> Simulation:
    # Of pods that are alike, the search places whichever comes first.
    wanted = group_by(plan, lambda pod: pod.replacement)
    nodes_left = {replacement: [plan[pod] for pod in pods] for replacement, pods in wanted.items()}

    def rank(pod: EvictedPod) -> float:
        return 0 if pod in plan else 1 if pod is target else 2

    def choose_as_planned(simulation: Simulation, pod: EvictedPod, nodes: NodeSet) -> int:
        planned = nodes_left.get(pod.replacement, [])
        if (node := next((node for node in planned if nodes >> node & 1), None)) is None:
            return _choose_emptiest(simulation, pod, nodes)
        planned.remove(node)
        return node

    return _finish(start.fork(), rank, choose_as_planned)


def _until_enough_harm(
    runs: Iterator[Simulation], start: Simulation, contested: Sequence[EvictedPod], least: int
) -> Iterator[Simulation]:
    """After harm, more runs can change the details, but seldom the verdict. The first `least` are worth the most."""
    placements, is_harmful, outcomes = len(start.to_evict) + len(start.waiting), False, set[Hashable]()
    for number, run in enumerate(runs, 1):
        yield run
        is_harmful = is_harmful or does_harm(run)
        outcomes.add(SimulationResult(run).comparison_key)
        # It is worth more effort to learn that the order matters at all.
        effort = _PLACEMENTS_IF_HARMFUL if len(outcomes) > 1 else SAMPLED_PLACEMENTS
        is_worst = len(outcomes) > 1 and contested and set(contested) <= set(run.waiting)
        is_enough = number > 1 and number * placements >= (effort if number >= least else 2 * effort)
        # One node's drain is quick to sample, and its details are what `--each` compares.
        if is_harmful and (is_worst or (is_enough and start.nodes.bit_count() > 1)):
            return


def _sampled_endings(start: Simulation, contested: Sequence[EvictedPod]) -> Iterator[Simulation]:
    random = Random(0)
    targets = list({pod.replacement: pod for pod in contested}.values())
    targets.sort(key=lambda pod: feasible(start.fleet, replacement_of(pod).replica).bit_count())
    samples = min(_MAX_SAMPLES, SAMPLED_PLACEMENTS // (len(start.to_evict) + len(start.waiting)))
    # Only an operation goes ahead on a sample. For the rest, more runs could not make a large drain safe.
    least = _MIN_SAMPLES if start.state.for_operation else max(2, min(samples, _MIN_SAMPLES))
    for target in islice(cycle([*targets, None]), max(samples if targets else 0, least)):
        yield _simulate_against(start, target, random)


def simulate_likely_order(start: Simulation) -> Simulation:
    """Pods go in the order given, each where much CPU is free."""
    return _finish(start.fork(), lambda _: 0, _choose_emptiest)


def _choose_emptiest(simulation: Simulation, _: EvictedPod, nodes: NodeSet) -> int:
    if nodes.bit_count() == 1:
        return nodes.bit_length() - 1
    healthy = nodes & ~simulation.state.unready & ~simulation.nodes
    return max(
        _some_nodes(healthy or nodes, len(simulation.placed) * _MAX_NODES_COMPARED),
        key=free_capacity(simulation.fleet, "cpu").left,
    )


def _simulate_against(start: Simulation, target: EvictedPod | None, random: Random) -> Simulation:
    """The target goes last, and the others take the nodes that it could use. Without one, all is random."""
    ranks: dict[EvictedPod, float] = {}
    resources = sorted(replacement_of(target).replica.requests.keys() - {"pods"}) if target else ()
    # Filling the fullest node closes it soonest, and using the emptiest leaves no room for a large pod.
    pick = random.choice((min, max))

    def rank(pod: EvictedPod) -> float:
        return ranks.setdefault(pod, random.random() + (target is not None and pod.replacement is target.replacement))

    def choose_adversely(simulation: Simulation, _: EvictedPod, nodes: NodeSet) -> int:
        if bad := nodes & (simulation.state.unready | simulation.nodes):
            return next(members(bad))
        if target is None or not (shared := nodes & simulation.feasible_nodes(target)):
            return random.choice(_some_nodes(nodes, random.randrange(nodes.bit_length())))
        resource = random.choice(resources or ["pods"])
        return pick(islice(members(shared), _MAX_NODES_COMPARED), key=free_capacity(simulation.fleet, resource).left)

    return _finish(start.fork(), rank, choose_adversely)


def _some_nodes(nodes: NodeSet, start: int) -> list[int]:
    """A few of the nodes, from about this one on."""
    later = nodes & -(1 << start % nodes.bit_length())
    return sorted(islice(chain(members(later), members(nodes ^ later)), _MAX_NODES_COMPARED))


def _finish(simulation: Simulation, rank: Callable[[EvictedPod], float], choose: ChooseNode) -> Simulation:
    deferred: list[EvictedPod] = []
    while True:
        _advance(simulation, rank, choose, deferred)
        if not deferred:
            return simulation
        simulation.waiting += deferred
        deferred.clear()
        has_placed = False
        for pod in sorted(simulation.created(), key=rank):
            if nodes := simulation.candidate_nodes(pod):
                simulation.place(pod, choose(simulation, pod, nodes))
                has_placed = True
        if not has_placed:
            return simulation


def _advance(
    simulation: Simulation, rank: Callable[[EvictedPod], float], choose: ChooseNode, deferred: list[EvictedPod]
) -> None:
    while True:
        evictable = simulation.evictable()
        created = [] if evictable and simulation.is_mid_round else sorted(simulation.created(), key=rank)
        placement = next(_placeable(simulation, created), None)
        if placement is None and not simulation.is_mid_round and len(simulation.waiting) > _MAX_RETRIED:
            deferred += simulation.waiting
            simulation.waiting.clear()
        first = min(evictable, key=rank, default=None)
        if first and placement and _is_slow(placement[0]) and rank(first) < rank(placement[0]):
            placement = next(_placeable(simulation, filterfalse(_is_slow, created)), None)
        if first and placement is None:
            simulation.evict(first)
        elif placement:
            simulation.place(placement[0], choose(simulation, *placement))
        else:
            return


def _placeable(simulation: Simulation, pods: Iterable[EvictedPod]) -> Iterator[tuple[EvictedPod, NodeSet]]:
    """The pods that can be placed now, one of each kind that behaves alike."""
    return ((pod, nodes) for pod in _distinct(pods) if (nodes := simulation.candidate_nodes(pod)))


def _distinct(pods: Iterable[EvictedPod]) -> Iterator[EvictedPod]:
    seen: set[Hashable] = set()
    for pod in pods:
        if (kind := (pod.replacement, pod.budgets, pod.is_serving)) not in seen:
            seen.add(kind)
            yield pod


def _is_slow(pod: EvictedPod) -> bool:
    """A StatefulSet waits for the old pod to end and a Job backs off, so later evictions can overtake their pods."""
    return pod.owner is not None and pod.owner.kind in ("StatefulSet", "Job")


def _is_small(start: Simulation) -> bool:
    states = 1
    others = (start.real_nodes & ~start.nodes).bit_count()
    for pod in (*start.to_evict, *start.waiting):
        states *= others + 1 if pod.replacement and pod not in start.fixed_choices else 2
        if states > _MAX_STATES:
            return False
    return True


def _every_ending(start: Simulation) -> Iterator[Simulation]:
    seen: set[Hashable] = set()
    stack = [start]
    while stack:
        simulation = stack.pop()
        next_states = list(_next_states(simulation))
        if not next_states:
            yield simulation
        for later in next_states:
            if (key := later.state_key) in seen:
                continue
            if len(seen) < 4 * _MAX_STATES:
                seen.add(key)
                stack.append(later)
            else:
                start.is_sampled = True


def _next_states(simulation: Simulation) -> Iterator[Simulation]:
    evictable = simulation.evictable()
    placeable = [] if evictable and simulation.is_mid_round else list(_placeable(simulation, simulation.created()))
    if all(_is_slow(pod) for pod, _ in placeable):
        # The order within a round matters only among pods that share a budget.
        free = [pod for pod in evictable if not pod.budgets]
        for pod in free[:1] or _distinct([pod for pod in evictable if pod.budgets == evictable[0].budgets]):
            later = simulation.fork()
            later.evict(pod)
            yield later
    for pod, nodes in placeable:
        for node in members(nodes):
            later = simulation.fork()
            later.place(pod, node)
            yield later
