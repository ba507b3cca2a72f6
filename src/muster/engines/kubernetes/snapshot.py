"""Answers `check`, `why` and `forecast` about one cluster."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from msgspec.structs import replace

from muster.engines.common.upgrades import UPGRADE
from muster.engines.common.why import answer_why, diagnosis_of
from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.cluster_view import ClusterView
from muster.engines.kubernetes.controllers.node_remediation import REMEDIATORS
from muster.engines.kubernetes.controllers.workloads import Owners
from muster.engines.kubernetes.forecast.forecaster import Forecaster
from muster.engines.kubernetes.input.pastes.pasted_evidence import PastedEvidence
from muster.engines.kubernetes.inventory import Inventory, limited_cluster, limited_pastes, without_details
from muster.engines.kubernetes.objects.kinds import DEVICE_API, KINDS, owner_of
from muster.engines.kubernetes.objects.node import MACHINE_ANNOTATION
from muster.engines.kubernetes.objects.pod import Pod
from muster.engines.kubernetes.objects.workload import Autoscaler
from muster.engines.kubernetes.rules.context import RuleContext
from muster.engines.kubernetes.rules.nodes import recently_not_ready
from muster.engines.kubernetes.rules.serving import with_unserved
from muster.engines.kubernetes.rules.upgrade import is_openshift, upgrade_stages, upgrade_unknowns
from muster.engines.kubernetes.scheduler.explain import explain_file, explain_subject
from muster.engines.kubernetes.subjects import CLUSTER, Subjects
from muster.engines.kubernetes.version_skew import with_version_skew
from muster.model.diagnosis import Diagnosis, ObjectCounts, UpgradeStage
from muster.model.errors import InputError
from muster.model.finding import Finding, Unknown
from muster.model.snapshot import NodeRecord, NodeRecords, Target, Withheld
from muster.model.thresholds import Thresholds
from muster.model.what_if import DrainOptions
from muster.snapshot.withheld_values import Explained

_CSR = "CertificateSigningRequest"
_NODE_DOWN_CODES = frozenset(("node-down", "mass-unreachable"))
_DEPENDS_ON = {
    "node": ("Node", "Lease", "Pod", "Machine", _CSR),
    "machine": ("Node", _CSR),
    "machineset": ("Machine", "Node", _CSR),
    "machinehealthcheck": ("Machine", "Node"),
    "pod": ("Node",),
    "pdb": ("Node", "Pod"),
}
_ASKED_FOR_BY_RULES = (
    "NodeClaim",
    "ClusterApiCluster",
    "MachineDrainRule",
    "LonghornReplica",
    "LonghornSetting",
    "VirtualMachineInstance",
    "Event",
    "ClusterVersion",
    "ClusterOperator",
    "MachineConfigPool",
    "NodeHealthCheck",
    *REMEDIATORS,
)
_FOR_WEBHOOKS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "Service", "EndpointSlice")
_FOR_NEW_NODES = ("NodePool", "AutoscalerStatus", "ClusterAutoscaler")
_FOR_SETS = ("ClusterApiMachineSet", "MachineDeployment")
_FOR_ADMISSION = (
    "ResourceQuota",
    "ServiceAccount",
    "MutatingAdmissionPolicy",
    "MutatingAdmissionPolicyBinding",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
)
"""A controller reports what admission refuses now, so only a forecast needs these."""
_CHECKED = [
    kind.name
    for kind in KINDS.values()
    if kind.shape is not Autoscaler
    and kind.group != DEVICE_API
    and kind.name not in _ASKED_FOR_BY_RULES + _FOR_WEBHOOKS + _FOR_NEW_NODES + _FOR_SETS + _FOR_ADMISSION
]


@dataclass(frozen=True)
class Snapshot:
    engine = "kubernetes"
    cluster: Cluster
    pasted: PastedEvidence = field(default_factory=PastedEvidence)
    damage: tuple[str, ...] = ()
    """Sentences that name the files that could not be read."""
    withheld: Withheld = field(default_factory=Withheld, kw_only=True)
    has_details: bool = field(default=True, kw_only=True)
    """False for a file that release 0.1.0 saved."""
    namespace: str = "default"
    """Where a manifest that names none would be applied."""
    inputs: tuple[str, ...] = field(default=(), compare=False)
    _contexts: dict[Thresholds, RuleContext] = field(default_factory=dict, init=False, compare=False, repr=False)
    _forecasters: dict[tuple[Thresholds, bool], Forecaster] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )
    """These are kept, since a server asks one question after another, and they take seconds to work out."""

    @property
    def now(self) -> datetime | None:
        return self.cluster.now

    @property
    def read(self) -> ObjectCounts:
        cluster = self.cluster
        objects = ObjectCounts(
            nodes=len(cluster.nodes),
            replicas=len(cluster.pods),
            machines=len(cluster.every_machine),
            csrs=len(cluster.csrs),
            finished=sum(pod.is_finished for pod in cluster.pods),
        )
        return self.pasted.added_to(objects, cluster)

    def forecaster(self, options: DrainOptions, thresholds: Thresholds) -> Forecaster:
        if options.ignore_system:
            raise InputError("--ignore-system is for Nomad. Leave it out for Kubernetes.")
        fresh = Forecaster(self.cluster, thresholds, for_operation=options.for_operation)
        return self._forecasters.setdefault((thresholds, options.for_operation), fresh)

    def copy(self, inputs: tuple[str, ...] = ()) -> "Snapshot":
        return dataclasses.replace(self, inputs=inputs or self.inputs)

    def node_records(self) -> NodeRecords:
        cluster, context = self.cluster, RuleContext(self.cluster)
        records = (
            NodeRecord(
                node.subject,
                node.spec.provider_id or None,
                not node.is_silent,
                is_remediated=context.remediators.under_way(node, context.machines_on(node)) is not None,
            )
            for node in cluster.nodes
        )
        return NodeRecords(tuple(records), None if cluster.is_complete("Node") else cluster.unread("Node"))

    def cluster_view(self, thresholds: Thresholds) -> ClusterView:
        return ClusterView(self.cluster, thresholds)

    def inventory(self, thresholds: Thresholds) -> Inventory:
        return Inventory(self.cluster, self.pasted, thresholds)

    def limited_to(self, other: object) -> "Snapshot":
        assert isinstance(other, Snapshot)
        cluster, pasted = limited_cluster(self.cluster, other.cluster), limited_pastes(self.pasted, other.pasted)
        if self.has_details and not other.has_details:
            cluster = without_details(cluster)
        is_same = cluster is self.cluster and pasted == self.pasted
        return self if is_same else dataclasses.replace(self, cluster=cluster, pasted=pasted)

    def check(self, thresholds: Thresholds) -> Diagnosis:
        findings, unknown = self._context(thresholds).results
        return self._with_notes(diagnosis_of(self, findings, [*self._unread(_CHECKED), *unknown]), thresholds)

    def why(self, targets: Sequence[Target], thresholds: Thresholds) -> Diagnosis:
        diagnosis = self._why(targets, thresholds)
        is_plain_upgrade = diagnosis.upgrade and not is_openshift(self.cluster)
        return with_version_skew(diagnosis, self.cluster) if is_plain_upgrade else diagnosis

    def _why(self, targets: Sequence[Target], thresholds: Thresholds) -> Diagnosis:
        context = self._context(thresholds)
        explanations: list[Explained] = []
        existing: set[str] = set()
        stages: list[UpgradeStage] = []
        for target in targets:
            if not isinstance(target, str):
                explanations.append(explain_file(context, target, self.namespace, self.withheld))
            elif self._means_the_upgrade(target):
                stages = upgrade_stages(context)
                existing.update(
                    [stage.subject for stage in stages], [operator.subject for operator in self.cluster.operators]
                )
                explanations.append(([UPGRADE], [], list(upgrade_unknowns(context))))
            elif kind := self._subjects.unread_kind_of(target):
                existing.add(target)
                explanations.append(([target], [], [self.cluster.unread(kind.name)]))
            else:
                existing.add(subject := self._subjects.resolve(target))
                placements, unknown = explain_subject(context, subject)
                explanations.append(([subject], placements, [*self._unread(self._depends_on(subject)), *unknown]))
        if CLUSTER in existing:
            asked = answer_why(self, explanations, ((), ()), existing, lambda _: False)
            whole = self.check(thresholds)
            unknown = [*dict.fromkeys((*whole.unknown, *asked.unknown))]
            return replace(
                asked, findings=whole.findings, unknown=tuple(unknown), notes=whole.notes, upgrade=tuple(stages)
            )
        if existing:
            diagnosis = self._with_findings(explanations, existing, context)
        else:
            diagnosis = answer_why(self, explanations, ((), ()), existing, lambda _: False)
        diagnosis = self._with_notes(replace(diagnosis, upgrade=tuple(stages)), thresholds)
        return with_unserved(diagnosis, existing, context)

    def _context(self, thresholds: Thresholds) -> RuleContext:
        return self._contexts.setdefault(thresholds, RuleContext(self.cluster, thresholds))

    def _means_the_upgrade(self, target: str) -> bool:
        """Outside OpenShift, a workload that has this name keeps it."""
        return target == UPGRADE and (
            is_openshift(self.cluster) or not any(subject.endswith(f"/{UPGRADE}") for subject in self._subjects.usual)
        )

    def _with_findings(self, explanations: list[Explained], subjects: set[str], context: RuleContext) -> Diagnosis:
        """A workload's faults include those of its pods, and a pod's those of a node that is down."""
        findings, unknown = context.results
        findings += recently_not_ready(context)
        pods = [pod for subject in subjects for pod in _pods_of(subject, context.owners)]
        asked = subjects | {pod.subject for pod in pods}
        asked |= {machine.subject for machine in self.cluster.every_machine if owner_of(machine) in subjects}
        down = {node.name for node in self.cluster.nodes if not node.is_ready}
        hosts = {f"node/{pod.spec.node_name}" for pod in pods if pod.spec.node_name in down and not pod.is_finished}

        def is_about_a_down_host(finding: Finding) -> bool:
            return not hosts.isdisjoint(finding.subjects) and not _NODE_DOWN_CODES.isdisjoint(finding.codes)

        scopes = [self._subjects.scope_of(subject) for subject in sorted(subjects)]
        tests = [is_about_a_down_host, *(scope.includes for scope in scopes)]
        unexplained = [fact for scope in scopes for fact in scope.unknown if not any(map(scope.includes, findings))]
        answer = answer_why(
            self,
            explanations,
            (findings, (*unknown, *unexplained)),
            asked,
            lambda found: any(test(found) for test in tests),
        )
        return replace(answer, notes=tuple(note for scope in scopes for note in scope.notes))

    def _depends_on(self, subject: str) -> Sequence[str]:
        """Cluster API's objects are checked by themselves, since their Nodes may be another cluster's."""
        cluster = self.cluster
        owned = any(owner_of(machine) == subject for machine in cluster.cluster_api_machines)
        kinds = (cluster.cluster_api_machines, cluster.cluster_api_health_checks)
        if owned or any(item.subject == subject for kind in kinds for item in kind):
            return ()
        return _DEPENDS_ON.get(subject.partition("/")[0], ())

    @cached_property
    def _subjects(self) -> Subjects:
        def reported() -> Iterator[str]:
            diagnosis = self.check(Thresholds())
            yield from (subject for finding in diagnosis.findings for subject in finding.subjects)
            yield from (unknown.subject for unknown in diagnosis.unknown)
            yield from self.pasted.rows.by_subject

        return Subjects(self.cluster, self.pasted.subjects, reported)

    def _unread(self, kinds: Iterable[str]) -> Iterator[Unknown]:
        """Of these kinds, those that could not be read, and those that the input lacks but the cluster must have."""
        cluster = self.cluster
        has_machines = bool(cluster.machines) or any(
            MACHINE_ANNOTATION in node.metadata.annotations for node in cluster.nodes
        )
        expected = ("Node", "Pod", "Machine", _CSR) if has_machines else ("Node", "Pod")
        for name in kinds:
            if cluster.missing_kinds.get(name) or (name in expected and not cluster.is_complete(name)):
                yield cluster.unread(name)

    def _with_notes(self, diagnosis: Diagnosis, thresholds: Thresholds) -> Diagnosis:
        notes = (
            *diagnosis.notes,
            *self.damage,
            *(assumption.summary for assumption in self.cluster.release_assumptions),
        )
        return self.pasted.add_findings_to(replace(diagnosis, notes=notes), self.cluster, thresholds)


def _pods_of(subject: str, owners: Owners) -> Sequence[Pod]:
    """A pod may control others, as Spark's driver does."""
    if subject.startswith("pod/"):
        return [
            pod for pod in owners.in_namespace.get(subject.split("/")[1], ()) if subject in (pod.subject, owner_of(pod))
        ]
    return owners.pods_of(subject) if "/" in subject else ()
