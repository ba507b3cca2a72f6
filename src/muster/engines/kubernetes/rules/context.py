"""What a rule receives: the cluster, the thresholds, and analyses that are computed once and shared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from muster.engines.common.findings import RuleResults, apply_rules
from muster.engines.common.rule_discovery import declared_rules
from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.csr_approval import UnissuedCsr, unissued_csrs
from muster.engines.kubernetes.controllers.node_remediation import REMEDIATORS, Remediators
from muster.engines.kubernetes.controllers.openshift_release import ReleaseRange, openshift_release
from muster.engines.kubernetes.controllers.workloads import Owners
from muster.engines.kubernetes.objects.cluster_api import ClusterApiMachine
from muster.engines.kubernetes.objects.csr import CSR, CertificatePurpose, parse_x509_request
from muster.engines.kubernetes.objects.kinds import KINDS
from muster.engines.kubernetes.objects.machine import Machine
from muster.engines.kubernetes.objects.node import Node
from muster.engines.kubernetes.rules.budget_refusals import BudgetRefusal, persistent_refusals
from muster.engines.kubernetes.rules.drains_in_progress import DrainInProgress, find_drains
from muster.engines.kubernetes.rules.failing_workloads import FailingWorkloads
from muster.engines.kubernetes.scheduler.fleet import Fleet
from muster.engines.kubernetes.scheduler.unschedulable_pods import UnschedulablePods, overdue_pods, unplaced_workloads
from muster.grouping import group_by, group_by_each
from muster.model.thresholds import Thresholds


@dataclass(frozen=True)
class RuleContext:
    cluster: Cluster
    thresholds: Thresholds = field(default_factory=Thresholds)

    @cached_property
    def results(self) -> RuleResults:
        return apply_rules(declared_rules(__package__), self)

    @cached_property
    def fleet(self) -> Fleet:
        return Fleet(self.cluster)

    @cached_property
    def owners(self) -> Owners:
        return Owners(self.cluster)

    @cached_property
    def unplaced(self) -> tuple[UnschedulablePods, ...]:
        """The scheduler model is built only if a pod is waiting."""
        overdue = overdue_pods(self.cluster, self.thresholds.replica_pending)
        return tuple(unplaced_workloads(self.fleet, self.owners, overdue, self.thresholds)) if overdue else ()

    @cached_property
    def failing(self) -> FailingWorkloads:
        return FailingWorkloads(self.cluster, self.owners, self.thresholds)

    @cached_property
    def drains(self) -> Mapping[str, DrainInProgress]:
        """By node name."""
        return {drain.node.name: drain for drain in find_drains(self.cluster, self.owners.workloads)}

    @cached_property
    def release(self) -> ReleaseRange:
        """That of OpenShift's Machine controller."""
        return openshift_release(self.cluster)

    @cached_property
    def remediators(self) -> Remediators:
        requests = {kind: getattr(self.cluster, KINDS[kind].field) for kind in REMEDIATORS}
        return Remediators(requests, self.cluster.node_health_checks)

    def machines_on(self, node: Node) -> Sequence[Machine | ClusterApiMachine]:
        """Cluster API's Nodes may be another cluster's, so a name is not enough for its Machines."""
        same = self._cluster_api_machines.get((node.name, node.spec.provider_id), ()) if node.spec.provider_id else ()
        return (*self.cluster.machines_of.get(node.name, ()), *same)

    @cached_property
    def _cluster_api_machines(self) -> Mapping[tuple[str, str], Sequence[ClusterApiMachine]]:
        machines = self.cluster.cluster_api_machines
        return group_by(machines, lambda machine: (machine.node_name, machine.spec.provider_id))

    @cached_property
    def refusals(self) -> tuple[BudgetRefusal, ...]:
        unplaceable = {pod.subject for workload in self.unplaced if workload.cause for pod in workload.pods}
        return tuple(persistent_refusals(self.cluster, self.owners, self.thresholds, unplaceable, self.drains))

    @cached_property
    def refusals_on(self) -> Mapping[str, Sequence[BudgetRefusal]]:
        """By node name: the budgets that refuse to evict a pod there."""
        return group_by_each(self.refusals, lambda refusal: refusal.nodes)

    @cached_property
    def client_requests(self) -> Mapping[str, Sequence[CSR]]:
        """By the name of the node that they ask for."""
        requests = (csr for csr in self.cluster.csrs if csr.purpose is CertificatePurpose.CLIENT)
        return group_by_each(requests, lambda csr: [request.node_name] if (request := parse_x509_request(csr)) else [])

    @cached_property
    def unissued_csrs(self) -> tuple[UnissuedCsr, ...]:
        return unissued_csrs(self.cluster, self.thresholds.certificate_pending)
