"""The `ec2` provider: finds, stops and destroys instances, in a group or not, and launches them from a template."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic

from muster.model.errors import ProviderError, StepFailedError, StepRefusedError
from muster.model.provider import GroupState, Instance, LaunchRequest, NodeGroup, PowerState
from muster.providers.ec2.account import AwsAccount, account_of
from muster.providers.ec2.auto_scaling_group import AsgNodeGroup, membership
from muster.providers.ec2.aws_responses import (
    GROUP_TAG,
    TOKEN_TAG,
    AsgInstance,
    AutoScalingGroup,
    Ec2Instance,
    member_of,
    power_of,
    template_version_of,
)
from muster.providers.ec2.settings import Ec2Settings, Ec2Template

# Both say that the client token has made its instance, which a listing may not show yet.
_LAUNCHED = ("IdempotentParameterMismatch", "IdempotentInstanceTerminated")
_SETTLE_SECONDS = 60


class Ec2Provider:
    """A provider ID is `aws:///ZONE/INSTANCE`."""

    def __init__(self, settings: Ec2Settings) -> None:
        self._region = settings.region
        self.id_prefix = f"aws:///{settings.region}"
        self._account = account_of(settings)
        # A zone is the region and a letter, or the region and a place, as in us-west-2-lax-1a.
        zone = rf"{re.escape(settings.region)}(?:[a-z]|-[a-z0-9-]+)"
        self._id = re.compile(rf"aws:///({zone})/(i-[0-9a-f]{{8}}(?:[0-9a-f]{{9}})?)")

    @property
    def scope(self) -> str:
        """The first use asks AWS for the account, and so may raise `ProviderError`."""
        return self._account.scope

    def node_group(self, name: str, template: Ec2Template, cluster: str) -> NodeGroup:
        if template.launch_template:
            source = template.launch_template
            return LaunchTemplateNodeGroup(self._account, name, cluster, source, template.version, template.subnets)
        return AsgNodeGroup(self._account, str(template.group))

    def owns(self, instance: str) -> bool:
        return bool(self._id.fullmatch(instance))

    def find(self, instance: str) -> Instance | None:
        instance_id, power, asg_instance = self._describe(instance)
        if power is None:
            return None
        if power.is_terminating_or_gone:
            return Instance(id=instance, power=power)
        protection = self._account.api_protection(instance_id)
        if not asg_instance:
            return Instance(id=instance, power=power, protection=protection)
        group = self._account.group(asg_instance.auto_scaling_group_name)
        protection = protection or self._group_protection(asg_instance, group)
        is_at_minimum = not protection and group.desired_capacity <= group.min_size
        if is_at_minimum:
            protection = f"the group {group.name} is at its minimum size of {group.min_size}"
        return Instance(
            id=instance,
            power=power,
            protection=protection,
            is_at_minimum=is_at_minimum,
            membership=membership(group, asg_instance),
        )

    def stop(self, instance: str) -> None:
        """A group's health check may then terminate it, and launch another in its place."""
        instance_id, power, _ = self._describe(instance)
        if power in (PowerState.STARTING, PowerState.RUNNING):
            self._account.client.write("ec2:StopInstances", InstanceIds=[instance_id])

    def destroy(self, instance: str) -> None:
        if not (found := self.find(instance)) or found.power.is_terminating_or_gone:
            return
        instance_id = instance.rpartition("/")[2]
        asked_at = self._account.asked_to_leave_at.get(instance_id)
        if asked_at is not None and monotonic() - asked_at < _SETTLE_SECONDS:
            raise StepRefusedError(f"The group was asked to terminate {instance}, and does not show that yet.")
        # A group overrides every kind of protection when it is asked to terminate an instance by name.
        if found.protection:
            raise StepFailedError(f"Will not destroy {instance}: {found.protection}.")
        if found.membership:
            self._leave_group(instance_id)
        else:
            self._account.client.write("ec2:TerminateInstances", InstanceIds=[instance_id])

    def _leave_group(self, instance_id: str) -> None:
        """The call has no client token, and a stale reading must not lead to a second decrement."""
        self._account.asked_to_leave_at[instance_id] = monotonic()
        try:
            self._account.client.write(
                "autoscaling:TerminateInstanceInAutoScalingGroup",
                InstanceId=instance_id,
                ShouldDecrementDesiredCapacity=True,
            )
        except (StepFailedError, StepRefusedError):
            del self._account.asked_to_leave_at[instance_id]
            raise

    def _describe(self, instance: str) -> tuple[str, PowerState | None, AsgInstance | None]:
        if not (match := self._id.fullmatch(instance)):
            raise ProviderError(f"{instance} is not an EC2 instance in {self._region}.")
        zone, instance_id = match.groups()
        machine = self._account.machine(instance_id)
        if machine and machine.placement.availability_zone != zone:
            raise ProviderError(f"{instance_id} is in {machine.placement.availability_zone}, and not in {zone}.")
        if machine and power_of(machine).is_terminating_or_gone:
            return instance_id, power_of(machine), None
        asg_instance = self._account.asg_instance(instance_id)
        if asg_instance and not machine:
            raise ProviderError(
                f"The group {asg_instance.auto_scaling_group_name} holds {instance_id}, which EC2 does not find."
            )
        # Taken for a lone instance, it would be terminated past its group's protection, and then replaced.
        if machine and not asg_instance and (group := machine.tag(GROUP_TAG)):
            raise ProviderError(f"{instance_id} has the tag of the group {group}, which does not list it just now.")
        return instance_id, power_of(machine, asg_instance) if machine else None, asg_instance

    def _group_protection(self, asg_instance: AsgInstance, group: AutoScalingGroup) -> str | None:
        name = group.name
        if asg_instance.is_out_of_service:
            return f"the group {name} holds it in the state {asg_instance.lifecycle_state}"
        if asg_instance.protected_from_scale_in:
            return f"it has scale-in protection in the group {name}"
        if not group.runs("Terminate"):
            return f"the group {name} has its Terminate process suspended"
        if group.warm_pool_configuration.instance_reuse_policy.reuse_on_scale_in:
            return f"the group {name} may return it to its warm pool instead"
        return self._account.obstacle(group)


