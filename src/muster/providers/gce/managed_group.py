"""A managed instance group, zonal or regional, and the set that it supplies."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from muster.model.errors import ProviderError, StepFailedError
from muster.model.provider import (
    REDISTRIBUTION,
    GroupMember,
    GroupMembership,
    GroupState,
    LaunchRequest,
    PowerState,
    ZoneSpread,
)
from muster.providers.gce.region import Region
from muster.providers.gce.responses import (
    Autoscaler,
    GceInstance,
    GroupManager,
    GroupManagerPage,
    ManagedInstance,
    ManagedInstancePage,
    last_part,
    member_of,
    power_of,
    provider_id,
)
from muster.providers.group_size import raised_size
from muster.text.wording import shell

# The journal keeps these names, and so knows which mode to go back to.
_AUTOSCALING = {"autoscaling": "ON", "scale-out autoscaling": "ONLY_SCALE_OUT"}
_MOST_WITHOUT_PAGES = 1000
_MOST_LISTINGS = 5
_CREATED_BY = re.compile(r"projects/[^/]+/(?:zones/(?P<zone>[^/]+)|regions/[^/]+)/instanceGroupManagers/(?P<name>.+)")


@dataclass(frozen=True)
class ManagedGroup:
    region: Region
    name: str
    zone: str | None
    """None for a regional group."""

    def group_state(self) -> GroupState:
        manager = self._manager()
        entries = [managed for managed in self._managed(manager) if managed.instance and not managed.is_out_of_service]
        listed = self.region.machines((managed.zone for managed in entries), f'name eq "{manager.name_prefix}.*"')
        machines = {(machine.zone, machine.name): machine for machine in listed}
        members = []
        for managed in entries:
            machine = machines.get((managed.zone, managed.name)) or self.region.machine(managed.zone, managed.name)
            members.append(replace(self._member(managed, machine), is_outdated=_is_outdated(manager, managed)))
        autoscaler = self._autoscaler(manager)
        mode = autoscaler.autoscaling_policy.mode if autoscaler else "OFF"
        processes = [process for process in _AUTOSCALING if _AUTOSCALING[process] == mode]
        return GroupState(
            members=tuple(members),
            desired=manager.target_size,
            obstacle=manager.obstacle,
            autoscaler=_autoscaling(autoscaler),
            scaling_processes=(*processes, *[REDISTRIBUTION] * manager.redistributes),
            zones=manager.zones,
        )

    def launch(self, orders: Sequence[LaunchRequest], desired: int | None) -> None:
        if not orders:
            return
        manager = self._manager()
        if (wanted := raised_size(self.name, "target size", manager.target_size, desired, len(orders))) is None:
            return
        if obstacle := manager.obstacle or _autoscaling(self._autoscaler(manager)):
            raise StepFailedError(f"Cannot add machines: {obstacle}.")
        self.region.client.write(self._method("InstanceGroupManagers.resize"), **self._address, size=wanted)

    def suspend(self, scaling_processes: Sequence[str], *, suspended: bool) -> None:
        """Redistribution cannot be off while the autoscaler is on, so the order matters."""
        modes = [mode for process, mode in _AUTOSCALING.items() if process in scaling_processes]
        if modes and suspended:
            self._change_autoscaler(modes[0], "OFF")
        try:
            if REDISTRIBUTION in scaling_processes:
                self._set_redistribution("NONE" if suspended else "PROACTIVE")
        finally:
            if modes and not suspended:
                self._change_autoscaler("OFF", modes[0])

    def delete(self, managed: ManagedInstance) -> str:
        """Also lowers the target size, but not for an instance that is going already. Returns what was skipped."""
        body = f"{'' if self.zone else 'region_'}instance_group_managers_delete_instances_request_resource"
        request: dict[str, Any] = {body: {"instances": [managed.instance], "skip_instances_on_validation_error": True}}
        return self.region.client.write(
            self._method("InstanceGroupManagers.delete_instances"), **self._address, **request
        )

    def place_of(self, manager: GroupManager, zone: str, name: str) -> "PlaceInGroup | None":
        entries = self._managed(manager)
        if not (own := next((managed for managed in entries if (managed.zone, managed.name) == (zone, name)), None)):
            return None
        counted = (managed.zone for managed in entries if not (managed.is_leaving or managed.is_out_of_service))
        spread = ZoneSpread.of(manager.zones, counted) if manager.redistributes else None
        words = ("gcloud", "compute", "instance-groups", "managed", "update", self.name, "--project")
        command = shell(
            *words, self.region.project, "--region", self.region.name, "--instance-redistribution-type", "none"
        )
        standby = f"the group {self.name} holds it in standby, or is abandoning it" if own.is_out_of_service else None
        membership = GroupMembership(f"{self.zone}/{self.name}" if self.zone else self.name, zone, spread, command)
        return PlaceInGroup(self, own, membership, standby or manager.obstacle)

    def find_manager(self) -> GroupManager | None:
        return self.region.client.find(self._method("InstanceGroupManagers.get"), GroupManager, **self._address)

    def _manager(self) -> GroupManager:
        if manager := self.find_manager():
            return manager
        place = self.zone or f"the region {self.region.name}. A zonal group needs its zone in muster.toml"
        raise ProviderError(f"{self.region.project} has no managed instance group {self.name} in {place}.")

    def _managed(self, manager: GroupManager) -> list[ManagedInstance]:
        entries = self._steady_listing()
        if manager.list_managed_instances_results != "PAGINATED" and len(entries) >= _MOST_WITHOUT_PAGES:
            raise ProviderError(
                f"The group {self.name} lists only {len(entries)} instances. "
                "Set its listManagedInstancesResults to PAGINATED."
            )
        return entries

    def _steady_listing(self) -> list[ManagedInstance]:
        """An instance that goes between two pages may make the second skip another, which would pass for no member."""
        method, before = self._method("InstanceGroupManagers.list_managed_instances"), None
        for _ in range(_MOST_LISTINGS):
            pages = list(self.region.client.pages(method, ManagedInstancePage, **self._address))
            entries = [managed for page in pages for managed in page.managed_instances]
            instances = [managed.instance for managed in entries]
            if len(pages) == 1 or instances == before:
                return entries
            before = instances
        raise ProviderError(f"The instances of the group {self.name} kept changing while they were listed.")

    def _member(self, managed: ManagedInstance, machine: GceInstance | None) -> GroupMember:
        power = power_of(machine, managed)
        if machine:
            member = replace(member_of(self.region.project, machine), power=power)
        else:
            instance = provider_id(self.region.project, managed.zone, managed.name)
            member = GroupMember(id=instance, name=managed.name, power=power, launched_at=None, zone=managed.zone)
        if power is PowerState.STARTING and not machine and (errors := managed.last_attempt.errors.errors):
            return replace(member, failure=f"its group cannot create it: {errors[0]}")
        return member

    def _autoscaler(self, manager: GroupManager) -> Autoscaler | None:
        if not (name := last_part(manager.status.autoscaler)):
            return None
        return self.region.client.read(self._method("Autoscalers.get"), Autoscaler, **self._place, autoscaler=name)

    def _change_autoscaler(self, old: str, new: str) -> None:
        """A mode that somebody has chosen meanwhile stays."""
        autoscaler = self._autoscaler(self._manager())
        if autoscaler and autoscaler.autoscaling_policy.mode == old:
            change = {"name": autoscaler.name, "autoscaling_policy": {"mode": new}}
            self.region.client.write(
                self._method("Autoscalers.patch"), **self._place, autoscaler=autoscaler.name, autoscaler_resource=change
            )

    def _set_redistribution(self, kind: str) -> None:
        if (manager := self._manager()).update_policy.instance_redistribution_type != kind:
            change = {"fingerprint": manager.fingerprint, "update_policy": {"instance_redistribution_type": kind}}
            method = self._method("InstanceGroupManagers.patch")
            self.region.client.write(method, **self._address, instance_group_manager_resource=change)

    def _method(self, zonal: str) -> str:
        return zonal if self.zone else f"Region{zonal}"

    @property
    def _place(self) -> dict[str, Any]:
        return {"zone": self.zone} if self.zone else {"region": self.region.name}

    @property
    def _address(self) -> dict[str, Any]:
        return {**self._place, "instance_group_manager": self.name}


@dataclass(frozen=True)
class PlaceInGroup:
    group: ManagedGroup
    managed: ManagedInstance
    membership: GroupMembership
    protection: str | None


def place_in_group(region: Region, zone: str, name: str, machine: GceInstance | None) -> PlaceInGroup | None:
    """A group holds an instance's name before it creates the instance, and while it recreates it."""
    candidates = _creator(region, machine) if machine else _possible_holders(region, zone, name)
    return next(filter(None, (group.place_of(manager, zone, name) for group, manager in candidates)), None)


