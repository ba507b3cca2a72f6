"""The parts of Compute Engine's replies that are used, and how an instance becomes a set's member."""

from datetime import datetime

from msgspec import Struct, field

from muster.model.errors import ProviderError
from muster.model.provider import AttachedDisk, GroupMember, PowerState

TOKEN_LABEL = "muster-token"
_MARK_LABEL = "muster-delete"
_POWER = {
    "PENDING": PowerState.STARTING,
    "PROVISIONING": PowerState.STARTING,
    "STAGING": PowerState.STARTING,
    "REPAIRING": PowerState.STARTING,
    "RUNNING": PowerState.RUNNING,
    # Its programs would carry on if it were resumed, so it is not off until it has been stopped.
    "SUSPENDED": PowerState.RUNNING,
    "SUSPENDING": PowerState.STOPPING,
    "PENDING_STOP": PowerState.STOPPING,
    "STOPPING": PowerState.STOPPING,
    "DEPROVISIONING": PowerState.STOPPING,
    "STOPPED": PowerState.STOPPED,
    # It can be started again. A deleted instance has no status: it is not found.
    "TERMINATED": PowerState.STOPPED,
}


def last_part(url: str) -> str:
    return url.rpartition("/")[2]


class GceResponse(Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class Notice(GceResponse, frozen=True):
    """An error or a warning."""

    code: str = ""
    message: str = ""

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.code, self.message.partition("\n")[0].rstrip(". "))))


class Errors(GceResponse, frozen=True):
    errors: tuple[Notice, ...] = ()


class Operation(GceResponse, frozen=True):
    name: str
    status: str
    operation_type: str
    insert_time: datetime
    zone: str = ""
    error: Errors | None = None
    http_error_status_code: int = 400
    warnings: tuple[Notice, ...] = ()

    @property
    def is_done(self) -> bool:
        return self.status == "DONE"

    @property
    def has_failed(self) -> bool:
        return self.is_done and self.error is not None


class Disk(GceResponse, frozen=True):
    device_name: str = ""
    type: str = "PERSISTENT"
    mode: str = "READ_WRITE"
    boot: bool = False
    auto_delete: bool = False
    saved_state: str = ""


class AccessConfig(GceResponse, frozen=True):
    nat_ip: str = field(name="natIP", default="")
    external_ipv6: str = ""


class NetworkInterface(GceResponse, frozen=True):
    network_ip: str = field(name="networkIP", default="")
    ipv6_address: str = ""
    access_configs: tuple[AccessConfig, ...] = ()
    ipv6_access_configs: tuple[AccessConfig, ...] = ()


class MetadataItem(GceResponse, frozen=True):
    key: str = ""
    value: str = ""


class Metadata(GceResponse, frozen=True):
    items: tuple[MetadataItem, ...] = ()


class GceInstance(GceResponse, frozen=True):
    id: str
    """A number. Unlike the name, it is never used again."""
    name: str
    zone_url: str = field(name="zone")
    status: str
    creation_timestamp: datetime | None = None
    hostname: str = ""
    labels: dict[str, str] = {}
    deletion_protection: bool = False
    disks: tuple[Disk, ...] = ()
    network_interfaces: tuple[NetworkInterface, ...] = ()
    metadata: Metadata = Metadata()

    @property
    def zone(self) -> str:
        return last_part(self.zone_url)

    @property
    def power(self) -> PowerState:
        if self.status not in _POWER:
            raise ProviderError(f"The instance {self.name} has the status {self.status}, which muster does not know.")
        return _POWER[self.status]

    @property
    def created_by(self) -> str:
        """The path of the group that made it. It stays when the group abandons the instance."""
        return next((item.value for item in self.metadata.items if item.key == "created-by"), "")


class GceRegion(GceResponse, frozen=True):
    zones: tuple[str, ...]


class Page(GceResponse, frozen=True, kw_only=True):
    next_page_token: str = ""


class InstancePage(Page, frozen=True):
    """`kind` tells an empty list from a reply that is no list at all."""

    kind: str
    items: tuple[GceInstance, ...] = ()
    warning: Notice = Notice()


class OperationPage(Page, frozen=True):
    kind: str
    items: tuple[Operation, ...] = ()


class TemplateProperties(GceResponse, frozen=True):
    labels: dict[str, str] = {}


class InstanceTemplate(GceResponse, frozen=True):
    id: str
    self_link: str
    properties: TemplateProperties = TemplateProperties()


class Version(GceResponse, frozen=True):
    instance_template: str = ""


class PreservedDisk(GceResponse, frozen=True):
    auto_delete: str = "NEVER"


class PreservedState(GceResponse, frozen=True):
    disks: dict[str, PreservedDisk] = {}


class LastAttempt(GceResponse, frozen=True):
    errors: Errors = Errors()


class ManagedInstance(GceResponse, frozen=True):
    """An instance as its group sees it. It may not exist yet, or not just now."""

    current_action: str
    instance: str = ""
    """A URL. One that is queued has none, and no zone."""
    target_status: str = "RUNNING"
    version: Version = Version()
    last_attempt: LastAttempt = LastAttempt()
    preserved_state_from_config: PreservedState = PreservedState()
    preserved_state_from_policy: PreservedState = PreservedState()

    @property
    def name(self) -> str:
        return last_part(self.instance)

    @property
    def zone(self) -> str:
        return last_part(self.instance.rpartition("/instances/")[0])

    @property
    def is_leaving(self) -> bool:
        return self.current_action == "DELETING"

    @property
    def is_out_of_service(self) -> bool:
        """In the standby pool, or being abandoned. It does not count towards the target size."""
        is_standby = self.target_status in ("STOPPED", "SUSPENDED") and not self.is_leaving
        return is_standby or self.current_action == "ABANDONING"


