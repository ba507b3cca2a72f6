"""Finds the worst way in which the replacements of failed pods can be placed, and whether there are other ways.

A zone holds thousands of pods, so the orders cannot all be tried. Three methods are used, cheapest first.

1. **Counting.** A pod with no rule about other pods beyond one spread constraint, and so much room that the other
   arrivals cannot close all its nodes, is sure of a node. `fast_path.py` has the argument.
2. **Each group alone.** The other pods are split into groups that no owner, affinity, spread, port, volume, device,
   quota or webhook connects. Groups then affect one another only by using up room. Each is searched through, and at
   every step the pod must keep a node even if all the other groups' pods came first. In a larger fleet one node stands
   for all those in the same domains.
3. **All together,** as soon as that fails or a pod would preempt. A few pods are searched through. More are sampled,
   and the result is then cut short: it is never called safe.

For example, a zone fails with 900 pods. Counting proves 700. The rest are 30 workloads that are spread over the zones,
and each is found alone to have no node, since the dead zone still counts as the emptiest.
"""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from math import comb
from random import Random
from typing import NamedTuple

from muster.engines.common.node_bitset import NodeSet, first, members, union
from muster.engines.common.search import worst_run
from muster.engines.kubernetes.admission.answers import Dependency
from muster.engines.kubernetes.controllers.placeholders import is_placeholder
from muster.engines.kubernetes.forecast.candidate_nodes import CandidateNodeCache
from muster.engines.kubernetes.forecast.capacity_bound import CapacityBound
from muster.engines.kubernetes.forecast.failure.placement import (
    DOWN_TAINTS,
    MOST_PREEMPTION_CANDIDATES,
    Aftermath,
    Run,
    replica_of,
    spread_terms,
)
from muster.engines.kubernetes.forecast.result import is_lost, workload_subject
from muster.engines.kubernetes.forecast.simulation_state import EvictedPod, Replacement
from muster.engines.kubernetes.objects.node import HOSTNAME
from muster.engines.kubernetes.objects.quantity import QuantityError
from muster.engines.kubernetes.scheduler.affinity_filters import required_spreads
from muster.engines.kubernetes.scheduler.device_filters import uses_devices
from muster.engines.kubernetes.scheduler.fleet import Fleet
from muster.engines.kubernetes.scheduler.node_filters import tolerates
from muster.engines.kubernetes.scheduler.placed_pods import AffinityTermIndex
from muster.engines.kubernetes.scheduler.pod_info import AffinityTerm, PodInfo
from muster.engines.kubernetes.scheduler.resource_filters import free_capacity
from muster.engines.kubernetes.scheduler.volume_filters import may_meet_limit
from muster.grouping import group_by, group_by_each

_MAX_STATES = 1500
_FEW_NODES = 8
"""With no more than these left, every node is tried, and none stands for another."""
_SMALL_FLEET = 50
_MOST_NODES_COMPARED = 4
_SAMPLED_PLACEMENTS, _MAX_SAMPLES, _HUGE = 4000, 24, 2000
"""Divided by the size of the fleet, since `--each` samples once for every node."""

_Choices = Callable[[Run, EvictedPod, NodeSet], Iterable[int]]


class Ending(NamedTuple):
    runs: Sequence[Run]
    """The worst of each group. The arrivals that are in none are sure of a node."""
    order_dependent: bool = False
    cut_short: bool = False


class _TooTightError(Exception):
    """The groups cannot be shown to leave one another room."""


def missing_from(run: Run) -> list[EvictedPod]:
    """The failure's own pods that have no replacement on a sound node. A pending sibling may take the place of one."""
    counts = run.aftermath.failed.counts
    short = [*run.waiting, *filter(run.is_stranded, run.placed)]
    short = [pod for pod in short if counts(pod) or (pod in run.preempted and not is_placeholder(pod.pod))]
    for pending in run.placed:
        owner = pending.owner
        if pending.pod.is_waiting and owner and owner.kind != "StatefulSet" and not run.is_stranded(pending):
            sibling = next((pod for pod in short if pod.owner is owner), None)
            short = [pod for pod in short if pod is not sibling]
    return short


