"""The resources that one allocation takes from its node."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from muster.engines.nomad.objects.allocation import (
    AllocatedDevice,
    AllocatedResources,
    AllocatedSharedResources,
    AllocatedTaskResources,
    Allocation,
)
from muster.engines.nomad.objects.job import Job, VolumeRequest
from muster.engines.nomad.objects.node import Node
from muster.engines.nomad.objects.resources import CpuResources, Lifecycle, MemoryResources, Network, Port
from muster.engines.nomad.version_differences import Quirk, Quirks

JobKey: TypeAlias = tuple[str, str]
"""A namespace and a job's ID."""
GroupKey: TypeAlias = tuple[JobKey, str]
"""A job and the name of one of its task groups."""
_NOTHING = AllocatedResources()


def group_key(allocation: Allocation) -> GroupKey:
    return (allocation.namespace, allocation.job_id), allocation.task_group


class AllocationUsage(Struct, frozen=True, gc=False):
    job: JobKey
    group: str
    index: int = 0
    """The number that ends its name, as in `web.app[2]`."""
    wanted: bool = True
    """False for one that has been told to stop. It keeps its room until it has."""
    sized: bool = True
    """False if its resources were not read."""
    priority: int | None = None
    volumes: tuple[VolumeRequest, ...] | None = None
    """None if its job was not read, as for `priority`."""
    cpu: int = 0
    memory: int = 0
    disk: int = 0
    ports: tuple[Port, ...] = ()
    """Each with its address."""
    bandwidth: int = 0
    cores: frozenset[int] = frozenset()
    devices: frozenset[str] = frozenset()

    def as_allocation(self, allocation_id: str, node: Node, client_status: str) -> Allocation:
        task = AllocatedTaskResources(
            cpu=CpuResources(self.cpu, reserved_cores=tuple(sorted(self.cores))),
            memory=MemoryResources(self.memory),
            networks=(Network(mbits=self.bandwidth),) if self.bandwidth else None,
            devices=(AllocatedDevice(tuple(sorted(self.devices))),) if self.devices else None,
        )
        shared = AllocatedSharedResources(self.disk, ports=self.ports)
        return Allocation(
            id=allocation_id,
            name=f"{self.job[1]}.{self.group}[{self.index}]",
            namespace=self.job[0],
            job_id=self.job[1],
            task_group=self.group,
            node_id=node.id,
            node_name=node.name,
            client_status=client_status,
            desired_status="run",
            allocated_resources=AllocatedResources({self.group: task}, shared=shared),
        )


def usage_by_lifecycle_phase(tasks: Iterable[tuple[Lifecycle | None, int]], quirks: Quirks) -> tuple[int, int, int]:
    """What tasks use together: before the main ones start, while they run, and after they stop."""
    before = during = after = 0
    for lifecycle, amount in tasks:
        if lifecycle is None:
            during += amount
        elif lifecycle.hook == "prestart":
            before += amount
            during += amount * lifecycle.sidecar
            after += amount * (lifecycle.sidecar and Quirk.MISCOUNTS_LIFECYCLES in quirks)
        elif lifecycle.hook == "poststop":
            after += amount
        elif Quirk.MISCOUNTS_LIFECYCLES not in quirks:
            during += amount
    return before, during, after


def uses_resources(allocation: Allocation, quirks: Quirks) -> bool:
    return allocation.is_wanted if Quirk.FREES_ROOM_EARLY in quirks else allocation.is_live


def usage_of(allocation: Allocation, jobs: Mapping[JobKey, Job], quirks: Quirks) -> AllocationUsage:
    """A large fleet has 150,000, so the usual one, whose tasks all run together, takes one pass."""
    job = jobs.get(key := (allocation.namespace, allocation.job_id))
    group = job.group(allocation.task_group) if job else None
    allocated = allocation.allocated_resources or _NOTHING
    cpu = memory = 0
    is_plain = not (allocated.task_lifecycles and any(allocated.task_lifecycles.values()))
    for task in allocated.tasks.values() if allocated.tasks else ():
        cpu += task.cpu.cpu_shares
        memory += task.memory.mb
        if task.networks or task.devices or task.cpu.reserved_cores:
            is_plain = False
    shared = allocated.shared
    plain = AllocationUsage(
        key,
        allocation.task_group,
        allocation.index,
        allocation.is_wanted,
        allocated is not _NOTHING or not allocation.is_stub,
        job.priority if job else None,
        (tuple(group.volumes.values()) if group.volumes else ()) if group else None,
        cpu,
        memory,
        shared.disk_mb,
        shared.ports or _ports(shared.networks),
    )
    if allocated is _NOTHING and (old := allocation.resources):
        return replace(plain, cpu=old.cpu, memory=old.memory_mb, disk=old.disk_mb, ports=_ports(old.networks))
    return plain if is_plain else _usage_with_task_details(plain, allocated, quirks)


def _usage_with_task_details(plain: AllocationUsage, allocated: AllocatedResources, quirks: Quirks) -> AllocationUsage:
    lifecycles, shares_cores = allocated.task_lifecycles or {}, Quirk.SHARES_CORES in quirks
    networks: list[Network] = []
    cpu, memory, pinned = [], [], 0
    cores, devices = plain.cores, plain.devices
    for name, task in (allocated.tasks or {}).items():
        when = lifecycles.get(name)
        memory.append((when, task.memory.mb))
        networks += task.networks or ()
        # No other task can use a reserved core, so its MHz count for the allocation's whole life.
        if task.cpu.reserved_cores and not shares_cores:
            pinned += task.cpu.cpu_shares
            cores = cores.union(task.cpu.reserved_cores)
        else:
            cpu.append((when, task.cpu.cpu_shares))
        for device in task.devices or ():
            devices = devices.union(device.ids or ())
    return replace(
        plain,
        cpu=pinned + max(usage_by_lifecycle_phase(cpu, quirks)),
        memory=max(usage_by_lifecycle_phase(memory, quirks)),
        bandwidth=sum(network.mbits or 0 for network in networks),
        cores=_cores_of_largest_phase(allocated, quirks) if shares_cores else cores,
        ports=plain.ports if allocated.shared.ports else plain.ports + _ports(networks),
        devices=devices,
    )


def _cores_of_largest_phase(allocated: AllocatedResources, quirks: Quirks) -> frozenset[int]:
    lifecycles, tasks = allocated.task_lifecycles or {}, (allocated.tasks or {}).items()
    cores = [(lifecycles.get(name), core) for name, task in tasks for core in task.cpu.reserved_cores or ()]
    by_phase = (
        [core for when, core in cores if usage_by_lifecycle_phase([(when, 1)], quirks)[phase]] for phase in range(3)
    )
    return max(map(frozenset, by_phase), key=len) if cores else frozenset()


def _ports(networks: Iterable[Network] | None) -> tuple[Port, ...]:
    if not networks:
        return ()
    return tuple(Port(value=port.value, host_ip=network.ip) for network in networks for port in network.ports)
