"""Forecasts the state of the cluster half an hour after some nodes have died, with nobody helping.

`failed_pods.py` says which pods get a replacement, and `search.py` where those can go. This module adds the control
plane and the autoscalers, and puts the result into words.

Placeholder pods are taken out of the cluster first, if every other pod could preempt them. Their room is as good as
free, and it is far easier to prove that a pod finds a node than that it finds a victim.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from muster.engines.common.search import PENDING_GO_FIRST
from muster.engines.kubernetes.admission.answers import PodChanges
from muster.engines.kubernetes.admission.webhooks import Endpoints, Webhooks
from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.new_nodes import NewNodes, Offer, offers_in
from muster.engines.kubernetes.controllers.node_failure import NodeLifecycle, is_numbered, volumes_left_without_replica
from muster.engines.kubernetes.controllers.node_groups import AutoscaledGroup
from muster.engines.kubernetes.controllers.operators import Ownership
from muster.engines.kubernetes.controllers.placeholders import is_placeholder
from muster.engines.kubernetes.forecast.candidate_nodes import CandidateNodeCache
from muster.engines.kubernetes.forecast.duration import DrainTimes
from muster.engines.kubernetes.forecast.failure.failed_pods import FailedPods
from muster.engines.kubernetes.forecast.failure.placement import Aftermath, Run, replica_of
from muster.engines.kubernetes.forecast.failure.search import Ending, Search, missing_from
from muster.engines.kubernetes.forecast.result import is_lost, unknown_placement, why_not_placed, workload_subject
from muster.engines.kubernetes.forecast.simulation_state import EvictedPod, SimulationState
from muster.engines.kubernetes.forecast.unknowns import next_node_unknowns, unlisted_namespaces, with_one_capture
from muster.engines.kubernetes.forecast.warnings import control_plane_members, data_left_by
from muster.engines.kubernetes.objects.pod import Pod
from muster.grouping import group_by
from muster.model.finding import Severity, Unknown
from muster.model.forecast import (
    NO_TIME,
    SERVICE_GAP,
    WAITS_FOR_NEW_NODE,
    Assumption,
    Disruption,
    Duration,
    Finishes,
    Forecast,
    ForecastWarning,
    Quorum,
    Recovery,
    Shortfall,
    longest,
    workloads_down,
)
from muster.model.forecaster import MANY_PENDING_REPLICAS
from muster.model.thresholds import Thresholds
from muster.text.wording import counted, listed, shell

_UNAIDED = Assumption(
    "cluster", "Nothing deletes or repairs the failed Nodes, and the controller manager has its default settings."
)
_RETRY = Duration(180, 720)
"""A quota is counted again every five minutes, and a controller that was refused backs off for as long again."""
_FIRST_COPIES = 2
_CLUSTER_AUTOSCALER = "The cluster autoscaler"
_OK_UNREADY, _MAX_UNREADY_PERCENT = 3, 45
"""With more nodes down than both of these, the cluster autoscaler does nothing."""


class Failures:
    """Forecasts any number of failures of one cluster."""

    def __init__(self, state: SimulationState, thresholds: Thresholds) -> None:
        if (cluster := _without_placeholders(state.cluster)) is not state.cluster:
            state = SimulationState(cluster, thresholds, state.fleet)
            if len(state.pending_pods) > MANY_PENDING_REPLICAS:
                state.place_pending_pods()
        self.state, self._thresholds, new_nodes = state, thresholds, state.new_nodes
        self._candidates, self.times = CandidateNodeCache(state), DrainTimes(state)
        # The nodes that an autoscaler might add are in no zone's count.
        real = replace(cluster, nodes=cluster.nodes[: -new_nodes.nodes.bit_count()]) if new_nodes else cluster
        self._lifecycle = NodeLifecycle(real, state.kubelets)
        self._members = control_plane_members(cluster, state.kubelets.can_start_pods)
        self._grown: dict[tuple[tuple[int, ...], tuple[int, ...]], Failures] = {}

    def forecast(self, nodes: Sequence[str]) -> Forecast:
        outcome = self._outcome(nodes)
        if outcome.lacks_room and (grown := self._autoscaled(nodes)) and len(grown.short) < len(outcome.short):
            outcome = grown
        return outcome.forecast(nodes, self._quorum(nodes), self._control_plane_warnings(nodes))

    def failed_pods(self, nodes: Sequence[str]) -> FailedPods:
        is_stopped = bool(self._control_plane_warnings(nodes))
        standstill = "Nothing is replaced while the control plane is down." if is_stopped else None
        return FailedPods(self.state, self._lifecycle, nodes, standstill)

    def dead_zones(self, nodes: Sequence[str]) -> set[str]:
        """Those that are left with no node. Whatever took them all would keep a new one from starting there."""
        named, down = self.state.cluster.node_named, {*nodes, *self._lifecycle.down}
        zones = {named[name].zone for name in nodes} - {""}
        return zones.difference(node.zone for node in self.state.cluster.nodes if node.name not in down)

    def _outcome(self, nodes: Sequence[str]) -> "_Outcome":
        aftermath = Aftermath(self.failed_pods(nodes))
        return _Outcome(aftermath, Search(aftermath, self._candidates).worst(), self.times)

    def _quorum(self, nodes: Sequence[str]) -> Quorum | None:
        """A managed control plane has no Nodes."""
        voters = self._members["etcd"]
        return Quorum(len(voters), _left(voters, nodes), len(voters) // 2 + 1) if voters else None

    def _control_plane_warnings(self, nodes: Sequence[str]) -> list[ForecastWarning]:
        for what, members in self._members.items():
            needed, left = len(members) // 2 + 1 if what == "etcd" else 1, _left(members, nodes)
            if left < needed and (taken := [node for node in nodes if node in members]):
                summary = f"That leaves {left} of {counted(len(members), 'control-plane node')}, and {what} needs"
                subject = f"node/{taken[0]}"
                return [ForecastWarning("control-plane-quorum", subject, f"{summary} {needed}.", Severity.CRITICAL)]
        return []

    @cached_property
    def _offers(self) -> Sequence[Offer]:
        """A great many pending pods may use up any limit."""
        return () if self.state.pending_placements is not None else offers_in(self.state.cluster)

    def _autoscaled(self, nodes: Sequence[str]) -> "_Outcome | None":
        if not self._offers:
            return None
        cluster, dead_zones = self.state.cluster, self.dead_zones(nodes)
        down = len({*nodes, *self._lifecycle.down})
        is_halted = down > _OK_UNREADY and 100 * down > _MAX_UNREADY_PERCENT * len(cluster.nodes)
        usable = tuple(
            number
            for number, (group, template) in enumerate(self._offers)
            if template.model.zone not in dead_zones and not (is_halted and group.autoscaler == _CLUSTER_AUTOSCALER)
        )
        copies = (_FIRST_COPIES,) * len(usable)
        while usable:
            if (grown := self._grown.get((usable, copies))) is None:
                new = NewNodes(cluster, [self._offers[number] for number in usable], copies)
                state = SimulationState(new.cluster, self._thresholds, self.state.fleet)
                state.new_nodes = new
                grown = self._grown[usable, copies] = Failures(state, self._thresholds)
            outcome = grown._outcome(nodes)
            assert grown.state.new_nodes
            more = grown.state.new_nodes.more_copies(sum(run.launched for run in outcome.runs))
            if more == copies:
                return outcome
            copies = more
        return None


def _left(members: Mapping[str, bool], failed: Sequence[str]) -> int:
    return sum(is_up for node, is_up in members.items() if node not in failed)


def _without_placeholders(cluster: Cluster) -> Cluster:
    if not (placeholders := [pod for pod in cluster.pods if pod.spec.is_idle and is_placeholder(pod)]):
        return cluster
    highest = max(pod.spec.priority or 0 for pod in placeholders)
    others = tuple(pod for pod in cluster.pods if not is_placeholder(pod))
    may_preempt = ((pod.spec.priority or 0) > highest and pod.spec.preemption_policy != "Never" for pod in others)
    return replace(cluster, pods=others) if all(may_preempt) else cluster


class _Outcome:
    """The worst ending of one failure, interpreted."""

    def __init__(self, aftermath: Aftermath, ending: Ending, times: DrainTimes) -> None:
        self._aftermath, self._ending, self._times, self.runs = aftermath, ending, times, ending.runs
        self._state, self._failed = aftermath.state, (failed := aftermath.failed)
        self._preempted = {victim: by for run in self.runs for victim, by in run.preempted.items()}
        self._undecided: dict[EvictedPod, Unknown] = {}
        self.lacks_room = False
        self.short = {pod: why for pod, why in (failed.unattachable | failed.held).items() if failed.counts(pod)}
        """Each pod that has no working replacement, and why."""
        for run in self.runs:
            self._explain(run)
        self.short = {pod: why for pod, why in self.short.items() if pod.pod.subject not in failed.lost}
        victims = (victim for victim in self._preempted if victim.replacement and not is_placeholder(victim.pod))
        self._replaced = [*filter(failed.counts, failed.replaced), *victims]
        self._back = [pod for pod in self._replaced if pod not in self.short and pod not in self._undecided]
        self._new_nodes = dict(self._on_new_nodes())

    def forecast(self, nodes: Sequence[str], quorum: Quorum | None, of_control: Sequence[ForecastWarning]) -> Forecast:
        failed, state = self._failed, self._state
        warnings = [*of_control, *self._service_gaps(), *self._webhooks_down(), *self._side_effects()]
        lost = failed.lost | {victim.pod.subject for victim in self._preempted if is_lost(victim)}
        unknown, recovers = with_one_capture(self._unknowns(nodes)), self._recoveries()
        assumes = [_UNAIDED, *state.cluster.release_assumptions, *self._assumptions()]
        is_whole = not (self.short or unknown or of_control)
        return Forecast(
            nodes=tuple(nodes),
            disruption=Disruption.FAILURE,
            finishes=Finishes.YES,
            order_dependent=self._ending.order_dependent or failed.depends_on_turn,
            cut_short=self._ending.cut_short,
            moves=len(self._back),
            recovers=recovers,
            quorum=quorum,
            unplaced=self._shortfalls(),
            lost=tuple(sorted(lost)),
            down=workloads_down(warnings),
            duration=longest(recovery.duration for recovery in recovers) if is_whole else None,
            warnings=tuple(dict.fromkeys(warnings)),
            assumes=tuple(dict.fromkeys(assumes)),
            unknown=unknown,
        )

    def _explain(self, run: Run) -> None:
        aftermath, known = self._aftermath, dict[object, str | Unknown]()
        left = aftermath.real_nodes & ~self._failed.nodes
        for evicted in missing_from(run):
            if run.is_stranded(evicted):
                node = run.fleet.labels.names[run.placed[evicted].node]
                self.short[evicted] = f"Nothing keeps its replacement off {node}, which is down."
            elif blocker := run.blocking_pod(evicted):
                name = evicted.pod.metadata.name
                self.short[evicted] = f"The StatefulSet makes no new {name} until {blocker} is ready."
            else:
                self.lacks_room = True
                if (why := known.get(evicted.replacement)) is None:
                    found = run.objections(evicted)
                    why = unknown_placement(run.fleet, evicted, found, left) or why_not_placed(run.fleet, found, left)
                    known[evicted.replacement] = why
                if isinstance(why, Unknown):
                    self._undecided[evicted] = why
                else:
                    self.short[evicted] = why

    def _on_new_nodes(self) -> Iterator[tuple[EvictedPod, tuple[int, AutoscaledGroup]]]:
        new = self._state.new_nodes
        for run in self.runs if new else ():
            for evicted, (_, node) in run.placed.items():
                if new and new.nodes >> node & 1 and not evicted.pod.is_waiting:
                    yield evicted, (node, new.offer(node).group)

    def _shortfalls(self) -> tuple[Shortfall, ...]:
        """The largest first. A reason that waiting does not cure is told in preference."""
        found = []
        for subject, pods in group_by(self.short, workload_subject).items():
            example = next((pod for pod in pods if pod in self._failed.deleted), pods[0])
            found.append(Shortfall(subject, len(pods), self.short[example]))
        return tuple(sorted(found, key=lambda short: (-short.count, short.subject)))

    def _recoveries(self) -> tuple[Recovery, ...]:
        """The slowest first. A victim of preemption goes when the pod that needs its room has come."""
        failed, delaying, found = self._failed, self._aftermath.delaying, []
        move_times = self._times.by_workload(list({pod.replacement: pod for pod in self._back}.values()), {})
        preemption = NO_TIME
        if self._preempted:
            stops = self._times.by_workload(list(self._preempted), {}).values()
            preemption = longest(time.stop for time in stops)
        latest = longest(failed.replaced.values()) if self._preempted else NO_TIME
        for subject, pods in group_by(filter(self._aftermath.is_healthy, self._back), workload_subject).items():
            time = move_times[subject]
            took = longest(failed.replaced.get(pod, latest) for pod in pods) + time.back + preemption
            if time.start_in_turn:
                took += time.start_in_turn * (len(pods) - 1)
            if delaying and any(need in delaying for need in replica_of(pods[0]).dependencies):
                took += _RETRY
            if self._new_nodes:
                took += longest(self._new_nodes[pod][1].launch_time for pod in pods if pod in self._new_nodes)
            found.append(Recovery(subject, len(pods), took))
        return tuple(sorted(found, key=lambda recovery: (-recovery.duration.likely, recovery.subject)))

    def _service_gaps(self) -> Iterator[ForecastWarning]:
        stopped = [*filter(self._failed.counts, self._failed.pods), *self._preempted]
        serving = [pod for pod in stopped if pod.is_serving and pod.owner and not is_placeholder(pod.pod)]
        back = set(map(workload_subject, self._back))
        for subject, pods in group_by(serving, workload_subject).items():
            owner = pods[0].owner
            is_service = owner and not owner.is_batch and not (owner.recreation and owner.recreation.is_harmless)
            if owner and is_service and len(pods) >= owner.serving and (owner.replaces or owner.custom):
                which = "Its only ready replica stops" if len(pods) == 1 else f"All {len(pods)} ready replicas stop"
                ending = " before another is ready" if subject in back else ", and no replacement becomes ready"
                yield ForecastWarning(SERVICE_GAP, subject, f"{which}{ending}.")

    def _webhooks_down(self) -> Iterator[ForecastWarning]:
        """That harms the pods of every node, and not only those that fail."""
        if not self._state.cluster.webhooks:
            return
        dead = [*(old.pod for old in (*self._failed.pods, *self._preempted)), *self._failed.daemons]
        ready = [replica_of(pod).pod for pod in (*self._back, *self._undecided) if self._aftermath.is_healthy(pod)]
        for hook in self._state.fleet.index(Webhooks).failing_closed:
            backend = hook.backend
            if isinstance(backend, Endpoints) and backend.serving and not backend.are_up(PodChanges(dead, (), ready)):
                summary = f"Webhook {hook.webhook.name} is left without a pod, and refuses every request it matches."
                yield ForecastWarning("webhook-down", hook.subject, summary, Severity.CRITICAL)

    def _side_effects(self) -> Iterator[ForecastWarning]:
        for victim, by in self._preempted.items():
            if not is_placeholder(victim.pod):
                node = victim.pod.spec.node_name
                summary = f"The scheduler evicts it from {node} to make room for {workload_subject(by)}."
                yield ForecastWarning("pod-preempted", victim.pod.subject, summary)
        for subject, pods in group_by(self._new_nodes, workload_subject).items():
            group = self._new_nodes[pods[0]][1]
            summary = f"No node has room for {counted(len(pods), 'replica')} until one is added to {group.subject}."
            yield ForecastWarning(WAITS_FOR_NEW_NODE, subject, summary)
        for evicted in self._back:
            if evicted.owner and evicted.owner.is_batch:
                summary = "A failed pod's work starts again from the beginning."
                yield ForecastWarning("job-restarts", evicted.owner.subject, summary)
        yield from data_left_by(self._state, self._back)
        for volume, nodes in volumes_left_without_replica(
            self._state.cluster, self._failed.names, self._state.kubelets
        ):
            summary = f"Longhorn has no healthy replica of it but on {listed(nodes)}, so its pods lose their data."
            yield ForecastWarning("volume-unavailable", f"pv/{volume}", summary, Severity.CRITICAL)

    def _assumptions(self) -> Iterator[Assumption]:
        for replica in dict.fromkeys(map(replica_of, self._back)):
            yield from replica.assumes
        for custom, pod in self._of_unlisted_owners():
            if not is_numbered(pod):
                yield Assumption(custom.subject, f"A {custom.kind} replaces a pod that stays Terminating.")
        for group, nodes in Counter(dict(self._new_nodes.values()).values()).items():
            summary = f"{group.autoscaler} adds {counted(nodes, 'node')}, and the cloud has room."
            yield Assumption(group.subject, summary)
        if self._replaced and self._state.pending_placements:
            yield PENDING_GO_FIRST

    def _of_unlisted_owners(self) -> Iterator[tuple[Ownership, Pod]]:
        """The pods that stay Terminating, and are counted on to be replaced by an owner that muster does not know."""
        failed = self._failed
        for evicted in self._back:
            custom = evicted.owner.custom if evicted.owner else None
            if custom and custom.operator is None and evicted in failed.deleted and evicted not in failed.gone:
                yield custom, evicted.pod

    def _unknowns(self, nodes: Sequence[str]) -> Iterator[Unknown]:
        state, cluster = self._state, self._state.cluster
        yield from (cluster.unread(kind) for kind in ("Pod", "Node") if not cluster.is_complete(kind))
        yield from unlisted_namespaces(cluster)
        if self._replaced and state.kubelets.unknown:
            yield state.kubelets.unknown
        for evicted in {pod.replacement: pod for pod in self._replaced}.values():
            if evicted.owner and evicted.owner.unknown:
                yield evicted.owner.unknown
            yield from replica_of(evicted).unknown
            yield from evicted.review.unknown_if_preempted if evicted.review else ()
        for custom, pod in self._of_unlisted_owners():
            if is_numbered(pod):
                _, namespace, name = custom.subject.split("/", 2)
                command = shell("kubectl", "get", custom.kind.lower(), name, "-n", namespace, "-o", "yaml")
                reason = "its pods are numbered, so it may wait for the name, as a StatefulSet does"
                yield Unknown(custom.subject, "whether it replaces a pod that stays Terminating", command, reason)
        yield from self._undecided.values()
        yield from next_node_unknowns(state, nodes, self._back)
