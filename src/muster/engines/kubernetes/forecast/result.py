"""Interprets the end of one simulated drain: what is stuck, unplaced, lost or unknown, and why."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

from muster.engines.common.node_bitset import NodeSet, first
from muster.engines.kubernetes.admission.answers import PodChanges, refusals_in
from muster.engines.kubernetes.controllers.eviction import REPLACEMENT_UNPLACEABLE, UNHEALTHY_PODS, eviction_refusal
from muster.engines.kubernetes.controllers.operators import Operator
from muster.engines.kubernetes.controllers.placeholders import is_placeholder
from muster.engines.kubernetes.forecast.simulation import Simulation, replacement_of
from muster.engines.kubernetes.forecast.simulation_state import EvictedPod, Replacement
from muster.engines.kubernetes.forecast.webhook_effects import interrupted, webhook_left_down
from muster.engines.kubernetes.scheduler.fleet import Fleet
from muster.engines.kubernetes.scheduler.objections import Cause, Objection, objecting_nodes, rejected_nodes
from muster.model.finding import FaultSummary, Severity, Unknown
from muster.model.forecast import ForecastWarning, MoveOutcome, Shortfall
from muster.model.placement import CheckResult
from muster.text.wording import counted, shell

_RETURNS = "evicted-pod-returns"
_MOST_REASONS = 2


class SimulationResult:
    def __init__(self, run: Simulation) -> None:
        self.simulation = run
        self.other_endings: Sequence[SimulationResult] = ()
        """On the worst result of a search, one for each other outcome."""
        self._known_objections: dict[Replacement, Sequence[Objection]] = {}
        self._evicted = list(run.evicted.values())
        landed = [(pod, run.placed[pod].node) for pod in self._evicted if pod in run.placed]
        self._returned = [pod for pod, node in landed if run.nodes >> node & 1]
        self._stranded = [pod for pod, node in landed if (run.state.unready & ~run.nodes) >> node & 1]
        self._stranded = [pod for pod in self._stranded if not is_placeholder(pod.pod)]
        self._waiting = _left_waiting(run)
        self._stuck = [pod.stuck_terminating for pod in (*self._evicted, *run.to_evict) if pod.stuck_terminating]
        self._stuck += _kept_terminating(run)
        self.lost = sorted(evicted.pod.subject for evicted in self._evicted if is_lost(evicted))

    @property
    def severity(self) -> tuple[bool, int, int]:
        """Sorts the worse outcome last."""
        hangs = bool(self.simulation.to_evict or self._stuck or self._returned)
        return hangs, len(self._waiting) + len(self._stranded) + len(self.lost), len(self.simulation.preempted)

    @property
    def comparison_key(self) -> tuple[bool, tuple[str, ...], tuple[str, ...]]:
        """Equal for outcomes that are the same to an operator."""
        return self.severity[0], tuple(sorted(map(workload_subject, self._waiting + self._stranded))), tuple(self.lost)

    @cached_property
    def stuck(self) -> list[FaultSummary]:
        run = self.simulation
        refused = [eviction_refusal(evicted.pod, evicted.budgets, run.spent) for evicted in run.refused()]
        if not run.state.cluster.is_complete("Pod"):
            refused = [fault for fault in refused if fault.code not in (REPLACEMENT_UNPLACEABLE, UNHEALTHY_PODS)]
        elif self._undecided or not run.state.cluster.is_complete("Node"):
            refused = [fault for fault in refused if fault.code != REPLACEMENT_UNPLACEABLE]
        if not self._undecided:
            refused += filter(None, map(run.webhook_refusal, run.to_evict))
        summary = "Its replacement lands on a drained node."
        return [*self._stuck, *refused, *(FaultSummary(_RETURNS, old.pod.subject, summary) for old in self._returned)]

    @cached_property
    def unplaced(self) -> list[Shortfall]:
        short = [pod for pod in self._waiting if pod not in self._undecided] + self._stranded
        # Explain each workload by a pod that lacks a node, in preference to one that its StatefulSet holds back.
        short.sort(key=lambda pod: self.simulation.blocking_pod(pod) is None)
        examples, counts = {workload_subject(pod): pod for pod in short}, Counter(map(workload_subject, short))
        return [Shortfall(owner, count, self._why(examples[owner])) for owner, count in sorted(counts.items())]

    @property
    def unknown(self) -> list[Unknown]:
        run = self.simulation
        return [*self._undecided.values(), *map(interrupted, () if run.state.for_operation else run.interrupted)]

    @property
    def lacks_room(self) -> bool:
        """Whether another node might take a pod that is left waiting."""
        return any(not self._is_pinned(pod) for pod in self.pending)

    @property
    def pending(self) -> list[EvictedPod]:
        """The waiting pods that exist. Placeholders are among them only if they may hold the drain."""
        run = self.simulation
        return [pod for pod in (run.waiting if run.to_evict else self._waiting) if run.blocking_pod(pod) is None]

    def outcome_of(self, evicted: EvictedPod) -> MoveOutcome:
        """Of a pod that was evicted or preempted."""
        if evicted in self._short:
            return MoveOutcome.UNDECIDED if evicted in self._undecided else MoveOutcome.STRANDED
        if is_lost(evicted):
            return MoveOutcome.LOST
        if evicted in self._returned:
            return MoveOutcome.BLOCKS
        return MoveOutcome.MOVES if evicted in self.simulation.placed else MoveOutcome.ENDS

    def warnings(self) -> Iterator[ForecastWarning]:
        for evicted in self._returned:
            names_node = replacement_of(evicted).replica.spec.node_name
            way = "names the node in its template" if names_node else "tolerates the cordon"
            summary = f"It {way}, so a pod comes straight back though kubectl reports success."
            yield ForecastWarning(_RETURNS, workload_subject(evicted), summary, Severity.CRITICAL)
        for evicted in filter(self.simulation.state.serves_webhook, self._evicted):
            if evicted not in self._undecided:
                yield from webhook_left_down(self.simulation.state, evicted, self.simulation.changes)
        for victim, by in self.simulation.preempted.items():
            if is_placeholder(victim.pod):
                continue
            node = victim.pod.spec.node_name
            summary = f"The scheduler evicts it from {node} to make room for {workload_subject(by)}."
            yield ForecastWarning("pod-preempted", victim.pod.subject, summary)

    def _objections(self, evicted: EvictedPod) -> Sequence[Objection]:
        if (replacement := replacement_of(evicted)) not in self._known_objections:
            self._known_objections[replacement] = self.simulation.objections(evicted)
        return self._known_objections[replacement]

    def _is_pinned(self, evicted: EvictedPod) -> bool:
        barred = rejected_nodes(self._objections(evicted), Cause.ADMISSION, Cause.VOLUME_ELSEWHERE, Cause.CLAIM)
        return bool(barred) and not self.simulation.fleet.everywhere & ~self.simulation.nodes & ~barred

    @cached_property
    def _short(self) -> set[EvictedPod]:
        return {*self._waiting, *self._stranded}

    @cached_property
    def _undecided(self) -> dict[EvictedPod, Unknown]:
        """The waiting pods that some node may take after all."""
        undecided, run = {}, self.simulation
        for evicted in self._waiting:
            found = () if run.blocking_pod(evicted) else self._objections(evicted)
            if unknown := unknown_placement(run.fleet, evicted, found, run.real_nodes):
                undecided[evicted] = unknown
        return undecided

    def _why(self, evicted: EvictedPod) -> str:
        run = self.simulation
        if arrival := run.placed.get(evicted):
            return f"It can be placed on {run.fleet.labels.names[arrival.node]}, whose kubelet will not start it."
        if blocker := run.blocking_pod(evicted):
            state = "has ended" if blocker == evicted.pod.metadata.name else "is ready"
            return f"The StatefulSet makes no new {evicted.pod.metadata.name} until {blocker} {state}."
        found, left = self._objections(evicted), run.real_nodes & ~run.nodes
        if left & ~objecting_nodes(found):
            return "Other pods may take the room that it needs."
        return why_not_placed(run.fleet, found, left)


def why_not_placed(fleet: Fleet, found: Sequence[Objection], left: NodeSet) -> str:
    """Why admission refuses a replacement, or none of the nodes that are `left` takes it."""
    if refused := refusals_in(found):
        if isinstance(refused[0].about, Operator):
            return f"Nothing creates its replacement: {refused[0].observed(0)}."
        return f"Its replacement is refused at admission: {refused[0].observed(0)}."
    if not left:
        return "No other node is left."
    reasons = list[str]()
    while left and len(reasons) < _MOST_REASONS:
        widest = max(found, key=lambda objection: (objection.nodes & left).bit_count())
        if nodes := widest.nodes & left:
            seen = widest.describe(first(nodes), fleet.labels.names[first(nodes)])
            reasons.append(f"{widest.wanted()}, which rules out {counted(nodes.bit_count(), 'node')} ({seen})")
        left &= ~nodes if nodes else 0
    rest = f"; {left.bit_count():,} more fail other checks" if left else ""
    return f"It needs {', and '.join(reasons)}{rest}."


def unknown_placement(fleet: Fleet, evicted: EvictedPod, found: Sequence[Objection], nodes: NodeSet) -> Unknown | None:
    """What is lacking, if one of these nodes may take a waiting pod after all."""
    for objection in found:
        if objection.result is not CheckResult.FAIL and objection.nodes & nodes & ~rejected_nodes(found):
            if objection.unread:
                return fleet.cluster.unread(objection.unread)
            meta, reason = evicted.pod.metadata, objection.observed(first(objection.nodes))
            command = shell("kubectl", "describe", "pod", meta.name, "-n", meta.namespace)
            return Unknown(workload_subject(evicted), objection.wanted(), command, reason)
    return None


def workload_subject(evicted: EvictedPod) -> str:
    return evicted.owner.subject if evicted.owner else evicted.pod.subject


def _kept_terminating(run: Simulation) -> list[FaultSummary]:
    reviews = [evicted.review for evicted in run.evicted.values() if evicted.review]
    changes = run.changes if reviews else PodChanges()
    return [fault for review in reviews if (fault := review.why_stuck_terminating(changes))]


def _left_waiting(run: Simulation) -> list[EvictedPod]:
    """If a pending pod gets a node in place of an evicted sibling, their workload has lost nothing."""
    waiting = [evicted for evicted in run.waiting if evicted.pod.spec.node_name and not is_placeholder(evicted.pod)]
    for evicted, arrival in run.placed.items():
        if arrival.is_ready and evicted.pod.is_waiting and evicted.owner and evicted.owner.kind != "StatefulSet":
            sibling = next((pod for pod in waiting if pod.owner is evicted.owner), None)
            waiting = [pod for pod in waiting if pod is not sibling]
    return waiting


def is_lost(evicted: EvictedPod) -> bool:
    """A pod that has finished, is ending anyway or is no longer wanted is no loss. A Job's unfinished work is."""
    owner, pod = evicted.owner, evicted.pod
    if evicted.replacement or pod.is_finished or pod.is_terminating:
        return False
    if owner and owner.custom:
        return not (owner.custom.recreation.is_harmless or owner.custom.veto)
    return owner is None or owner.controller is None or owner.kind == "Job"