def _down_by_preemption(run: Run) -> frozenset[str]:
    """The workloads whose last ready pod is preempted."""
    if not run.preempted:
        return frozenset()
    failed = run.aftermath.failed
    stopped = Counter(pod.owner for pod in (*filter(failed.counts, failed.pods), *run.preempted) if pod.is_serving)
    owners = (victim.owner for victim in run.preempted if victim.is_serving and not is_placeholder(victim.pod))
    return frozenset(owner.subject for owner in owners if owner and stopped[owner] >= owner.serving)


def _harm(run: Run) -> tuple[int, ...]:
    missing = len(missing_from(run)) + sum(map(is_lost, run.preempted))
    return missing, len(_down_by_preemption(run)), len(run.preempted), run.launched.bit_count()


def _outcome(run: Run) -> Hashable:
    lost = frozenset(victim.pod.subject for victim in run.preempted if is_lost(victim))
    return tuple(sorted(map(workload_subject, missing_from(run)))), lost, _down_by_preemption(run)


class Search:
    def __init__(self, aftermath: Aftermath, candidates: CandidateNodeCache) -> None:
        self._aftermath, self._candidates = aftermath, candidates
        self._fleet = aftermath.state.fleet
        self._usable = aftermath.real_nodes & ~aftermath.failed.down
        self._tries_packings = self._usable.bit_count() <= _SMALL_FLEET
        """That is slow, so in a larger fleet it waits until sampling has found no harm."""
        self._kinds: Mapping[Replacement | None, Sequence[EvictedPod]] = group_by(
            aftermath.arrivals, lambda evicted: evicted.replacement
        )

    def worst(self) -> Ending:
        if not self._aftermath.failed.replaced:
            return Ending(())
        if ending := self._in_groups():
            return ending
        ending = self._together()
        if ending.cut_short and not (self._tries_packings or any(map(missing_from, ending.runs))):
            self._tries_packings = True
            return self._in_groups() or ending
        return ending

    def _in_groups(self) -> Ending | None:
        """None if the groups may not leave one another room."""
        aftermath = self._aftermath
        roomy = self._proven_by_counting()
        gates = self._gates(roomy)
        sure = {pods[0] for pods in roomy if not any(need in gates for need in replica_of(pods[0]).dependencies)}
        if len(sure) == len(self._kinds):
            return Ending(())
        groups = [group for group in self._groups(gates) if not all(pods[0] in sure for pods in group)]
        # New nodes count against limits that all the groups share.
        if aftermath.state.new_nodes:
            groups = [list(chain(*groups))]
        searched = [list(chain(*group)) for group in groups]
        aftermath.proven = set(aftermath.arrivals).difference(*searched)
        with suppress(_TooTightError, QuantityError):
            found = [self._alone(pods, gates) for pods in searched if any(map(aftermath.failed.counts, pods))]
            return Ending([run for run, _ in found], any(others for _, others in found))
        aftermath.proven = set()
        return None

    def _proven_by_counting(self) -> list[Sequence[EvictedPod]]:
        """The kinds of pod that find a node if they are created."""
        kinds = {kind: self._candidates.of(kind) for kind in self._kinds if kind}
        wide = AffinityTermIndex(term for found in kinds.values() for term in found.wide_terms)
        proven = []
        for kind, found in kinds.items():
            replica, pods = kind.replica, self._kinds[kind]
            domains = self._domains(replica, found.by_domain)
            if (
                domains
                and all(domains)
                and not (pods[0].owner and pods[0].owner.kind == "StatefulSet")
                and not wide.met_by(replica.pod.metadata.labels)
                and not any(tolerates(replica, taint) for taint in DOWN_TAINTS)
                and all(self._leaves_room(pods[0], domain) for domain in domains)
            ):
                proven.append(pods)
        return proven

    def _domains(self, replica: PodInfo, fitting: Sequence[NodeSet]) -> list[NodeSet]:
        """The sound nodes that it fits, in each domain that its spread will count."""
        spreads = required_spreads(replica)
        if not (fitting and spreads and spreads[0].node_taints_policy == "Honor"):
            return [nodes & self._usable for nodes in fitting]
        fit, domains = union(fitting) & self._usable, self._fleet.labels.values(spreads[0].topology_key)
        return [
            nodes & fit
            for value, nodes in domains.items()
            if value is not None and nodes & ~self._aftermath.failed.down
        ]

    def _gates(self, roomy: Sequence[Sequence[EvictedPod]]) -> Collection[Dependency]:
        """Of the dependencies that may delay a replacement, those that are not sure to admit them all in the end."""
        aftermath, gates = self._aftermath, set[Dependency]()
        if not (delaying := aftermath.delaying):
            return gates
        free = (pods for pods in roomy if not any(need in delaying for need in replica_of(pods[0]).dependencies))
        ready = [replica_of(pods[0]).pod for pods in free if any(map(aftermath.is_healthy, pods))]
        created = group_by(
            (replica_of(old).pod for old in aftermath.failed.replaced), lambda pod: pod.metadata.namespace
        )
        for replica in (kind.replica for kind in self._kinds if kind):
            for need in replica.dependencies:
                if need in delaying and need not in gates:
                    others = [pod for name in need.namespaces for pod in created.get(name, ())]
                    own = next((index for index, pod in enumerate(others) if pod is replica.pod), len(others))
                    del others[own : own + 1]
                    if need.objection(replica.pod, aftermath.changes_for(need)._replace(created=others, ready=ready)):
                        gates.add(need)
        return gates

    def _groups(self, gates: Collection[Dependency]) -> Iterator[list[Sequence[EvictedPod]]]:
        """The kinds of pod, in groups that share nothing but room."""
        kinds = [kind for kind in self._kinds if kind]
        terms = AffinityTermIndex(term for kind in kinds for term in _terms(kind.replica))

        def links(kind: Replacement) -> Iterator[object]:
            replica = kind.replica
            yield self._kinds[kind][0].owner or kind
            yield from _terms(replica)
            yield from (term for term in terms.met_by(replica.pod.metadata.labels) if term.may_reach(replica.namespace))
            yield from (need for need in gates if need in replica.dependencies or replica.namespace in need.namespaces)
            yield from _scarce_things(self._fleet, replica)

        own = {kind: set(links(kind)) for kind in kinds}
        sharing, seen = group_by_each(kinds, own.__getitem__), set[Replacement]()
        for start in kinds:
            if start not in seen:
                seen.add(start)
                group = [start]
                for kind in group:
                    linked = [other for link in own[kind] for other in sharing.pop(link, ()) if other not in seen]
                    group += dict.fromkeys(linked)
                    seen.update(linked)
                yield [self._kinds[kind] for kind in sorted(group, key=self._position.__getitem__)]

    def _alone(self, pods: Sequence[EvictedPod], gates: Collection[Dependency]) -> tuple[Run, list[Run]]:
        aftermath = self._aftermath
        replicas = list(dict.fromkeys(map(replica_of, pods)))
        terms = [term for replica in replicas for term in _terms(replica)]
        start = Run(aftermath, aftermath.fleet_for(self._namespaces(replicas, terms)), pods, gates)
        group, is_exact = frozenset(pods), self._usable.bit_count() <= _FEW_NODES
        keys = sorted({term.topology_key for term in terms} - {HOSTNAME})

        def domains(node: int) -> Hashable:
            is_own = is_exact or not self._usable >> node & 1
            return node if is_own else tuple(self._fleet.labels.value(node, key) for key in keys)

        def choices(run: Run, evicted: EvictedPod, nodes: NodeSet) -> Iterable[int]:
            sound = nodes & self._usable
            if sound and not self._leaves_room(evicted, sound, group):
                raise _TooTightError
            if is_exact:
                return members(nodes)
            roomy = self._bound.always_open(evicted, sound, group)
            parts = [sound] if sound else []
            for key in keys:
                parts = [both for part in parts for on in run.fleet.labels.values(key).values() if (both := part & on)]
            # The tightest nodes are left for last, where the test above finds them.
            chosen = [first(part & roomy) if part & roomy else _emptiest(run.fleet, members(part)) for part in parts]
            return [*chosen, *islice(members(nodes & ~sound), 1)]

        return worst_run(_every_ending(start, choices, domains, may_preempt=False), _harm, _outcome)

    def _namespaces(self, replicas: Sequence[PodInfo], terms: Sequence[AffinityTerm]) -> Collection[str]:
        """Those whose evicted pods may bear on these replicas."""
        against = (term for replica in replicas for term in self._fleet.anti_affinity_terms_against(replica))
        failed = self._aftermath.failed
        if any(term.namespace_labels is not None for term in terms):
            return failed.in_namespace.keys()
        repelling = failed.gone if any(True for _ in against) else ()
        return {
            *(replica.namespace for replica in replicas),
            *(name for term in terms for name in term.namespaces),
            *(old.pod.metadata.namespace for old in repelling if old.pod.spec.affinity.pod_anti_affinity.required),
        }

    def _leaves_room(self, evicted: EvictedPod, nodes: NodeSet, besides: frozenset[EvictedPod] = frozenset()) -> bool:
        test = self._bound.leaves_room_in_any_packing if self._tries_packings else self._bound.leaves_room
        return test(evicted, nodes, besides=besides)

    @cached_property
    def _bound(self) -> CapacityBound:
        demands = {pod: self._candidates.demand(kind) for kind, pods in self._kinds.items() if kind for pod in pods}
        return CapacityBound(self._fleet, demands, lambda pod: demands[pod].allowed)

    @cached_property
    def _position(self) -> Mapping[Replacement | None, int]:
        return {kind: number for number, kind in enumerate(self._kinds)}

    def _together(self) -> Ending:
        aftermath, states = self._aftermath, 1
        fleet = aftermath.fleet_for(aftermath.failed.in_namespace)
        start = Run(aftermath, fleet, aftermath.arrivals, aftermath.delaying)
        for pods in islice(self._kinds.values(), _MAX_STATES.bit_length()):
            states *= comb(len(pods) + start.fitting_nodes(pods[0]).bit_count(), len(pods))
        if states <= _MAX_STATES and len(self._kinds) <= _MAX_STATES.bit_length():
            with suppress(_TooTightError):
                every = _every_ending(start, lambda _, __, nodes: members(nodes), lambda node: node, may_preempt=True)
                worst, others = worst_run(chain([_likely(start)], every), _harm, _outcome)
                return Ending([worst], bool(others))
        count = len(aftermath.arrivals)
        samples = min(_MAX_SAMPLES, _SAMPLED_PLACEMENTS // (count * len(fleet.labels.names)))
        likely = _likely(start)
        is_enough = count > _HUGE or (self._usable.bit_count() > _SMALL_FLEET and missing_from(likely))
        adverse = islice(_adverse_runs(start), 0 if is_enough else 1 + samples)
        worst, others = worst_run(chain([likely], adverse), _harm, _outcome)
        return Ending([worst], bool(others), cut_short=True)


def _terms(replica: PodInfo) -> list[AffinityTerm]:
    """Every rule by which it counts other pods."""
    return [*replica.affinity_terms(), *replica.anti_affinity_terms(), *spread_terms(replica)]


def _scarce_things(fleet: Fleet, replica: PodInfo) -> Iterator[Hashable]:
    """What it may take from another pod, besides room."""
    yield from (port.number for port in replica.host_ports())
    yield from (disk.name for disk in replica.inline_disks())
    if uses_devices(fleet, replica):
        yield "devices"
    if replica.spec.volumes and may_meet_limit(fleet, replica):
        yield "attachments"
    for key, _ in replica.claims():
        claim = fleet.objects.claim(replica, key)
        yield key if claim and claim.spec.volume_name else "free volumes"


def _emptiest(fleet: Fleet, nodes: Iterable[int]) -> int:
    return max(nodes, key=free_capacity(fleet, "cpu").left)


def _every_ending(
    start: Run, choices: _Choices, domains: Callable[[int], Hashable], *, may_preempt: bool
) -> Iterator[Run]:
    """Depth first. Two runs are one if they have put the same kinds of pod in the same domains."""
    seen, stack = set[Hashable](), [start]
    limit = _MAX_STATES + 4 * len(start.waiting)
    while stack:
        run, is_over = stack.pop(), True
        placed = Counter((pod.replacement, domains(new.node)) for pod, new in run.placed.items())
        kinds = {(pod.replacement, run.aftermath.failed.counts(pod)): pod for pod in run.waiting}
        for evicted in filter(run.is_created, kinds.values()):
            nodes = run.fitting_nodes(evicted)
            full = 0 if nodes else run.preemptable_nodes(evicted)
            if full and (not may_preempt or full.bit_count() == MOST_PREEMPTION_CANDIDATES):
                raise _TooTightError
            for node in choices(run, evicted, nodes) if nodes else members(full or run.new_node(evicted)):
                is_over = False
                after = placed + Counter([(evicted.replacement, domains(node))])
                victims = frozenset(victim.pod.subject for victim in run.preempted)
                if (key := (frozenset(after.items()), victims, bool(full))) not in seen:
                    if len(seen) > limit:
                        raise _TooTightError
                    seen.add(key)
                    stack.append(later := run.fork())
                    later.place(evicted, node, preempts=bool(full))
        if is_over:
            yield run


def _likely(start: Run) -> Run:
    """By priority, as the scheduler's queue is, and each where much is free."""
    down = start.aftermath.failed.down

    def choose(run: Run, nodes: NodeSet) -> int:
        return _emptiest(run.fleet, _some_nodes(nodes & ~down or nodes, len(run.placed) * _MOST_NODES_COMPARED))

    return _finish(start.fork(), lambda pod: -replica_of(pod).priority, choose)


def _adverse_runs(start: Run) -> Iterator[Run]:
    """First the smallest pods take the emptiest nodes, which leaves least for the large. Then all is by chance."""
    random, down = Random(0), start.aftermath.failed.down

    def size(evicted: EvictedPod) -> float:
        with suppress(QuantityError):
            return replica_of(evicted).requests.get("cpu", 0)
        return 0

    def emptiest(run: Run, nodes: NodeSet) -> int:
        return _emptiest(run.fleet, _some_nodes(nodes & down or nodes, random.randrange(nodes.bit_length())))

    def any_node(_: Run, nodes: NodeSet) -> int:
        return random.choice(_some_nodes(nodes & down or nodes, random.randrange(nodes.bit_length())))

    yield _finish(start.fork(), size, emptiest)
    while True:
        yield _finish(start.fork(), lambda _: random.random(), any_node)


def _some_nodes(nodes: NodeSet, start: int) -> list[int]:
    """A few of the nodes, from about this one on."""
    later = nodes & -(1 << start % nodes.bit_length())
    return list(islice(chain(members(later), members(nodes ^ later)), _MOST_NODES_COMPARED))


def _finish(run: Run, rank: Callable[[EvictedPod], float], choose: Callable[[Run, NodeSet], int]) -> Run:
    """Goes through the waiting pods again and again, until none of them can be placed."""
    has_placed = True
    while has_placed:
        has_placed, refused = False, set[Replacement | None]()
        for evicted in sorted(run.waiting, key=rank):
            if evicted.replacement not in refused and run.is_created(evicted):
                nodes = run.fitting_nodes(evicted)
                full = 0 if nodes else run.preemptable_nodes(evicted)
                if nodes := nodes or full or run.new_node(evicted):
                    run.place(evicted, choose(run, nodes), preempts=bool(full))
                    has_placed = True
                    continue
            refused.add(evicted.replacement)
    return run
