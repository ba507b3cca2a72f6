"""What decides how many Machines Cluster API keeps: a MachineSet, its MachineDeployment, and their Cluster."""

from muster.engines.kubernetes.objects.machine import PAUSED
from muster.engines.kubernetes.objects.metadata import ApiStruct, Condition, Meta, find_condition
from muster.engines.kubernetes.objects.text_types import Keyword, Name

REVISION = "machinedeployment.clusters.x-k8s.io/revision"
SIZE_BOUND = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-{}-size"


class DeletionOrder(ApiStruct, frozen=True):
    order: Keyword = ""


class ScalableSpec(ApiStruct, frozen=True):
    cluster_name: Name = ""
    replicas: int = 1
    paused: bool = False
    delete_policy: Keyword = ""
    """A MachineSet's, in v1beta1. v1beta2 has `deletion`."""
    deletion: DeletionOrder = DeletionOrder()


class ScalableStatus(ApiStruct, frozen=True):
    observed_generation: int = 0
    conditions: tuple[Condition, ...] = ()


class Scalable(ApiStruct, frozen=True):
    """A MachineSet, or what a MachineDeployment has in common with one."""

    metadata: Meta
    spec: ScalableSpec = ScalableSpec()
    status: ScalableStatus = ScalableStatus()

    @property
    def is_paused(self) -> bool:
        is_reported = find_condition(self.status.conditions, "Paused", "True") is not None
        return self.spec.paused or PAUSED in self.metadata.annotations or is_reported

    def bound(self, which: str) -> int | None:
        """The `min` or `max` size that the cluster autoscaler is given."""
        text = self.metadata.annotations.get(SIZE_BOUND.format(which), "")
        return int(text) if text.isdecimal() and len(text) < 10 else None


class MachineDeployment(Scalable, frozen=True):
    """Its type tells it from a MachineSet."""


class DeploymentTopology(ApiStruct, frozen=True):
    name: Name = ""
    replicas: int | None = None
    """Without it, the topology controller leaves the MachineDeployment's count to others."""


class WorkersTopology(ApiStruct, frozen=True):
    machine_deployments: tuple[DeploymentTopology, ...] = ()


class Topology(ApiStruct, frozen=True):
    workers: WorkersTopology = WorkersTopology()


class ClusterSpec(ApiStruct, frozen=True):
    paused: bool = False
    topology: Topology = Topology()


class ClusterApiCluster(ApiStruct, frozen=True):
    metadata: Meta
    spec: ClusterSpec = ClusterSpec()