def _creator(region: Region, machine: GceInstance) -> Iterator[tuple[ManagedGroup, GroupManager]]:
    if path := _CREATED_BY.fullmatch(machine.created_by):
        group = ManagedGroup(region, path["name"], path["zone"])
        if manager := group.find_manager():
            yield group, manager


def _possible_holders(region: Region, zone: str, name: str) -> Iterator[tuple[ManagedGroup, GroupManager]]:
    """An instance can have a name of somebody's choosing only with a configuration of its own, which is stateful."""
    zonal = region.client.pages("InstanceGroupManagers.list", GroupManagerPage, zone=zone)
    regional = region.client.pages("RegionInstanceGroupManagers.list", GroupManagerPage, region=region.name)
    for place, pages in ((zone, zonal), (None, regional)):
        for manager in (manager for page in pages for manager in page.items):
            if name.startswith(manager.name_prefix) or manager.status.stateful.has_stateful_config:
                yield ManagedGroup(region, manager.name, place), manager


def _autoscaling(autoscaler: Autoscaler | None) -> str | None:
    if not autoscaler or (policy := autoscaler.autoscaling_policy).mode == "OFF":
        return None
    bounds = f"from {policy.min_num_replicas} to {policy.max_num_replicas}"
    return f"the autoscaler {autoscaler.name} sets its size, {bounds}"


def _is_outdated(manager: GroupManager, managed: ManagedInstance) -> bool:
    """In a canary update the group has two versions, and both are current."""
    current = [version.instance_template for version in manager.versions] or [manager.instance_template]
    own = managed.version.instance_template
    return bool(own) and _path(own) not in map(_path, current)


def _path(url: str) -> str:
    return url.rpartition("projects/")[2]
