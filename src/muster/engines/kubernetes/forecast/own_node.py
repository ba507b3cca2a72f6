"""Plays a drain on, to see which of the pods that it leaves waiting start again once their own node is uncordoned.

Having run on a node does not prove that a pod fits it. The node may have been tainted or relabelled since, the template
may have grown, and the emptied node is open to every other pending pod. So the simulation goes on, one node at a time,
since the nodes of a wave come back in any order. The pods that came from elsewhere are offered the node first, as that
is the worst for its own. A pod that would have to preempt a running one does not count as returning.

`engines/common/temporary_shortfalls.py` says how many replicas must serve meanwhile.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

from muster.engines.common.node_bitset import members
from muster.engines.common.temporary_shortfalls import judged, too_few_serving, worst_shortfalls
from muster.engines.kubernetes.controllers.replacement_pods import has_unproven_revision
from muster.engines.kubernetes.forecast.result import SimulationResult, workload_subject
from muster.engines.kubernetes.forecast.simulation import Simulation, replacement_of
from muster.engines.kubernetes.forecast.simulation_state import EvictedPod, OwnerGroup, Replacement
from muster.engines.kubernetes.objects.pod import Pod
from muster.engines.kubernetes.scheduler.feasibility import feasible
from muster.grouping import group_by
from muster.model.forecast import Shortfall


def shortfalls_until_given_back(worst: SimulationResult, to_evict: Sequence[EvictedPod]) -> tuple[Shortfall, ...]:
    """`to_evict` includes the pods that the fast path kept out of the simulation."""
    # The forecast describes one ending, and must not pass for harmless in the place of another.
    if any(
        set(other.unknown) - set(worst.unknown) or set(other.lost) - set(worst.lost) for other in worst.other_endings
    ):
        return tuple(
            judged(shortfall, "In another order, the drain may do other harm.") for shortfall in worst.unplaced
        )
    endings = (worst, *worst.other_endings)
    return worst_shortfalls(shortfall for ending in endings for shortfall in _judge(ending, to_evict))


def unable_to_wait(run: Simulation, to_evict: Sequence[EvictedPod]) -> Counter[str] | None:
    """The waiting pods of each workload that cannot do without them. None unless all are known to fit again."""
    if SimulationResult(run).unknown or not set(_returning(run, to_evict)).issuperset(run.waiting):
        return None
    leaving, unable = group_by(to_evict, workload_subject), Counter[str]()
    for subject, pods in group_by(run.waiting, workload_subject).items():
        if not (owner := pods[0].owner) or _objection(run, owner, pods, leaving[subject]):
            unable[subject] = len(pods)
    return unable


def with_pods_returned(run: Simulation) -> Simulation:
    """The run once its nodes are uncordoned, and each waiting pod that fits its own node is back there."""
    later = run.uncordoned(run.nodes)
    for node in members(run.nodes):
        _fill(later, node, [pod for pod in later.waiting if _own_node(run, pod) == node])
    return later


def _judge(ending: SimulationResult, to_evict: Sequence[EvictedPod]) -> Iterator[Shortfall]:
    if not (shortfalls := ending.unplaced):
        return
    run = ending.simulation
    waiting = group_by((pod for pod in run.waiting if pod.pod.spec.node_name), workload_subject)
    leaving, returning = group_by(to_evict, workload_subject), set(_returning(run, to_evict))
    for shortfall in shortfalls:
        pods = waiting.get(shortfall.subject, [])
        if len(pods) < shortfall.count or not returning.issuperset(pods) or not (owner := pods[0].owner):
            yield judged(shortfall, "Giving the node back may not bring it back.")
        else:
            yield judged(shortfall, _objection(run, owner, pods, leaving[shortfall.subject]))


def _objection(
    run: Simulation, owner: OwnerGroup, waiting: Sequence[EvictedPod], leaving: Sequence[EvictedPod]
) -> str | None:
    if any(map(run.is_refused, waiting)):
        return "No pod would be there to wait for the node."
    if owner.controller and any(has_unproven_revision(pod.pod, owner.controller, owner.pods) for pod in waiting):
        return "It would come back at a revision of which no pod is ready."
    # A Job serves no requests: its work only starts again later.
    if owner.is_batch:
        return None
    # Replicas that differ can move in any order, so one may be on its way while the others wait.
    is_one_moving = len({pod.replacement for pod in leaving}) > 1 and len(leaving) > len(waiting)
    serving = owner.serving - sum(pod.is_serving for pod in waiting) - is_one_moving
    has_budget = all(replacement_of(pod).budgets if pod.pod.is_terminating else pod.budgets for pod in waiting)
    top = run.state.owners.workloads.get(owner.subject)
    declared = top.wanted if top else owner.custom and owner.custom.wanted
    wanted = declared or sum(not pod.is_finished for pod in owner.pods)
    if has_budget and wanted == 1:
        serving = _serving_peers(run, waiting[0])
    return too_few_serving(serving, wanted, has_budget=has_budget)


def _serving_peers(run: Simulation, evicted: EvictedPod) -> int:
    """An operator may give each replica a workload of its own, and one budget to them all, as Rook does."""
    owners, drained = run.state.owners, {run.fleet.labels.names[node] for node in members(run.nodes)}

    def resource_above(pod: Pod) -> str | None:
        top = owners.workloads.get(owners.owner_chain(pod)[-1])
        above = top.metadata.controller if top else None
        return above.subject_in(pod.metadata.namespace) if above else None

    if (resource := resource_above(evicted.pod)) is None:
        return 0
    elsewhere = (
        pod for pod in (evicted.budgets or replacement_of(evicted).budgets)[0].pods if pod.spec.node_name not in drained
    )
    return sum(run.state.kubelets.is_serving(pod) and resource_above(pod) == resource for pod in elsewhere)


def _returning(run: Simulation, to_evict: Sequence[EvictedPod]) -> Iterator[EvictedPod]:
    emptied = run.fork()
    for evicted in to_evict:
        if not evicted.stuck_terminating:
            emptied.fleet.discard(evicted.pod)
    emptied.waiting += _other_pending_pods(run)
    opened = emptied.uncordoned(run.nodes).fleet
    reach = cache(lambda replacement: feasible(opened, replacement.replica))
    for node, own in group_by(run.waiting, lambda pod: _own_node(run, pod)).items():
        if node is None:
            continue
        later = emptied.uncordoned(1 << node)
        others = (pod for pod in later.waiting if _own_node(run, pod) != node)
        rivals = [pod for pod in others if reach(replacement_of(pod)) >> node & 1]
        _fill(later, node, rivals)
        _fill(later, node, own)
        if len(later.preempted) == len(run.preempted):
            yield from _back(later, own, rivals)


def _back(run: Simulation, own: Sequence[EvictedPod], rivals: Sequence[EvictedPod]) -> Iterator[EvictedPod]:
    """A sibling that takes a pod's place does as well, except in a StatefulSet."""
    started = {pod for pod in (*own, *rivals) if pod in run.placed and run.placed[pod].is_ready}
    siblings = Counter(pod.owner for pod in rivals if pod in started and pod.owner and pod.owner.kind != "StatefulSet")
    for pod in own:
        if pod in started:
            yield pod
        elif pod.owner and siblings[pod.owner]:
            siblings[pod.owner] -= 1
            yield pod


def _fill(run: Simulation, node: int, pods: Sequence[EvictedPod]) -> None:
    """Places all that fit the node. One may let another follow, through affinity or a StatefulSet's order."""
    left = list(pods)
    while left:
        refused: set[Replacement] = set()
        created = set(run.created())
        for pod in left:
            if pod not in created or replacement_of(pod) in refused:
                continue
            if run.candidate_nodes(pod) >> node & 1:
                run.place(pod, node)
            else:
                refused.add(replacement_of(pod))
        if len(unplaced := [pod for pod in left if pod not in run.placed]) == len(left):
            return
        left = unplaced


def _other_pending_pods(run: Simulation) -> Iterator[EvictedPod]:
    """Those that were no part of the drain, since no node had room for them."""
    known = {*run.waiting, *run.placed, *(run.state.pending_placements or ())}
    return (pod for pod in run.state.unscheduled_pods if pod not in known)


def _own_node(run: Simulation, evicted: EvictedPod) -> int | None:
    """None for a pod that did not come from a drained node."""
    node = run.fleet.labels.number.get(evicted.pod.spec.node_name)
    return node if node is not None and run.nodes >> node & 1 else None
