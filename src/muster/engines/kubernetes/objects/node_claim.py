"""Karpenter's NodeClaim, which stands for one instance from the request for it until it is terminated."""

from msgspec import field

from muster.engines.kubernetes.objects.metadata import ApiStruct, Condition, Subject, find_condition
from muster.engines.kubernetes.objects.text_types import Keyword, Name

POOL_LABEL = "karpenter.sh/nodepool"
TERMINATION_FINALIZER = "karpenter.sh/termination"


class NodeClaimLimits(ApiStruct, frozen=True):
    termination_grace_period: Keyword = ""


class NodeClaimStatus(ApiStruct, frozen=True):
    node_name: Name = ""
    provider_id: Name = field(default="", name="providerID")
    conditions: tuple[Condition, ...] = ()


class NodeClaim(Subject, frozen=True):
    prefix = "nodeclaim"
    status: NodeClaimStatus = NodeClaimStatus()
    spec: NodeClaimLimits = NodeClaimLimits()

    @property
    def node_name(self) -> str:
        """Empty until a node has registered."""
        return self.status.node_name

    @property
    def provider_id(self) -> str:
        return self.status.provider_id

    @property
    def pool(self) -> str:
        """Empty for one that was made by hand."""
        owners = (owner.name for owner in self.metadata.owner_references if owner.kind == "NodePool")
        return next(owners, self.metadata.labels.get(POOL_LABEL, ""))

    def has(self, condition: str) -> bool:
        return find_condition(self.status.conditions, condition, "True") is not None
