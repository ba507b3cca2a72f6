"""The probe of a node that Nomad calls ready, and what it and the node's record say of the machine under it."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from muster.engines.nomad.objects.node import Node

PROBES_VERSION = 1
_LEAST_MISSES = 2


class ProbeOutcome(StrEnum):
    ANSWERED = "answered"
    NO_PATH = "no-path"
    """No server holds a connection from the node."""
    SILENT = "silent"
    """The server passed the question on, and no answer came in time."""
    FAILED = "failed"
    """The question did not get as far as the node, so the failure says nothing of it."""


class DialResult(StrEnum):
    CONNECTED = "connected"
    REFUSED = "refused"
    UNREACHABLE = "unreachable"


class ConsulStatus(StrEnum):
    HOST_GONE = "host-gone"
    """The Consul agent on its host has stopped answering the others."""
    AGENT_DOWN = "agent-down"
    """That Consul agent is alive, and its check of the Nomad client fails."""
    AGENT_UP = "agent-up"
    HOST_UP = "host-up"
    """That Consul agent is alive, and has no check of the Nomad client that tells anything."""
    UNREAD = "unread"


class ConsulView(Struct, frozen=True, omit_defaults=True):
    """What Consul sees of the machine that a node's record describes."""

    sees: ConsulStatus
    member: str = ""
    failure: str | None = None


class ProbeSample(Struct, frozen=True, omit_defaults=True):
    """One request for the node's stats, made through a server."""

    outcome: ProbeOutcome
    uptime: int | None = None
    """Seconds since the answering machine started."""
    collected: int | None = None
    """When that machine measured it, in seconds since the epoch by its own clock."""
    failure: str | None = None


class Probe(Struct, frozen=True, omit_defaults=True):
    node_id: str
    samples: tuple[ProbeSample, ...] = ()
    """Empty if time ran out before this node's turn."""
    other_meta: dict[str, str] | None = None
    """The answering agent's configured meta, where it differs from the node's record."""
    address: DialResult | None = None
    """None unless the operator allowed the node's own address to be dialled."""
    consul: ConsulView | None = None
    """None unless Consul is configured and lists the machine."""

    def is_seen(self, *statuses: ConsulStatus) -> bool:
        return self.consul is not None and self.consul.sees in statuses

    @property
    def answered(self) -> bool:
        return any(sample.outcome is ProbeOutcome.ANSWERED for sample in self.samples)

    @property
    def misses(self) -> tuple[ProbeSample, ...]:
        return tuple(sample for sample in self.samples if sample.outcome in (ProbeOutcome.NO_PATH, ProbeOutcome.SILENT))

    @property
    def uptimes(self) -> list[tuple[int, int]]:
        """Each with the time at which it was collected."""
        return [(own.uptime, own.collected) for own in self.samples if own.uptime is not None and own.collected]

    @property
    def keeps_missing(self) -> bool:
        return not self.answered and len(self.misses) >= _LEAST_MISSES


class ProbeFile(Struct, frozen=True):
    version: int = msgspec.field(name="muster_nomad_probes")
    taken: Annotated[datetime, msgspec.Meta(tz=True)] | None
    probes: tuple[Probe, ...]


INSTANCE_META = "muster.instance"
_LATEST_BOOT = 2**36


def instance_of(node: Node) -> str | None:
    if stated := (node.meta or {}).get(INSTANCE_META):
        return stated
    attributes = node.attributes or {}
    zone = attributes.get("platform.aws.placement.availability-zone")
    instance = attributes.get("unique.platform.aws.instance-id")
    return f"aws:///{zone}/{instance}" if zone and instance else _gce_instance(attributes)


def _gce_instance(attributes: Mapping[str, str]) -> str | None:
    """Nomad records neither the instance's name nor its project, but a default host name holds both."""
    zone = attributes.get("platform.gce.zone", "")
    pattern = rf"([^.]+)\.(?:{re.escape(zone)}\.)?c\.([^.]+)(?:\.(.+))?\.internal"
    if not zone or not (match := re.fullmatch(pattern, attributes.get("unique.platform.gce.hostname", ""))):
        return None
    name, project, domain = match.groups()
    return f"gce://{domain}:{project}/{zone}/{name}" if domain else f"gce://{project}/{zone}/{name}"


class BootTime(NamedTuple):
    at: datetime
    """By the machine's own clock."""
    uptime: int | None = None


def boot_time_of(probe: Probe) -> BootTime | None:
    boots = [(collected - uptime, uptime) for uptime, collected in probe.uptimes]
    if not boots or not 0 <= boots[-1][0] < _LATEST_BOOT:
        return None
    return BootTime(datetime.fromtimestamp(boots[-1][0], UTC), boots[-1][1])


def copy_node(node: Node, name: str) -> Node:
    """The node that a new machine, made from the same image, would register."""

    def own(table: dict[str, str] | None) -> dict[str, str] | None:
        return table and {key: name if key.startswith("unique.") else value for key, value in table.items()}

    return replace(
        node,
        id=name,
        name=name,
        status="ready",
        drain=False,
        scheduling_eligibility="eligible",
        address=node.address and name,
        http_addr=node.http_addr and f"{name}:4646",
        attributes=own(node.attributes),
        meta=own(node.meta),
        # A dynamic volume, and the volume of one replica, are not part of a machine's image.
        host_volumes={
            key: volume for key, volume in (node.host_volumes or {}).items() if not volume.id and not key.endswith("]")
        },
    )
