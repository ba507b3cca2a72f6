"""The `gce` provider: finds, stops and destroys instances, in a managed group or not.

A provider ID holds an instance's name, and names are used again: a group repairs an instance by deleting it and
creating another of the same name. So "not found" means gone only if no group holds the name and no insert explains it.
And a write is refused if the name has passed to another instance since `find` last showed it, because the operation
decided on that one. Where the API allows it, the write names the instance by its number, which is never used again.
"""

import re
from dataclasses import dataclass

from muster.model.errors import ProviderError, StepFailedError, StepRefusedError
from muster.model.provider import Instance, NodeGroup, PowerState
from muster.providers.gce.managed_group import ManagedGroup, PlaceInGroup, place_in_group
from muster.providers.gce.region import Region
from muster.providers.gce.responses import GceInstance, disks_lost_with, power_of
from muster.providers.gce.settings import NAME, ZONE_SUFFIX, GceSettings, GceTemplate
from muster.providers.gce.template_group import TemplateGroup


@dataclass(frozen=True)
class _Reading:
    instance: Instance
    machine: GceInstance | None
    place: PlaceInGroup | None


class GceProvider:
    """A provider ID is `gce://PROJECT/ZONE/NAME`."""

    def __init__(self, settings: GceSettings) -> None:
        self.scope = f"gce://{settings.project}/{settings.region}"
        self.id_prefix = f"{self.scope}-"
        self._region = Region(settings)
        self._id = re.compile(rf"{re.escape(self.id_prefix)}{ZONE_SUFFIX}/{NAME}")
        self._shown: dict[str, str] = {}

    def node_group(self, name: str, template: GceTemplate, cluster: str) -> NodeGroup:
        if template.instance_template:
            return TemplateGroup(self._region, name, cluster, template.instance_template, template.zones)
        return ManagedGroup(self._region, str(template.group), template.zone)

    def owns(self, instance: str) -> bool:
        return bool(self._id.fullmatch(instance))

    def find(self, instance: str) -> Instance | None:
        if not (reading := self._read(instance)):
            self._shown.pop(instance, None)
            return None
        self._shown[instance] = reading.machine.id if reading.machine else ""
        return reading.instance

    def stop(self, instance: str) -> None:
        """A group that repairs its instances then starts this one again, or recreates it."""
        reading = self._read_to_write(instance)
        if not reading or reading.instance.power not in (PowerState.STARTING, PowerState.RUNNING):
            return
        if not (machine := reading.machine):
            raise StepRefusedError(f"{instance} cannot be stopped while it is being created.")
        has_local_ssd = any(disk.type == "SCRATCH" for disk in machine.disks)
        self._write("Instances.stop", machine, discard_local_ssd=False if has_local_ssd else None)

    def destroy(self, instance: str) -> None:
        reading = self._read_to_write(instance)
        if not reading or reading.instance.power is PowerState.TERMINATING:
            return
        if reading.instance.protection:
            raise StepFailedError(f"Will not destroy {instance}: {reading.instance.protection}.")
        if reading.place:
            self._leave_group(instance, reading.place)
        elif reading.machine:
            self._write("Instances.delete", reading.machine)
        else:
            raise ProviderError(f"Compute Engine does not find {instance} yet, which it has just been asked to create.")

    def _leave_group(self, instance: str, place: PlaceInGroup) -> None:
        if warnings := place.group.delete(place.managed):
            after = self._read(instance)
            if after and after.instance.power is not PowerState.TERMINATING:
                raise StepFailedError(f"The group {place.group.name} did not delete {instance}: {warnings}.")

    def _write(self, method: str, machine: GceInstance, **request: object) -> None:
        self._region.client.write(
            method, to_the_end=False, may_be_gone=True, zone=machine.zone, instance=machine.id, **request
        )

    def _read_to_write(self, instance: str) -> _Reading | None:
        reading = self._read(instance)
        if reading and reading.machine and self._shown.get(instance, reading.machine.id) != reading.machine.id:
            raise StepRefusedError(f"{instance} is a new instance of that name, made since it was last read.")
        return reading

    def _read(self, instance: str) -> _Reading | None:
        if not self.owns(instance):
            raise ProviderError(f"{instance} is not an instance in {self.scope}.")
        zone, name = instance.split("/")[-2:]
        machine = self._region.machine(zone, name)
        place = place_in_group(self._region, zone, name, machine)
        if not (machine or place or self._region.is_being_created(zone, name)):
            return None
        managed = place.managed if place else None
        protection = "it has deletion protection" if machine and machine.deletion_protection else None
        found = Instance(
            id=instance,
            power=power_of(machine, managed),
            protection=protection or (place.protection if place else None),
            membership=place.membership if place else None,
            disks=disks_lost_with(machine, managed) if machine else (),
        )
        return _Reading(found, machine, place)
