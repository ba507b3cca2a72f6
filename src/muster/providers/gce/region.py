"""Reads the instances of one region of one project, and the operations on them."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from time import monotonic

from muster.model.errors import ProviderError
from muster.providers.gce.compute_client import ComputeClient
from muster.providers.gce.responses import GceInstance, GceRegion, InstancePage, Operation, OperationPage, last_part
from muster.providers.gce.settings import GceSettings

_LAG_SECONDS = 300


class Region:
    def __init__(self, settings: GceSettings) -> None:
        self.client = ComputeClient(settings)
        self.project, self.name = settings.project, settings.region
        self._missed_since: dict[str, float] = {}

    def machine(self, zone: str, name: str) -> GceInstance | None:
        return self.client.find("Instances.get", GceInstance, zone=zone, instance=name)

    @cached_property
    def zones(self) -> tuple[str, ...]:
        return tuple(map(last_part, self.client.read("Regions.get", GceRegion, region=self.name).zones))

    def machines(self, zones: Iterable[str], condition: str) -> list[GceInstance]:
        """Zone by zone: an aggregated list either fails with any zone in the world, or leaves that zone out."""
        found: list[GceInstance] = []
        for zone in sorted(set(zones)):
            for page in self.client.pages("Instances.list", InstancePage, zone=zone, filter=condition):
                if page.warning.code in ("UNREACHABLE", "PARTIAL_SUCCESS"):
                    raise ProviderError(f"Compute Engine cannot list all of the instances in {zone} just now.")
                found += page.items
        return found

    def operations(self, zone: str, condition: str) -> Iterator[Operation]:
        """Compute Engine keeps them for days, which is longer than it honours their request IDs."""
        for page in self.client.pages("ZoneOperations.list", OperationPage, zone=zone, filter=condition):
            yield from page.items

    def is_being_created(self, zone: str, name: str) -> bool:
        """For an instance that is not found. Whatever ends an instance leaves an operation after its insert.

        This also fails in a project that does not exist, where every instance is not found.
        """
        operations = self.operations(zone, f'targetLink eq ".*/instances/{name}"')
        effective = (operation for operation in operations if not operation.has_failed)
        last = max(effective, key=lambda operation: operation.insert_time, default=None)
        if not last or last.operation_type != "insert":
            return False
        return not last.is_done or monotonic() - self._missed_since.setdefault(last.name, monotonic()) < _LAG_SECONDS