class ManagedInstancePage(Page, frozen=True):
    managed_instances: tuple[ManagedInstance, ...] = ()


class VersionTarget(GceResponse, frozen=True):
    is_reached: bool = False


class AllInstancesConfigStatus(GceResponse, frozen=True):
    effective: bool = False


class StatefulStatus(GceResponse, frozen=True):
    has_stateful_config: bool = False


class GroupStatus(GceResponse, frozen=True):
    autoscaler: str = ""
    version_target: VersionTarget = VersionTarget()
    all_instances_config: AllInstancesConfigStatus = AllInstancesConfigStatus(effective=True)
    stateful: StatefulStatus = StatefulStatus()


class UpdatePolicy(GceResponse, frozen=True):
    type: str = "OPPORTUNISTIC"
    instance_redistribution_type: str = "PROACTIVE"


class DistributionZone(GceResponse, frozen=True):
    zone: str


class DistributionPolicy(GceResponse, frozen=True):
    zones: tuple[DistributionZone, ...] = ()
    target_shape: str = "EVEN"


class GroupManager(GceResponse, frozen=True):
    name: str
    target_size: int
    base_instance_name: str
    fingerprint: str = ""
    instance_template: str = ""
    versions: tuple[Version, ...] = ()
    list_managed_instances_results: str = "PAGELESS"
    status: GroupStatus = GroupStatus()
    update_policy: UpdatePolicy = UpdatePolicy()
    distribution_policy: DistributionPolicy = DistributionPolicy()

    @property
    def name_prefix(self) -> str:
        """What the names that it gives begin with. A base name such as `web-###` asks for serial numbers."""
        return self.base_instance_name.partition("-#")[0] + "-"

    @property
    def zones(self) -> tuple[str, ...]:
        return tuple(last_part(entry.zone) for entry in self.distribution_policy.zones)

    @property
    def redistributes(self) -> bool:
        is_even = self.distribution_policy.target_shape == "EVEN" and len(self.zones) > 1
        return is_even and self.update_policy.instance_redistribution_type == "PROACTIVE"

    @property
    def obstacle(self) -> str | None:
        """Why its size must be neither raised nor lowered."""
        is_updated = self.status.version_target.is_reached and self.status.all_instances_config.effective
        if self.update_policy.type == "PROACTIVE" and not is_updated:
            return f"the group {self.name} is in a proactive update"
        return None


class GroupManagerPage(Page, frozen=True):
    kind: str
    items: tuple[GroupManager, ...] = ()


class AutoscalingPolicy(GceResponse, frozen=True):
    mode: str = "ON"
    min_num_replicas: int = 0
    max_num_replicas: int = 0


class Autoscaler(GceResponse, frozen=True):
    name: str
    autoscaling_policy: AutoscalingPolicy


def provider_id(project: str, zone: str, name: str) -> str:
    return f"gce://{project}/{zone}/{name}"


def power_of(machine: GceInstance | None, managed: ManagedInstance | None) -> PowerState:
    """One that its group is about to bring back is neither off nor gone."""
    if managed and managed.is_leaving:
        return PowerState.TERMINATING
    if not machine or (managed and managed.current_action in ("RECREATING", "RESTARTING", "STARTING", "RESUMING")):
        return PowerState.STARTING
    return machine.power


def disks_lost_with(machine: GceInstance, managed: ManagedInstance | None) -> tuple[AttachedDisk, ...]:
    """An ordinary boot disk is left out: the engines say what data is on it."""
    states = (managed.preserved_state_from_policy, managed.preserved_state_from_config) if managed else ()
    stateful = {name: disk.auto_delete != "NEVER" for state in states for name, disk in state.disks.items()}
    lost = []
    for disk in machine.disks:
        if disk.type == "SCRATCH":
            if machine.power is not PowerState.STOPPED or disk.saved_state == "PRESERVED":
                lost.append(AttachedDisk(disk.device_name, "local SSD"))
        elif stateful.get(disk.device_name, disk.auto_delete and not disk.boot and disk.mode != "READ_ONLY"):
            lost.append(AttachedDisk(disk.device_name, "auto-delete disk"))
    return tuple(lost)


def member_of(project: str, machine: GceInstance) -> GroupMember:
    return GroupMember(
        id=provider_id(project, machine.zone, machine.name),
        name=machine.name,
        power=machine.power,
        launched_at=machine.creation_timestamp,
        is_marked=machine.labels.get(_MARK_LABEL) not in (None, "false"),
        failure="it is suspended" if machine.status == "SUSPENDED" else None,
        addresses=_addresses(project, machine),
        zone=machine.zone,
    )


def _addresses(project: str, machine: GceInstance) -> tuple[str, ...]:
    """Alias ranges are left out, since pods have those addresses. The project `org.com:p` has the domain p.org.com."""
    domain = f"c.{'.'.join(reversed(project.split(':')))}.internal"
    every = [f"{machine.name}.{machine.zone}.{domain}", f"{machine.name}.{domain}", machine.hostname]
    for interface in machine.network_interfaces:
        every += (interface.network_ip, interface.ipv6_address)
        for access in (*interface.access_configs, *interface.ipv6_access_configs):
            every += (access.nat_ip, access.external_ipv6)
    return tuple(dict.fromkeys(filter(None, every)))
