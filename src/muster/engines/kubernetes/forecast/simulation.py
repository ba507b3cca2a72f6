"""Simulates one run of `kubectl drain`, together with the controllers and the scheduler that react to it.

Whether a drain finishes cannot be decided pod by pod. An eviction uses up a disruption budget, the budget recovers
only when the replacement is ready, and the replacement needs a node that other replacements may have filled. So the
drain is a state machine. It cordons all its nodes and empties them in turn, and each pod goes from `to_evict`, through
`waiting` if it is replaced, to `placed`. There are two steps, `evict` and `place`. `evictable`, `created` and
`candidate_nodes` say which are possible, and the caller (`search`) chooses among them, forking to try several. A run
ends when no step is possible, and `result` interprets it: a pod still in `to_evict` means that the drain hangs.

There is no clock. A placed pod is ready at once or never, which is enough because kubectl retries a refused eviction
indefinitely. What controllers do comes from `controllers/`, which the rehearsal also uses, with a clock.

After every step, `spent` holds each budget's healthy pods removed, less its ready replacements. `fleet` holds every
placement, and still holds a pod that is stuck terminating. The `SimulationState` is shared by all runs.

For example, web has two pods on w1, a budget of `maxUnavailable: 1`, and room elsewhere for one pod. The first is
evicted and placed, which restores the budget. The second is evicted and stays in `waiting`: the drain finishes with
web one pod short. A third pod on w1 would stay in `to_evict`, and the drain would hang.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import islice
from typing import NamedTuple, Self

from msgspec import structs

from muster.engines.common.node_bitset import NodeSet, members, node_set
from muster.engines.kubernetes.admission.answers import PodChanges, objections_of, refusals_in
from muster.engines.kubernetes.admission.webhooks import WebhookCall
from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.disruption_budgets import BudgetState
from muster.engines.kubernetes.controllers.eviction import may_evict
from muster.engines.kubernetes.controllers.new_nodes import autoscaler_runs
from muster.engines.kubernetes.controllers.node_groups import AutoscaledGroup
from muster.engines.kubernetes.controllers.node_liveness import retainted
from muster.engines.kubernetes.controllers.operators import Recreation
from muster.engines.kubernetes.controllers.placeholders import is_placeholder
from muster.engines.kubernetes.controllers.replacement_pods import inherits_failure, renamed
from muster.engines.kubernetes.controllers.resource_claims import released
from muster.engines.kubernetes.controllers.workloads import blocking_ordinal, fails_entire_job, fails_pod_work, ordinal
from muster.engines.kubernetes.forecast.simulation_state import (
    EvictedPod,
    Replacement,
    SimulationState,
    dependencies_at_risk,
)
from muster.engines.kubernetes.forecast.webhook_effects import deadlock_of, held_by_webhooks
from muster.engines.kubernetes.objects.metadata import Condition
from muster.engines.kubernetes.objects.pod import Pod, PodStatus
from muster.engines.kubernetes.scheduler.feasibility import feasible, objections, place
from muster.engines.kubernetes.scheduler.fleet import CORDON, Fleet
from muster.engines.kubernetes.scheduler.node_filters import cordons
from muster.engines.kubernetes.scheduler.objections import Objection
from muster.engines.kubernetes.scheduler.pod_info import PodInfo
from muster.engines.kubernetes.scheduler.preemption import preemptable
from muster.engines.kubernetes.scheduler.resource_filters import nodes_with_room
from muster.model.finding import FaultSummary

_MOST_PREEMPTION_CANDIDATES = 20


class Arrival(NamedTuple):
    replica: PodInfo
    node: int
    is_ready: bool


class Simulation:
    def __init__(
        self,
        state: SimulationState,
        nodes: NodeSet,
        pods: Sequence[EvictedPod],
        pending_pods: Iterable[EvictedPod],
        fixed_choices: Mapping[EvictedPod, NodeSet] | None = None,
    ) -> None:
        """Pods in `fixed_choices` neither take room nor free any: the fast path has shown that it affects no other."""
        self.state, self.nodes, self.fixed_choices = state, nodes, fixed_choices or {}
        self.limited_by_room: Callable[[EvictedPod], NodeSet | None] | None = None
        """Gives the nodes that a pod starts with, if only a lack of room can rule one out."""
        self.fleet: Fleet = state.fleet.fork()
        self.fleet.cordon(nodes)
        self.real_nodes = self.fleet.everywhere & ~(state.new_nodes.nodes if state.new_nodes else 0)
        self.launched: NodeSet = 0
        """Those of the other nodes that an autoscaler has added."""
        self.to_evict = list(pods)
        """Not yet evicted, node by node."""
        self.evicted: dict[str, EvictedPod] = {}
        """Evicted or preempted, by subject."""
        self.waiting: list[EvictedPod] = []
        self.placed: dict[EvictedPod, Arrival] = {}
        self.preempted: dict[EvictedPod, EvictedPod] = {}
        """Each victim, and the pod that preempted it."""
        self.spent: dict[BudgetState, int] = {}
        self._dependencies = dependencies_at_risk(pods)
        self._held = held_by_webhooks(pods)
        self.interrupted: tuple[WebhookCall, ...] = ()
        """The webhooks on evictions that had no pod at a moment when an eviction was still to come."""
        self.is_mid_round = True
        """A round evicts all that it can at once. The next comes 5 s later, when the scheduler has done its work."""
        self.is_sampled = False
        """Set on the start of a search that leaves some endings out, and then on its worst run."""
        self.leaves_out_only_improbable = False
        """Set in the same way, if those endings need an improbable packing."""
        for evicted in pending_pods:
            self._add_pending(evicted)

    def fork(self) -> Self:
        other = copy(self)
        other.fleet, other.to_evict, other.waiting = self.fleet.fork(), list(self.to_evict), list(self.waiting)
        other.evicted, other.placed = dict(self.evicted), dict(self.placed)
        other.preempted, other.spent = dict(self.preempted), dict(self.spent)
        return other

    def uncordoned(self, nodes: NodeSet) -> Self:
        """A fork in which these nodes are given back, and every pod needs room."""
        other = self.fork()
        other.fleet, other.fixed_choices, other.limited_by_room = self.fleet.untainted(nodes, [CORDON]), {}, None
        return other

    @property
    def state_key(self) -> Hashable:
        """Equal for two runs that have the same future."""
        arrived = sorted((id(evicted.replacement), new.node, new.is_ready) for evicted, new in self.placed.items())
        return frozenset(self.evicted), tuple(arrived), self.is_mid_round

    def evictable(self) -> list[EvictedPod]:
        """The pods on the node being emptied that may be evicted now."""
        return list(self._evictable_on(self.to_evict[0].pod.spec.node_name)) if self.to_evict else []

    def _evictable_on(self, node: str) -> Iterator[EvictedPod]:
        has_guards = self.state.cluster.webhooks or self.state.cluster.validating_policies
        for evicted in self.to_evict:
            if evicted.pod.spec.node_name != node:
                return
            is_allowed = not evicted.budgets or may_evict(evicted.budgets, self.spent, is_ready=evicted.is_serving)
            if is_allowed and not (has_guards and self.webhook_refusal(evicted)):
                yield evicted

    def webhook_refusal(self, evicted: EvictedPod) -> FaultSummary | None:
        """Why it is not evicted now, whatever its budget allows."""
        may_be_held = self.preempted or evicted in self._held
        if may_be_held and evicted.review and (refusal := evicted.review.refusal(self.changes)):
            return refusal
        is_guarded = self.state.for_operation and self.state.serves_webhook(evicted)
        return deadlock_of(self.state, evicted, self.changes) if is_guarded else None

    @property
    def changes(self) -> PodChanges:
        """A replacement counts as created once it is placed."""
        return PodChanges(
            deleted=[old.pod for old in self.evicted.values()],
            created=[new.replica.pod for old, new in self.placed.items() if not old.pod.is_waiting],
            ready=[new.replica.pod for new in self.placed.values() if new.is_ready],
        )

    def refused(self) -> list[EvictedPod]:
        return [pod for pod in self.to_evict if not may_evict(pod.budgets, self.spent, is_ready=pod.is_serving)]

    def evict(self, evicted: EvictedPod) -> None:
        self.to_evict.remove(evicted)
        self._remove(evicted)
        self._end_failed_job(evicted)
        if self._held and self.state.serves_webhook(evicted):
            changes = self.changes
            self.interrupted += tuple(
                call for later in self.to_evict if later.review for call in later.review.unanswered(changes)
            )
        self.is_mid_round = next(self._evictable_on(evicted.pod.spec.node_name), None) is not None

    def created(self) -> list[EvictedPod]:
        """The waiting pods whose controller has created their replacement."""
        return [evicted for evicted in self.waiting if self.blocking_pod(evicted) is None]

    def blocking_pod(self, evicted: EvictedPod) -> str | None:
        """The pod for which a StatefulSet waits before it makes this one again."""
        owner, pod = evicted.owner, evicted.pod
        if owner is None or owner.kind != "StatefulSet" or not pod.spec.node_name:
            return None
        if evicted.stuck_terminating:
            return pod.metadata.name
        if owner.controller is None:
            return None
        number = blocking_ordinal(owner.controller, ordinal(pod), owner.by_ordinal, self._is_ready)
        return None if number is None else f"{pod.metadata.name.rpartition('-')[0]}-{number}"

    def candidate_nodes(self, evicted: EvictedPod) -> NodeSet:
        """Where the scheduler may put a waiting pod. It preempts only if it must, and a new node comes last."""
        if self._held_by_admission(evicted):
            return 0
        if (nodes := self.fixed_choices.get(evicted)) is not None:
            return nodes
        replica = replacement_of(evicted).replica
        nodes = self.feasible_nodes(evicted) & self.real_nodes
        if not nodes and self.state.preemption.is_possible(replica):
            found = objections(self.fleet, replica)
            candidates = (node for node in preemptable(self.fleet, replica, found) if self.real_nodes >> node & 1)
            nodes = node_set(islice(candidates, _MOST_PREEMPTION_CANDIDATES))
        return nodes or self._new_node(evicted)

    def feasible_nodes(self, evicted: EvictedPod) -> NodeSet:
        replica = replacement_of(evicted).replica
        if not self.limited_by_room or (nodes := self.limited_by_room(evicted)) is None:
            return feasible(self.fleet, replica)
        return nodes and nodes & nodes_with_room(self.fleet, replica)

    def _new_node(self, evicted: EvictedPod) -> NodeSet:
        """A placeholder is given one only where a budget waits for it, since any other pod could take its place."""
        new = self.state.new_nodes
        if new is None or (is_placeholder(evicted.pod) and not replacement_of(evicted).budgets):
            return 0
        node = new.choose(self.fleet, replacement_of(evicted).replica, self.launched, self._is_autoscaler_running)
        return 0 if node is None else 1 << node

    def _is_autoscaler_running(self, group: AutoscaledGroup) -> bool:
        """A pod that the drain has yet to evict may be gone before the new node has joined."""
        leaving = {evicted.pod.subject for evicted in self.to_evict}
        return autoscaler_runs(group, self.state.owners, lambda pod: pod.subject not in leaving and self._is_ready(pod))

    def objections(self, evicted: EvictedPod) -> Sequence[Objection]:
        """Why nodes reject a waiting pod. Cached while no pod has moved, as in every drain of a full cluster."""
        if held := self._held_by_admission(evicted):
            return [objection.within(self.fleet.everywhere) for objection in held]
        replacement = replacement_of(evicted)
        replica, spreads = replacement.replica, replacement.replica.spec.topology_spread_constraints
        if not self.fleet.is_settled or (spreads and any(spread.node_taints_policy == "Honor" for spread in spreads)):
            return objections(self.fleet, replica)
        if replacement.objections is None:
            replacement.objections = objections(self.state.fleet, replica)
        return (*replacement.objections, *cordons(replica, self.nodes))

    def is_refused(self, evicted: EvictedPod) -> bool:
        """Whether admission keeps its replacement from being created."""
        return bool(refusals_in(self._held_by_admission(evicted) or replacement_of(evicted).replica.refusals))

    def place(self, evicted: EvictedPod, node: int) -> None:
        replica = replacement_of(evicted).replica if evicted in self.fixed_choices else self._make_room(evicted, node)
        self._record_placement(evicted, replica, node)
        self.launched |= 1 << node & ~self.real_nodes
        self.waiting.remove(evicted)
        self.is_mid_round = False

    def _held_by_admission(self, evicted: EvictedPod) -> Sequence[Objection]:
        """Preemption deletes pods that no proof allowed for."""
        replica = replacement_of(evicted).replica
        asked = [needed for needed in replica.dependencies if self.preempted or needed in self._dependencies]
        return objections_of(asked, replica.pod, self.changes) if asked else ()

    def _add_pending(self, pending: EvictedPod) -> None:
        node, replica = (self.state.pending_placements or {}).get(pending), replacement_of(pending).replica
        if node is not None and not self.nodes >> node & 1:
            self._record_placement(pending, replica, node)
            return
        if node is not None:
            self.fleet.remove(replica, node)
        self.waiting.append(pending)

    def _record_placement(self, evicted: EvictedPod, replica: PodInfo, node: int) -> None:
        state, pod = self.state, evicted.pod
        old_node = state.cluster.node_named.get(pod.spec.node_name)
        is_ready = not (state.unready >> node & 1 or inherits_failure(pod, old_node, state.kubelets))
        self.placed[evicted] = Arrival(replica, node, is_ready)
        self._spend(replacement_of(evicted).budgets, -is_ready)

    def _make_room(self, evicted: EvictedPod, node: int) -> PodInfo:
        replica = replacement_of(evicted).replica.twin()
        if any(volume.ephemeral for volume in replica.spec.volumes) and evicted.pod.spec.node_name:
            replica = renamed(self.fleet, replica, f"{evicted.pod.metadata.name}-new")
        if self.state.preemption.is_possible(replica) and not feasible(self.fleet, replica) >> node & 1:
            for victim in self.state.preemption.victims(self.fleet, replica, node):
                self._preempt(victim, node, evicted)
        place(self.fleet, replica, node)
        return replica

    def _remove(self, evicted: EvictedPod) -> None:
        pod = evicted.pod
        self.evicted[pod.subject] = evicted
        self._spend(evicted.budgets, evicted.is_serving)
        if not (evicted.stuck_terminating or evicted in self.fixed_choices):
            self.fleet.discard(pod)
        if evicted.replacement:
            self.waiting.append(evicted)

    def _preempt(self, victim: PodInfo, node: int, by: EvictedPod) -> None:
        self.limited_by_room = None
        evicted = next((evicted for evicted, new in self.placed.items() if new.replica is victim), None)
        if evicted:
            self._spend(replacement_of(evicted).budgets, self.placed.pop(evicted).is_ready)
            self.fleet.remove(victim, node)
            self.waiting.append(evicted)
            return
        if victim.pod.is_waiting:
            self.fleet.remove(victim, node)
            return
        evicted = self.state.evicted_pod(victim.pod)
        job = evicted.owner.job if evicted.owner else None
        losses = 1 + sum(other.owner is evicted.owner for other in self.evicted.values())
        if job and fails_pod_work(job, evicted.pod, losses):
            evicted.replacement = None
        evicted.stuck_terminating = None
        self.to_evict = [other for other in self.to_evict if other.pod is not victim.pod]
        self.preempted[evicted] = by
        self._remove(evicted)
        self._end_failed_job(evicted)

    def _end_failed_job(self, evicted: EvictedPod) -> None:
        """A Job that has failed deletes its other pods, wherever they are and whatever their budgets allow."""
        owner = evicted.owner
        if owner is None or owner.job is None or evicted.replacement or evicted.pod.is_finished:
            return
        losses = sum(other.owner is owner and not other.pod.is_finished for other in self.evicted.values())
        if not fails_entire_job(owner.job, losses):
            return
        self.to_evict = [other for other in self.to_evict if other.owner is not owner]
        for pod in owner.pods:
            node = self.fleet.labels.number.get(pod.spec.node_name)
            if node is not None and pod.subject not in self.evicted and self.state.owner(pod) is owner:
                other = self.state.evicted_pod(pod)
                other.replacement = None
                if not self.nodes >> node & 1:
                    other.stuck_terminating = None
                self._remove(other)

    def _spend(self, budgets: Iterable[BudgetState], count: int) -> None:
        for budget in budgets:
            self.spent[budget] = self.spent.get(budget, 0) + count

    def _is_ready(self, pod: Pod) -> bool:
        if evicted := self.evicted.get(pod.subject):
            return evicted in self.placed and self.placed[evicted].is_ready
        if pod.is_waiting:
            return any(evicted.pod is pod and new.is_ready for evicted, new in self.placed.items())
        return self.state.kubelets.is_serving(pod)


def replacement_of(evicted: EvictedPod) -> Replacement:
    """Only for a pod that is waiting or placed."""
    assert evicted.replacement
    return evicted.replacement


def cluster_after(run: Simulation) -> Cluster:
    """The cluster as the run leaves it, once its nodes are uncordoned."""
    cluster = run.state.cluster
    changed = {id(old.pod): old for old in (*run.evicted.values(), *run.placed) if not old.stuck_terminating}
    pods = (_pod_after(run, changed[id(pod)]) if id(pod) in changed else pod for pod in cluster.pods)
    nodes = list(cluster.nodes)
    for number in members(run.nodes):
        nodes[number] = retainted(nodes[number], [CORDON.key])
    ended = {old.pod.subject for old in changed.values()}
    claims = tuple(released(claim, ended) for claim in cluster.resource_claims)
    cluster = replace(cluster, pods=tuple(filter(None, pods)), nodes=tuple(nodes), resource_claims=claims)
    return new.without_unlaunched(cluster, run.launched) if (new := run.state.new_nodes) else cluster


def _pod_after(run: Simulation, evicted: EvictedPod) -> Pod | None:
    """The new pod keeps the old one's name and owner. There is none if admission refuses it."""
    if evicted.replacement is None:
        return evicted.pod if evicted.owner and evicted.owner.recreation is Recreation.PER_NODE else None
    if evicted not in run.placed and run.is_refused(evicted):
        return None
    new = replacement_of(evicted).replica.pod
    meta = structs.replace(evicted.pod.metadata, labels=new.metadata.labels, deletion_timestamp=None)
    arrival = run.placed.get(evicted)
    if arrival is None:
        return Pod(meta, new.spec, PodStatus("Pending"))
    spec = structs.replace(new.spec, node_name=run.fleet.labels.names[arrival.node])
    return Pod(meta, spec, PodStatus("Running", (Condition("Ready", str(arrival.is_ready)),)))
