"""Turns a job's group into the needs of one replica."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from muster.model.phrases import quoted
from muster.nomad.cluster import Cluster
from muster.nomad.objects.job import DEFAULT_PRIORITY, Constraint, Group, Job, Resources, Task, VolumeRequest
from muster.nomad.objects.resources import Port
from muster.nomad.placement.holding import JobKey, phases
from muster.nomad.placement.host import Dimension
from muster.nomad.placement.implied import envoy_block, group_constraints, with_connect
from muster.nomad.placement.need import Need
from muster.nomad.placement.operators import BOOLEANS, is_variable, number
from muster.nomad.placement.ports import DynamicPorts, StaticPort, TaskPorts
from muster.nomad.placement.room import Amount, Cores, Devices, DistinctHosts, DistinctProperty, OnePerNode, Slot
from muster.nomad.placement.traits import (
    Eligible,
    HasDriver,
    HasHostNetwork,
    HasNetworkMode,
    InDatacenter,
    InPool,
    Meets,
    Ready,
    Unmodelled,
)
from muster.nomad.placement.unevaluated import Evaluated
from muster.nomad.placement.volumes import Catalog, HasCsiVolume, HasHostVolume, HealthyCsiPlugin, ReachesCsiVolume
from muster.nomad.quirks import Quirk, Quirks

_DEFAULT_CPU = 100
DEFAULT_MEMORY = 300
_DEFAULT_DISK = 300
PRIORITY_GAP = 10
"""Nomad preempts only work whose priority is at least this much lower."""


class Ask(Struct, frozen=True):
    job: JobKey
    group: str
    priority: int
    volumes: tuple[VolumeRequest, ...]
    needs: tuple[Need, ...]

    def outranks_some(self, cluster: Cluster) -> bool:
        """Whether any job's priority is low enough for this to preempt it."""
        return self.priority - PRIORITY_GAP >= cluster.lowest_priority


def ask_of(job: Job, written: Group, catalog: Catalog) -> Ask:
    stored = bool(job.submit_time or job.create_index)
    group = written if stored else with_connect(written)
    key, name, tasks = (job.namespace, job.id), group.name or "", group.tasks or ()
    volumes, quirks = tuple((group.volumes or {}).values()), catalog.cluster.quirks
    needs: tuple[Need, ...] = (
        Ready(),
        Eligible(),
        InDatacenter(job.datacenters or ("*",)),
        InPool(job.node_pool or "default"),
        *_constraints(map(Meets, job.constraints or ()), job, None, quirks),
        *_constraints(group_constraints(group, quirks, stored=stored), job, name, quirks),
        *_drivers(task for task in tasks if task.driver or not group.unevaluated),
        *_volumes(volumes, key, catalog),
        *_networks(group, quirks),
        *_devices(tasks),
        *([OnePerNode(key, name)] if job.is_system else []),
        *_amounts(group, quirks),
        *_unmodelled(job, group, catalog),
        *(Evaluated(gap) for gap in group.unevaluated or () if gap.family != gap.DRAIN),
    )
    return Ask(key, name, job.priority or DEFAULT_PRIORITY, volumes, tuple(dict.fromkeys(needs)))


def _constraints(constraints: Iterable[Meets], job: Job, group: str | None, quirks: Quirks) -> Iterator[Need]:
    for each in constraints:
        constraint = each.constraint
        if constraint.operand == "distinct_property":
            most = number(constraint.right)
            yield DistinctProperty(constraint.left, most if isinstance(most, int) else 1, group)
        elif constraint.operand != "distinct_hosts":
            yield each
        elif (BOOLEANS.get(constraint.right, True) or Quirk.ALWAYS_DISTINCT in quirks) and not job.is_system:
            yield DistinctHosts((job.namespace, job.id), group)


def _drivers(tasks: Iterable[Task]) -> Iterable[Need]:
    drivers: dict[str, Need] = {}
    for task in tasks:
        drivers.setdefault(task.driver, HasDriver(task.driver, envoy_block(task)))
    return drivers.values()


def _volumes(requests: Iterable[VolumeRequest], job: JobKey, catalog: Catalog) -> Iterator[Need]:
    for request in requests:
        if request.type == "csi":
            yield (volume := HasCsiVolume(request, job, catalog))
            yield HealthyCsiPlugin(volume)
            yield ReachesCsiVolume(volume)
        else:
            yield HasHostVolume(request, job, catalog)


