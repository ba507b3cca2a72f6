"""Requests to reboot an unhealthy node, of Metal3 and of medik8s's operators, and medik8s's NodeHealthCheck.

A request is named after its Machine or its node, so it has no subject: `why` would not know which is meant.
"""

from muster.engines.kubernetes.objects.metadata import ApiStruct, Condition, Meta, ObjectReference, Time
from muster.engines.kubernetes.objects.text_types import Keyword, Name


class RequestStatus(ApiStruct, frozen=True):
    phase: Keyword = ""
    last_remediated: Time | None = None
    """When Metal3 began its latest try."""
    conditions: tuple[Condition, ...] = ()


class RemediationRequest(ApiStruct, frozen=True):
    metadata: Meta
    status: RequestStatus = RequestStatus()


class RequestMade(ApiStruct, frozen=True):
    resource: ObjectReference = ObjectReference()
    started: Time | None = None
    timed_out: Time | None = None


class UnhealthyNode(ApiStruct, frozen=True):
    name: Name = ""
    remediations: tuple[RequestMade, ...] = ()


class NodeHealthStatus(ApiStruct, frozen=True):
    unhealthy_nodes: tuple[UnhealthyNode, ...] = ()


class NodeHealthCheck(ApiStruct, frozen=True):
    metadata: Meta
    status: NodeHealthStatus = NodeHealthStatus()
