"""Sorts the pods of failed nodes by what has become of them half an hour later, before any is given a new node.

A pod is replaced, or lost, or held: its owner would replace it, but has not. Nodes that were down already are treated
as failing too, because their pods will want room. Those pods are no part of what this failure costs.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from msgspec import structs

from muster.engines.common.node_bitset import NodeSet, node_set
from muster.engines.kubernetes.admission.answers import PodChanges
from muster.engines.kubernetes.controllers.eviction import is_out_of_service, is_skipped_by_drain, why_stuck_terminating
from muster.engines.kubernetes.controllers.node_failure import (
    NOT_READY,
    UNREACHABLE,
    NodeLifecycle,
    TaintTime,
    attached_claims,
    detach_time,
    seconds_until_evicted,
    stays_terminating,
    waits_for_failed_pod,
    waits_for_pod_to_end,
)
from muster.engines.kubernetes.controllers.placeholders import is_placeholder
from muster.engines.kubernetes.controllers.workloads import fails_entire_job, fails_pod_work
from muster.engines.kubernetes.forecast.result import is_lost
from muster.engines.kubernetes.forecast.simulation_state import EvictedPod, OwnerGroup, SimulationState
from muster.engines.kubernetes.objects.node import OUT_OF_SERVICE, Node
from muster.engines.kubernetes.objects.pod import Pod
from muster.grouping import group_by
from muster.model.forecast import AFTER_FAILURE, NO_TIME, Duration
from muster.text.wording import seconds_in_words

_HORIZON = int(AFTER_FAILURE.total_seconds())


class FailedPods:
    def __init__(
        self, state: SimulationState, lifecycle: NodeLifecycle, nodes: Sequence[str], standstill: str | None
    ) -> None:
        """`standstill` says why no controller runs, if none does."""
        self.state, self.names = state, frozenset(nodes)
        self.nodes: NodeSet = node_set(state.fleet.labels.number[name] for name in nodes)
        self.down: NodeSet = self.nodes | state.unready
        self.pods: list[EvictedPod] = []
        """All of them, but for those that belong to their node or have finished."""
        self.daemons: list[Pod] = []
        self.deleted: dict[EvictedPod, Duration] = {}
        """When each is evicted."""
        self.gone: set[EvictedPod] = set()
        """Those of them that do not stay Terminating."""
        self.replaced: dict[EvictedPod, Duration] = {}
        """When its replacement can start, given a node."""
        self.held: dict[EvictedPod, str] = {}
        self.unattachable: dict[EvictedPod, str] = {}
        """Those of the replaced whose replacement may get a node, and will not start there."""
        self.lost: set[str] = set()
        self.depends_on_turn = False
        """Whether the order in which the nodes are tainted decides which pods are evicted in time."""
        self._kept: dict[EvictedPod, str] = {}
        pods_on = state.cluster.pods_on
        # The order that leaves the most pods waiting.
        down = sorted({*nodes, *lifecycle.down}, key=lambda name: (len(pods_on.get(name, ())), name))
        times = lifecycle.taint_times(down)
        for name in down:
            self._evict_from(state.cluster.node_named[name], times[name], standstill)
        self.depends_on_turn |= bool(self._kept) and not standstill and lifecycle.stops_partway(down)
        if state.cluster.webhooks or state.cluster.validating_policies:
            self._keep_undeletable()
        self._job_losses = Counter(pod.owner for pod in self.deleted if pod.owner and pod.owner.job)
        self._subjects = {evicted.pod.subject for evicted in self.pods} if state.dependents else set()
        for evicted in self.pods:
            self._sort(evicted)

    def counts(self, evicted: EvictedPod) -> bool:
        """Whether it is this failure's loss if the pod does not come back."""
        return evicted.pod.spec.node_name in self.names and not is_placeholder(evicted.pod)

    @cached_property
    def in_namespace(self) -> Mapping[str, Sequence[EvictedPod]]:
        return group_by(self.pods, lambda evicted: evicted.pod.metadata.namespace)

    def _evict_from(self, node: Node, time: TaintTime | str, standstill: str | None) -> None:
        state = self.state
        is_dead = node.name in self.names or node.name in state.kubelets.dead
        is_fenced = is_out_of_service(node, state.cluster)
        for pod in state.cluster.pods_on.get(node.name, ()):
            if pod.is_finished:
                continue
            if is_skipped_by_drain(pod, state.cluster, state.owners.workloads):
                self.daemons.append(pod)
                continue
            self.pods.append(evicted := state.evicted_pod(pod))
            if standstill:
                when: Duration | str = standstill
            elif pod.is_terminating or (is_fenced and seconds_until_evicted(pod.spec, OUT_OF_SERVICE) == 0):
                when = NO_TIME
            else:
                when = self._eviction(seconds_until_evicted(pod.spec, UNREACHABLE if is_dead else NOT_READY), time)
            if isinstance(when, str):
                self._kept[evicted] = when
                continue
            self.deleted[evicted] = when
            if not (is_dead and stays_terminating(pod, node, state.cluster)) and not _has_lasting_finalizer(state, pod):
                self.gone.add(evicted)

    def _eviction(self, tolerated: int | None, time: TaintTime | str) -> Duration | str:
        """When a pod is evicted, or why it is not."""
        if tolerated is None:
            return "It tolerates an unreachable node for ever, so it is never evicted."
        if isinstance(time, str):
            return time
        if time.first + tolerated > _HORIZON:
            return f"It tolerates an unreachable node for {seconds_in_words(tolerated)}, and is evicted only then."
        self.depends_on_turn |= time.last + tolerated > _HORIZON
        if time.own + tolerated > _HORIZON:
            pace = f"Kubernetes evicts from one of a zone's nodes every {time.interval} s"
            return f"{pace}, so the last pod goes only after {seconds_in_words(time.last + tolerated)}."
        return Duration(time.own + tolerated, time.last + tolerated)

    def _keep_undeletable(self) -> None:
        """The controller tries a deletion five times within a moment, so a webhook must be up right then."""
        changes = PodChanges(deleted=[*(evicted.pod for evicted in self.pods), *self.daemons])
        for evicted in list(self.deleted):
            review = None if evicted.pod.is_terminating else evicted.review
            if review and (why := review.why_not_deleted(changes)):
                del self.deleted[evicted]
                self.gone.discard(evicted)
                self._kept[evicted] = f"It is not evicted, since its deletion is refused: {why}."

    def _sort(self, evicted: EvictedPod) -> None:
        owner, pod = evicted.owner, evicted.pod
        if owner and owner.custom and owner.custom.veto:
            self.held[evicted] = "Its virtual machine cannot migrate from a dead node, and is not started again."
        elif evicted.replacement is None and (evicted in self.deleted or not (owner and owner.job)):
            self._lose(evicted)
        elif why := self._kept.get(evicted) or (owner and self._why_owner_waits(evicted, owner)):
            self.held[evicted] = why
        elif owner and owner.job and fails_pod_work(owner.job, pod, self._job_losses[owner]):
            evicted.replacement = None
            self._lose(evicted)
            self.lost.update(other.subject for other in self._ended_with_job(evicted, owner))
        else:
            self.replaced[evicted] = self.deleted[evicted] + self._time_to_detach(evicted)

    def _lose(self, evicted: EvictedPod) -> None:
        if is_lost(evicted) and self.counts(evicted):
            self.lost.add(evicted.pod.subject)
            for dependent in self.state.dependents.lost_with(evicted.pod, is_replaced=False):
                # The garbage collector waits for the owner to go, but an executor ends without its driver.
                if evicted in self.gone or self.state.custom.of(dependent):
                    self.lost.add(dependent.subject)

    def _ended_with_job(self, evicted: EvictedPod, owner: OwnerGroup) -> Iterator[Pod]:
        if owner.job and self.counts(evicted) and fails_entire_job(owner.job, self._job_losses[owner]):
            running = (pod for pod in owner.pods if not (pod.is_finished or pod.is_terminating))
            yield from (pod for pod in running if self.state.owner(pod) is owner)

    def _why_owner_waits(self, evicted: EvictedPod, owner: OwnerGroup) -> str | None:
        pod = evicted.pod
        if owner.job and waits_for_failed_pod(owner.job) and not self._is_fenced(pod):
            return "The Job replaces only a pod that has failed, which the dead node cannot report."
        if owner.subject in self._subjects and owner.subject != pod.subject:
            return f"Only {owner.subject} would replace it, and that fails too."
        if evicted in self.gone:
            return None
        if waits_for_pod_to_end(owner.custom, pod) if owner.custom else owner.kind == "StatefulSet":
            return f"{pod.metadata.name} stays Terminating on its dead node, and is not replaced until it is gone."
        return None

    def _time_to_detach(self, evicted: EvictedPod) -> Duration:
        pod, state = evicted.pod, self.state
        if not (pod.spec.volumes and evicted.replacement):
            return NO_TIME
        if (claim := next(attached_claims(state.fleet, pod, evicted.replacement.replica), None)) is None:
            return NO_TIME
        if evicted not in self.gone:
            why = f"stays attached to {pod.spec.node_name} while the old pod is Terminating there"
            self.unattachable[evicted] = f"Its replacement cannot start: the volume of claim {claim} {why}."
        return detach_time(state.cluster.node_named[pod.spec.node_name], state.cluster)

    def _is_fenced(self, pod: Pod) -> bool:
        return is_out_of_service(self.state.cluster.node_named[pod.spec.node_name], self.state.cluster)


def _has_lasting_finalizer(state: SimulationState, pod: Pod) -> bool:
    if not pod.metadata.finalizers:
        return False
    unbound = structs.replace(pod, spec=structs.replace(pod.spec, node_name=""))
    return why_stuck_terminating(unbound, state.cluster, state.kubelets) is not None
