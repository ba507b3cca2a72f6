"""Changes that might let the cluster survive a failure. They are only guesses, and another forecast checks each.

A zone takes many workloads with it, and most of them for the same few reasons. So one change is made to every workload
that needs it. A large failure can afford only a few forecasts, and gets all the changes at once, with an estimate of
the nodes to add.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import islice
from math import ceil
from typing import NamedTuple

from msgspec import structs

from muster.engines.common.node_bitset import NodeSet, first, members, node_set
from muster.engines.kubernetes.admission.answers import PodChanges
from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.eviction import is_out_of_service
from muster.engines.kubernetes.controllers.node_failure import UNREACHABLE, seconds_until_evicted
from muster.engines.kubernetes.controllers.node_pools import READY, is_control_plane
from muster.engines.kubernetes.controllers.replacement_pods import new_replicas
from muster.engines.kubernetes.controllers.workloads import Owners
from muster.engines.kubernetes.forecast.cluster_edits import (
    with_nodes,
    with_out_of_service_taints,
    with_pod_specs,
    with_workloads,
)
from muster.engines.kubernetes.forecast.failure.failed_pods import FailedPods
from muster.engines.kubernetes.forecast.failure.forecasts import Failures
from muster.engines.kubernetes.forecast.failure.placement import Aftermath, replica_of
from muster.engines.kubernetes.forecast.result import workload_subject
from muster.engines.kubernetes.forecast.simulation_state import EvictedPod
from muster.engines.kubernetes.objects.node import HOSTNAME, INSTANCE_TYPE, OUT_OF_SERVICE, ZONE, Node
from muster.engines.kubernetes.objects.pod import Pod, PodStatus, SpreadConstraint, Toleration
from muster.engines.kubernetes.objects.quantity import QuantityError
from muster.engines.kubernetes.objects.workload import Workload
from muster.engines.kubernetes.scheduler.affinity_filters import domain_word, required_spreads
from muster.engines.kubernetes.scheduler.feasibility import feasible, objections, place
from muster.engines.kubernetes.scheduler.fixes import likely_plans, replica_after
from muster.engines.kubernetes.scheduler.node_filters import is_condition_taint
from muster.engines.kubernetes.scheduler.objections import Cause, rejected_nodes
from muster.engines.kubernetes.scheduler.pod_info import PodInfo
from muster.engines.kubernetes.scheduler.resource_filters import free_capacity
from muster.engines.kubernetes.version_differences import Quirk
from muster.grouping import group_by
from muster.model.forecast import AFTER_FAILURE, Forecast
from muster.model.forecaster import is_large_failure
from muster.text.wording import counted, listed

_MOST_WORKLOADS, _MOST_PLANS, _MAX_CANDIDATES, _MOST_NAMED = 3, 2, 2, 2
_MOST_SPREAD = 10
_USUAL_TOLERATION = Toleration(UNREACHABLE.key, "Exists", effect=UNREACHABLE.effect, toleration_seconds=300)
_USABLE_SHARE = 0.9
"""Of the free room, since pods do not fill a node exactly."""
_RESOURCES = ("cpu", "memory", "pods")


class _Change(NamedTuple):
    summary: str
    apply: Callable[[Cluster], Cluster]


class FailureChanges:
    def __init__(self, failures: Failures, forecast: Forecast) -> None:
        self._failures, self._forecast, self._state = failures, forecast, failures.state
        self._fleet, self._cluster = failures.state.fleet, failures.state.cluster
        self._zones = {self._cluster.node_named[name].zone for name in forecast.nodes}
        self._is_large = is_large_failure(forecast, len(self._cluster.nodes))

    @cached_property
    def _failed(self) -> FailedPods:
        return self._failures.failed_pods(self._forecast.nodes)

    @cached_property
    def _short(self) -> Sequence[EvictedPod]:
        """The failed pods of the workloads that end short."""
        subjects = {short.subject for short in self._forecast.unplaced}
        return [pod for pod in filter(self._failed.counts, self._failed.pods) if workload_subject(pod) in subjects]

    def scale_up_candidates(self) -> list[str]:
        """Nodes worth copying: in other zones if any there would do, and never in a zone that is gone."""
        if self._is_large:
            return []
        nodes, failed, dead_zones = self._cluster.nodes, self._failed, self._failures.dead_zones(self._forecast.nodes)
        usable = node_set(number for number, node in enumerate(nodes) if node.zone not in dead_zones)
        elsewhere = node_set(number for number, node in enumerate(nodes) if node.zone not in self._zones)
        if self._forecast.quorum and not self._forecast.quorum.holds:
            suited = [node_set(number for number, node in enumerate(nodes) if is_control_plane(node))]
        else:
            # A victim of preemption is short of the room that any of the replacements took.
            wanting = [pod for pod in self._short if pod in failed.replaced]
            is_preempted = any(warning.code == "pod-preempted" for warning in self._forecast.warnings)
            kinds = {pod.replacement: pod for pod in (failed.replaced if is_preempted else wanting)}
            suited = [self._suited(replica_of(pod)) for pod in islice(kinds.values(), _MOST_WORKLOADS)]
        distinct: dict[Hashable, str] = {}
        for fitting in (fitting & usable for fitting in suited):
            for node in members(fitting & elsewhere & ~failed.down or fitting & ~failed.down or fitting):
                distinct.setdefault((nodes[node].zone, _shape(nodes[node])), nodes[node].name)
        return list(distinct.values())[:_MAX_CANDIDATES]

    def suggestions(self) -> Iterator[tuple[str, Cluster]]:
        """Each in words, and the cluster with it. What takes a person after the failure comes last."""
        ahead = [*self._second_replicas(), *self._honoured_taints(), *self._shorter_tolerations()]
        afterwards = list(self._out_of_service())
        if self._is_large:
            ahead += self._more_nodes()
            plans = [ahead, *([*ahead, change] for change in afterwards)]
        else:
            plans = [[change] for change in (*ahead, *self._looser_rules(), *afterwards)]
        for plan in filter(None, plans):
            changed = reduce(lambda cluster, change: change.apply(cluster), plan, self._cluster)
            yield "; and ".join(change.summary for change in plan), changed

    def _suited(self, replica: PodInfo) -> NodeSet:
        found = objections(self._fleet, replica)
        return self._fleet.everywhere & ~rejected_nodes(found, Cause.TAINT, Cause.SELECTOR, Cause.VOLUME_ELSEWHERE)

    def _in_templates(
        self, pods: Sequence[EvictedPod], words: str, edit: Callable[[PodInfo], PodInfo]
    ) -> Iterator[_Change]:
        if subjects := list(dict.fromkeys(map(workload_subject, pods))):
            summary = f"in {listed(subjects, _MOST_NAMED)}, {words}"
            yield _Change(summary, lambda cluster: with_pod_specs(cluster, Owners(cluster), subjects, edit))

    def _honoured_taints(self) -> Iterator[_Change]:
        def honouring(replica: PodInfo) -> PodInfo:
            rules = (
                structs.replace(rule, node_taints_policy="Honor") for rule in replica.spec.topology_spread_constraints
            )
            return replica.with_spec(topology_spread_constraints=tuple(rules))

        def counts_dead_domain(evicted: EvictedPod) -> bool:
            rules = required_spreads(replica_of(evicted)) if evicted.replacement else ()
            return any(rule.node_taints_policy != "Honor" and self._loses_domain(rule.topology_key) for rule in rules)

        pods = list(filter(counts_dead_domain, self._short))
        return self._in_templates(pods, "set nodeTaintsPolicy: Honor on the spread", honouring)

    def _loses_domain(self, key: str) -> bool:
        return key == HOSTNAME or any(
            not nodes & ~self._failed.down for nodes in self._fleet.labels.values(key).values()
        )

    def _shorter_tolerations(self) -> Iterator[_Change]:
        def limited(replica: PodInfo) -> PodInfo:
            return replica.with_spec(tolerations=(_USUAL_TOLERATION, *replica.spec.tolerations))

        def lingers(evicted: EvictedPod) -> bool:
            seconds = seconds_until_evicted(evicted.pod.spec, UNREACHABLE)
            return evicted in self._failed.held and (seconds is None or seconds >= AFTER_FAILURE.total_seconds() - 60)

        words = f"tolerate {UNREACHABLE.key} for only {_USUAL_TOLERATION.toleration_seconds} s"
        return self._in_templates(list(filter(lingers, self._short)), words, limited)

    def _looser_rules(self) -> Iterator[_Change]:
        """What `why` would offer for a replacement, if that is a change to its own template."""
        failed = self._failed
        kinds = {workload_subject(pod): pod for pod in self._short if pod in failed.replaced}
        for evicted in islice(kinds.values(), _MOST_WORKLOADS):
            fleet, replica = Aftermath(failed).fleet_for(failed.in_namespace), replica_of(evicted)
            found = [objection.within(~failed.down) for objection in objections(fleet, replica)]
            plans = likely_plans(fleet, replica, found) if not feasible(fleet, replica) else []
            own = (plan for plan in plans if all(change.to_replica(replica) is not replica for change in plan[1]))
            for words, plan in islice((plan for plan in own if "nodeTaintsPolicy" not in plan[0]), _MOST_PLANS):
                yield from self._in_templates([evicted], words, partial(replica_after, plan))

    def _out_of_service(self) -> Iterator[_Change]:
        """The taint evicts at once, ends Terminating pods and detaches their volumes."""
        failed, names, cluster = self._failed, self._forecast.nodes, self._cluster
        if Quirk.IGNORES_OUT_OF_SERVICE in cluster.quirks:
            return
        is_stopped = self._forecast.quorum and not self._forecast.quorum.holds
        lingers = any(pod not in failed.gone for pod in self._short if pod not in failed.replaced) or any(
            pod in failed.unattachable or pod.pod.spec.affinity.pod_anti_affinity.required for pod in self._short
        )
        if (
            lingers
            and not is_stopped
            and not all(is_out_of_service(cluster.node_named[name], cluster) for name in names)
        ):
            which = f"{names[0]} is surely off, taint it" if len(names) == 1 else "the nodes are surely off, taint them"
            yield _Change(f"once {which} {OUT_OF_SERVICE}", partial(with_out_of_service_taints, names=set(names)))

    def _second_replicas(self) -> Iterator[_Change]:
        """For the workloads that are wholly down: a spread constraint, and a replica that it puts elsewhere."""
        nodes = self._cluster.nodes
        elsewhere = node_set(number for number, node in enumerate(nodes) if node.zone not in self._zones)
        if len(self._zones) == 1 and "" not in self._zones and len(self._failed.names) > 1:
            key, allowed = ZONE, elsewhere & self._fleet.labels.having(ZONE) & ~self._failed.down
        elif len(self._failed.names) == 1:
            key, allowed = HOSTNAME, ~self._failed.down
        else:
            return
        fleet, owners, placed = self._fleet.fork(), self._state.owners, dict[str, Pod]()
        for subject in self._forecast.down[:_MOST_SPREAD]:
            serving = [pod for pod in owners.pods_of(subject) if self._state.kubelets.is_serving(pod)]
            owner = self._state.owner(serving[0]) if serving else None
            workload = owner.controller if owner else None
            # A second pod could not use the first one's disk.
            if workload and not any(volume.persistent_volume_claim for volume in serving[0].spec.volumes):
                new = next(new_replicas(fleet, workload, owners.pods_of(subject))).submitted_after(PodChanges())
                if workload.spec.selector and (fitting := feasible(fleet, new) & allowed):
                    place(fleet, new, first(fitting))
                    like = serving[0].metadata
                    meta = structs.replace(new.pod.metadata, owner_references=like.owner_references, labels=like.labels)
                    spec = structs.replace(new.spec, node_name=fleet.labels.names[first(fitting)])
                    placed[subject] = Pod(meta, spec, PodStatus("Running", READY))
        for is_single, subjects in group_by(placed, lambda subject: len(owners.pods_of(subject)) == 1).items():
            names, over = listed(subjects, _MOST_NAMED), f"over {domain_word(key)}s, with nodeTaintsPolicy: Honor"
            summary = f"run 2 replicas of {names}, spread {over}" if is_single else f"spread {names} {over}"
            yield _Change(summary, partial(_with_spread, key, {subject: placed[subject] for subject in subjects}))

    def _more_nodes(self) -> Iterator[_Change]:
        """For each kind of node that fails, enough copies of the like ones in other zones to hold all its pods."""
        counts: dict[str, int] = {}
        with suppress(QuantityError):
            for alike in self._by_shape.values():
                left = [node for node in alike if not self._failed.down >> node & 1]
                by_zone = group_by(left, lambda node: self._cluster.nodes[node].zone)
                models = [nodes[0] for zone, nodes in by_zone.items() if zone not in self._zones] or left[:1]
                if models and (lacking := self._nodes_lacking(alike, left)):
                    counts |= {self._fleet.labels.names[node]: ceil(lacking / len(models)) for node in models}
        if counts:
            parts = [f"{counted(count, 'node')} like {like}" for like, count in counts.items()]
            yield _Change(f"add {listed(parts, len(parts))}", partial(_with_copies, counts))

    def _nodes_lacking(self, alike: Sequence[int], left: Sequence[int]) -> int:
        fleet, lacking = self._fleet, 0.0
        daemons = {id(pod) for pod in self._failed.daemons}
        dying = [node for node in alike if self._failed.nodes >> node & 1]
        asked = Counter[str]()
        for replica in (replica for node in dying for replica in fleet.on(node) if id(replica.pod) not in daemons):
            asked.update(replica.requests)
        for name in _RESOURCES if dying else ():
            free = free_capacity(fleet, name).left
            # An empty node of this kind has what a dying one has free, and what its pods take.
            room = (sum(map(free, dying)) + asked[name]) / len(dying)
            if room > 0:
                lacking = max(lacking, (asked[name] / _USABLE_SHARE - sum(map(free, left)) * _USABLE_SHARE) / room)
        return ceil(lacking)

    @cached_property
    def _by_shape(self) -> Mapping[Hashable, Sequence[int]]:
        nodes = self._cluster.nodes
        return group_by(range(len(nodes)), lambda number: _shape(nodes[number]))


def _shape(node: Node) -> Hashable:
    """Machines of one type differ a little in memory, so it is left out."""
    lasting = frozenset(str(taint) for taint in node.spec.taints if not is_condition_taint(taint))
    return node.metadata.labels.get(INSTANCE_TYPE), node.status.allocatable.get("cpu"), lasting


def _with_copies(counts: Mapping[str, int], cluster: Cluster) -> Cluster:
    for like, count in counts.items():
        cluster = with_nodes(cluster, count, like)
    return cluster


def _with_spread(key: str, new_pods: Mapping[str, Pod], cluster: Cluster) -> Cluster:
    """Each workload gets the constraint and its new pod, in place of an old one if it has several."""

    def doubled(workload: Workload) -> Workload:
        return structs.replace(workload, spec=structs.replace(workload.spec, replicas=2))

    def spread(rule: SpreadConstraint, replica: PodInfo) -> PodInfo:
        others = (other for other in replica.spec.topology_spread_constraints if other.topology_key != key)
        return replica.with_spec(topology_spread_constraints=(*others, rule))

    for subject, new in new_pods.items():
        owners = Owners(cluster)
        pods = owners.pods_of(subject)
        chain = owners.owner_chain(pods[0])[1:]
        if len(pods) == 1:
            cluster = with_workloads(replace(cluster, pods=(*cluster.pods, new)), chain, doubled)
        else:
            moved = structs.replace(new, metadata=pods[-1].metadata)
            cluster = replace(cluster, pods=tuple(moved if pod is pods[-1] else pod for pod in cluster.pods))
        rule = SpreadConstraint(
            key, label_selector=owners.workloads[chain[0]].spec.selector, node_taints_policy="Honor"
        )
        cluster = with_pod_specs(cluster, Owners(cluster), [subject], partial(spread, rule))
    return cluster
