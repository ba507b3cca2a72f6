"""A set whose instances muster creates itself, from an instance template.

A launch can be repeated at any time, and must make one instance. No one feature of Compute Engine ensures that, so four
work together:

- The instance has its token as a label, so a listing shows the launch for as long as the instance exists.
- Its name and zone follow from the order, so a second insert clashes with the first even if the listing lags.
- The insert's request ID follows from the token. That covers a first insert which is still on its way.
- A request ID is soon forgotten, and a deleted instance is not listed. The insert's operation is kept for days, and is
  looked up by that ID, so a token does not bring back an instance that was destroyed.

An insert that failed made nothing, but its request ID would repeat the failure. The next try therefore has the next ID.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from uuid import UUID

from msgspec.structs import replace

from muster.model.errors import ProviderError, StepFailedError
from muster.model.provider import GroupMember, GroupState, LaunchRequest, PowerState
from muster.providers.gce.compute_client import RejectedError
from muster.providers.gce.region import Region
from muster.providers.gce.responses import TOKEN_LABEL, GceInstance, InstanceTemplate, Operation, member_of
from muster.providers.gce.settings import NAME, TEMPLATE_PATH

_TEMPLATE_LABEL = "muster-template"
_LABEL_VALUE = r"[-a-z0-9_]{1,63}"
_INSERT = "Instances.insert"


@dataclass(frozen=True)
class TemplateGroup:
    region: Region
    name: str
    cluster: str
    template: str
    zones: tuple[str, ...]

    def group_state(self) -> GroupState:
        template = self._template()
        return GroupState(members=tuple(self._member(machine, template) for machine in self._machines()))

    def launch(self, orders: Sequence[LaunchRequest], desired: int | None) -> None:
        """A lack of capacity shows only in an operation, so it follows them all, once all have begun."""
        made = {machine.labels.get(TOKEN_LABEL): machine for machine in self._machines()}
        template, begun = cache(self._template), []
        for order in {order.token: order for order in orders}.values():
            if not (machine := made.get(order.token)):
                try:
                    begun.append((order, self._insert(order, template())))
                except RejectedError as error:
                    self._raise_unless_made(order, error)
            # An instance is listed before its insert has ended, and disappears if that fails.
            elif machine.power is PowerState.STARTING and (earlier := self._attempt(order, machine.zone)[1]):
                begun.append((order, earlier))
        for order, operation in begun:
            try:
                self.region.client.follow(operation, to_the_end=True)
            except RejectedError as error:
                self._raise_unless_made(order, error)

    def suspend(self, scaling_processes: Sequence[str], *, suspended: bool) -> None:
        """Without a group, nothing else adds or removes machines."""

    @property
    def _labels(self) -> dict[str, str]:
        return {
            "muster-cluster": _fitted(self.cluster, _LABEL_VALUE),
            "muster-set": _fitted(self.name, _LABEL_VALUE),
        }

    def _machines(self) -> list[GceInstance]:
        condition = " ".join(f'(labels.{key} = "{value}")' for key, value in self._labels.items())
        # Machines stay in a zone that the set no longer names.
        found = self.region.machines((*self.region.zones, *self.zones), condition)
        return [machine for machine in found if self._labels.items() <= machine.labels.items()]

    def _member(self, machine: GceInstance, template: InstanceTemplate) -> GroupMember:
        """A template cannot be edited. One that is made again under its old name has a new ID."""
        is_outdated = machine.labels.get(_TEMPLATE_LABEL) != template.id or machine.zone not in self.zones
        member = member_of(self.region.project, machine)
        return replace(member, token=machine.labels.get(TOKEN_LABEL), is_outdated=is_outdated)

    def _template(self) -> InstanceTemplate:
        path = TEMPLATE_PATH.fullmatch(self.template)
        assert path
        request = {"project": path["project"] or self.region.project, "instance_template": path["name"]}
        if path["region"]:
            method = "RegionInstanceTemplates.get"
            return self.region.client.read(method, InstanceTemplate, region=path["region"], **request)
        return self.region.client.read("InstanceTemplates.get", InstanceTemplate, **request)

    def _attempt(self, order: LaunchRequest, zone: str) -> tuple[str, Operation | None]:
        """The first request ID that has not failed, and its operation if it has been sent."""
        attempts = count()
        while True:
            digest = _digest(self.cluster, self.name, order.token, str(next(attempts)))
            request_id = str(UUID(digest[:32], version=4))
            earlier = next(self.region.operations(zone, f'clientOperationId = "{request_id}"'), None)
            if not (earlier and earlier.has_failed):
                return request_id, earlier

    def _insert(self, order: LaunchRequest, template: InstanceTemplate) -> Operation:
        zone = zone_for(order.token, self.zones)
        request_id, earlier = self._attempt(order, zone)
        if earlier:
            return earlier
        labels = {**template.properties.labels, **self._labels, TOKEN_LABEL: order.token, _TEMPLATE_LABEL: template.id}
        return self.region.client.begin(
            _INSERT,
            zone=zone,
            request_id=request_id,
            source_instance_template=template.self_link,
            instance_resource={"name": _fitted(order.name, NAME), "labels": labels},
        )

    def _raise_unless_made(self, order: LaunchRequest, error: RejectedError) -> None:
        if not error.is_name_taken:
            raise self.region.client.write_error(_INSERT, error) from None
        zone, name = zone_for(order.token, self.zones), _fitted(order.name, NAME)
        if not (machine := self.region.machine(zone, name)):
            raise ProviderError(f"Cannot create {name}, and cannot find it either: {error}") from None
        if not {**self._labels, TOKEN_LABEL: order.token}.items() <= machine.labels.items():
            raise StepFailedError(f"Cannot create {name}: another instance in {zone} has that name.") from None


def zone_for(token: str, zones: Sequence[str]) -> str:
    """A name is unique within one zone only, so a retry must choose as the first try did, in any order."""
    return max(zones, key=lambda zone: _digest(token, zone))


def _fitted(text: str, syntax: str) -> str:
    """A text that breaks the syntax ends in its own digest, so that `Web` and `web` stay apart."""
    if re.fullmatch(syntax, text):
        return text
    readable = re.sub(r"[^a-z0-9]+", "-", text.lower()).lstrip("-0123456789")[:46].rstrip("-")
    return f"{readable or 'x'}-{_digest(text)[:16]}"


def _digest(*words: str) -> str:
    return hashlib.sha256(json.dumps(words).encode()).hexdigest()
