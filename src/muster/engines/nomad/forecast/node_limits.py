"""For each need of a replica, how much a node has to spare, and how much of that a rival takes."""

from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from muster.engines.nomad.forecast.simulation_state import SimulationState
from muster.engines.nomad.forecast.task_groups import ForecastGroup
from muster.engines.nomad.scheduler.node_capacity import Dimension, SchedulerNode
from muster.engines.nomad.scheduler.node_requirements import NodeRequirement, Unmodelled
from muster.engines.nomad.scheduler.port_requirements import DynamicPorts, StaticPort, TaskPorts
from muster.engines.nomad.scheduler.requirement import PlacementRequirement
from muster.engines.nomad.scheduler.resource_requirements import (
    AllocationSlot,
    DeviceRequests,
    DistinctHosts,
    DistinctProperty,
    ReservedCores,
    ResourceAmount,
)
from muster.engines.nomad.scheduler.volume_requirements import (
    HasCsiVolume,
    HasHostVolume,
    HealthyCsiPlugin,
    ReachesCsiVolume,
)

_MOST_DEVICES = 64
PLENTY = 2**62
DIMENSIONS = tuple(Dimension)
_UNAFFECTED = (
    NodeRequirement | Unmodelled | DeviceRequests | HasHostVolume | HasCsiVolume | HealthyCsiPlugin | DistinctProperty
)
"""The needs that no arrival takes from a node, but for the cases in `limits_of`. The caller counts distinct values."""


class Limit(Struct, frozen=True):
    spare: Callable[[SchedulerNode], int]
    taken_by: Callable[[ForecastGroup], int]


def limits_of(state: SimulationState, need: PlacementRequirement) -> Iterator[Limit]:
    """Where in doubt, less is spare and more is taken. A need that is not listed is closed by any arrival."""
    match need:
        case ResourceAmount():
            at = DIMENSIONS.index(need.dimension)
            yield Limit(lambda host: _spare_amount(state, need, host), lambda rival: state.most_taken_by(rival)[at])
        case ReservedCores():
            yield Limit(lambda host: len(host.free_cores) - need.count, _cores)
        case AllocationSlot():
            yield Limit(lambda host: (host.node.node_max_allocs or PLENTY) - len(host.usages) - 1, lambda _: 1)
        case DistinctHosts():
            yield _only_one(
                lambda rival: rival.requirements.job == need.job and need.group in (None, rival.requirements.group)
            )
        case StaticPort():
            yield _only_one(lambda rival: need.port in rival.static_ports)
        case DynamicPorts():
            yield Limit(lambda host: host.spare_ports - _ports(need) - len(need.beside), _all_ports)
        case TaskPorts():
            yield _only_one(lambda rival: not rival.static_ports.isdisjoint(need.static))
            yield Limit(lambda host: host.spare_ports - sum(map(_ports, (need, *need.after))), _all_ports)
        case DeviceRequests(free=True):
            yield Limit(lambda host: _spare_devices(need, host), _devices)
        case HasHostVolume() if need.has_one_writer:
            yield _only_one(lambda rival: any(need.source.startswith(own.source) for own in rival.requirements.volumes))
        case ReachesCsiVolume():
            yield Limit(lambda host: need.attachable(host) - 1, lambda rival: len(rival.requirements.volumes))
        case _ if not isinstance(need, _UNAFFECTED):
            yield _only_one(lambda _: True)


def _only_one(conflicts: Callable[[ForecastGroup], bool]) -> Limit:
    return Limit(lambda _: 0, conflicts)


def _spare_amount(state: SimulationState, need: ResourceAmount, host: SchedulerNode) -> int:
    return 0 if host.node.pasted else host.free[need.dimension] - state.most_of(need)


def _spare_devices(need: DeviceRequests, host: SchedulerNode) -> int:
    if len(need.requests) > 1:
        return 0
    (request,) = need.requests
    more = (replace(request, count=(request.count or 1) + spare + 1) for spare in range(_MOST_DEVICES))
    met = (replace(need, requests=(larger,)).check(host) for larger in more)
    return next((spare for spare, verdict in enumerate(met) if verdict is not True), _MOST_DEVICES)


def _cores(rival: ForecastGroup) -> int:
    return sum(need.count for need in rival.requirements.needs if isinstance(need, ReservedCores))


def _devices(rival: ForecastGroup) -> int:
    needs = (need for need in rival.requirements.needs if isinstance(need, DeviceRequests) and need.free)
    return sum(request.count or 1 for need in needs for request in need.requests)


def _all_ports(rival: ForecastGroup) -> int:
    return sum(map(_ports, rival.port_needs))


def _ports(need: PlacementRequirement) -> int:
    if isinstance(need, DynamicPorts):
        return len(need.host_networks)
    return len(need.static) + need.dynamic if isinstance(need, TaskPorts) else isinstance(need, StaticPort)