@dataclass(frozen=True)
class LaunchTemplateNodeGroup:
    """A set whose machines muster launches itself."""

    account: AwsAccount
    name: str
    cluster: str
    template: str
    version: int | str | None
    subnets: tuple[str, ...]

    def group_state(self) -> GroupState:
        version = self.account.template_version(self.template, self.version)
        machines = self.account.tagged(self._tags)
        members = (member_of(machine, is_outdated=self._differs(machine, version)) for machine in machines)
        return GroupState(members=tuple(members))

    def launch(self, orders: Sequence[LaunchRequest], desired: int | None) -> None:
        made = {machine.tag(TOKEN_TAG) for machine in self.account.tagged(self._tags)}
        if missing := {request.token: request for request in orders if request.token not in made}:
            template_version = self.account.template_version(self.template, self.version)
            for request in missing.values():
                self._run(request, *template_version)

    def suspend(self, scaling_processes: Sequence[str], *, suspended: bool) -> None:
        """Without a group, nothing else adds or removes machines."""

    @property
    def _tags(self) -> dict[str, str]:
        return {"muster:cluster": self.cluster, "muster:set": self.name}

    def _differs(self, machine: Ec2Instance, template_version: tuple[str, str]) -> bool:
        """Tags that have not arrived yet prove nothing."""
        has_moved = bool(self.subnets) and machine.subnet_id not in (None, *self.subnets)
        return has_moved or template_version_of(machine) not in (None, template_version)

    def _run(self, request: LaunchRequest, template_id: str, version: str) -> None:
        tags = {**self._tags, TOKEN_TAG: request.token, "Name": request.name}
        self.account.client.write(
            "ec2:RunInstances",
            done=_LAUNCHED,
            ClientToken=_digest(self.cluster, self.name, request.token),
            LaunchTemplate={"LaunchTemplateId": template_id, "Version": version},
            MinCount=1,
            MaxCount=1,
            TagSpecifications=[
                {"ResourceType": "instance", "Tags": [{"Key": key, "Value": value} for key, value in tags.items()]}
            ],
            **({"SubnetId": subnet_for(request.token, self.subnets)} if self.subnets else {}),
        )


def subnet_for(token: str, subnets: Sequence[str]) -> str:
    """A client token holds within one zone only, so a retry must choose as the first try did, in any order."""
    return max(subnets, key=lambda subnet: _digest(token, subnet))


def _digest(*words: str) -> str:
    """64 ASCII characters, the most that a client token may have."""
    return hashlib.sha256(json.dumps(words).encode()).hexdigest()