def _networks(group: Group, quirks: Quirks) -> Iterator[Need]:
    mode = (group.networks and group.networks[0].mode) or "host"
    if mode != "none" or Quirk.NO_MODE_NONE in quirks:
        yield HasNetworkMode(mode)
    ports: defaultdict[str, list[Port]] = defaultdict(list)
    asked = group.networks[0].ports if group.networks else ()
    for port in asked:
        ports[port.host_network or "default"].append(port)
    taken: list[StaticPort | DynamicPorts | TaskPorts] = []
    for name, on_it in ports.items():
        if is_variable(name):
            yield Meets(Constraint(name, "is_set"), "host_network")
        yield HasHostNetwork(name, tuple(str(port.value or port.label) for port in on_it))
        taken += (StaticPort(port.value, name, port.ignore_collision) for port in on_it if port.value)
    if dynamic := tuple(port.host_network or "default" for port in asked if not port.value):
        taken.append(DynamicPorts(dynamic, frozenset(port.value for port in asked if port.value)))
    own = [network for task in group.tasks or () for network in (_resources(task).networks or ())[:1]]
    for network in (network for network in own if network.ports):
        static = tuple(port.value for port in network.ports if port.value)
        taken.append(TaskPorts(static, len(network.ports) - len(static), tuple(taken)))
    yield from taken
    if mbits := sum(network.mbits or 0 for network in own):
        yield Amount(Dimension.BANDWIDTH, mbits)


def _devices(tasks: Iterable[Task]) -> Iterator[Need]:
    requests = []
    for request in (request for task in tasks for request in _resources(task).devices or ()):
        written = request.constraints or ()
        known = tuple(each for each in written if "${device.ids}" not in (each.left, each.right))
        requests.append(replace(request, constraints=known))
        if known != written:
            yield Unmodelled("device", "a constraint on device.ids")
    if requests:
        yield Devices(tuple(requests))
        yield Devices(tuple(requests), free=True)


def _amounts(group: Group, quirks: Quirks) -> Iterator[Need]:
    tasks = [(task.lifecycle, _resources(task)) for task in group.tasks or ()]
    pinned = [(when, max(asked.cores or 0, 0)) for when, asked in tasks]
    total = sum(cores for _, cores in pinned)
    cores = phases(pinned, quirks) if Quirk.SHARES_CORES in quirks else (total,) * 3
    if total:
        yield Cores(total, max(cores))
    cpu = phases(((when, asked.cpu or _DEFAULT_CPU) for when, asked in tasks if not asked.cores), quirks)
    most, *others = sorted(zip(cpu, cores, strict=True), key=lambda it: it[::-1], reverse=True)
    yield Amount(Dimension.CPU, *most, tuple(it for it in others if it[0] > most[0]))
    memory = ((when, (asked.memory_mb or DEFAULT_MEMORY) + (asked.secrets_mb or 0)) for when, asked in tasks)
    yield Amount(Dimension.MEMORY, max(phases(memory, quirks)))
    disk = group.ephemeral_disk.size_mb if group.ephemeral_disk else None
    yield Amount(Dimension.DISK, _DEFAULT_DISK if disk is None else disk)
    yield Slot()


def _unmodelled(job: Job, group: Group, catalog: Catalog) -> Iterator[Need]:
    tasks = group.tasks or ()
    if job.multiregion:
        yield Unmodelled("scope", "multiregion (Nomad Enterprise)")
    if any((numa := _resources(task).numa) and numa.affinity == "require" for task in tasks):
        yield Unmodelled("resources", "NUMA affinity (Nomad Enterprise)")
    if any(task.schedule for task in tasks):
        yield Unmodelled("constraint", "a task schedule (Nomad Enterprise)")
    blocks = (
        group.consul,
        *(group.services or ()),
        *(block for task in tasks for block in (task.consul, task.vault, *(task.services or ()))),
    )
    for cluster in (block.cluster for block in blocks if block and block.cluster not in ("", "default")):
        yield Unmodelled("constraint", f"Consul or Vault cluster {quoted(cluster)} (Nomad Enterprise)")
    # The claims that tie a group to its sticky volumes arise with its first allocation, and are not read.
    if any(volume.sticky for volume in (group.volumes or {}).values()) and catalog.cluster.allocations_of(job):
        yield Unmodelled("volume", "the claim on a sticky volume")


def _resources(task: Task) -> Resources:
    return task.resources or Resources()
