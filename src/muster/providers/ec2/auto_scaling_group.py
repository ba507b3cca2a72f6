"""A set that is an existing Auto Scaling group."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from muster.model.errors import ProviderError, StepFailedError
from muster.model.provider import (
    AZ_REBALANCE,
    GroupMember,
    GroupMembership,
    GroupState,
    LaunchRequest,
    PowerState,
    ZoneSpread,
)
from muster.providers.ec2.account import AwsAccount
from muster.providers.ec2.aws_responses import (
    GROUP_TAG,
    AsgInstance,
    AutoScalingGroup,
    Ec2Instance,
    member_of,
    power_of,
    provider_id,
    template_version_of,
)
from muster.providers.group_size import raised_size
from muster.text.wording import shell

_SCALING_PROCESSES = (AZ_REBALANCE, "AlarmNotification", "ScheduledActions")
_AUTOSCALER_TAGS = "k8s.io/cluster-autoscaler/"


@dataclass(frozen=True)
class AsgNodeGroup:
    account: AwsAccount
    name: str

    def group_state(self) -> GroupState:
        group = self.account.group(self.name)
        machines = {tagged.instance_id: tagged for tagged in self.account.tagged({GROUP_TAG: self.name})}
        versions = self._template_versions(group)
        members = []
        for asg_instance in group.instances:
            machine = machines.pop(asg_instance.instance_id, None)
            if not asg_instance.is_out_of_service:
                machine = machine or self.account.machine(asg_instance.instance_id)
                is_outdated = _is_outdated(group, versions, asg_instance, machine)
                members.append(replace(_member(group, asg_instance, machine), is_outdated=is_outdated))
        is_short = sum(not member.power.is_terminating_or_gone for member in members) < group.desired_capacity
        members += (_by_id(machine) for machine in machines.values() if power_of(machine).is_terminating_or_gone)
        return GroupState(
            members=tuple(members),
            desired=group.desired_capacity,
            least=group.min_size,
            most=group.max_size,
            obstacle=self._obstacle(group) or (self.account.launch_failure(group) if is_short else None),
            scaling_processes=tuple(filter(group.runs, _SCALING_PROCESSES)),
            autoscaler=_autoscaler(group),
            zones=group.availability_zones,
        )

    def launch(self, orders: Sequence[LaunchRequest], desired: int | None) -> None:
        if not orders:
            return
        group = self.account.group(self.name)
        if (wanted := raised_size(self.name, "desired capacity", group.desired_capacity, desired, len(orders))) is None:
            return
        if wanted > group.max_size:
            raise StepFailedError(
                f"Cannot grow the group {self.name} to {wanted}: its maximum is {group.max_size}. Raise the maximum."
            )
        if obstacle := self._obstacle(group):
            raise StepFailedError(f"Cannot add machines: {obstacle}.")
        self.account.client.write(
            "autoscaling:SetDesiredCapacity", AutoScalingGroupName=self.name, DesiredCapacity=wanted
        )

    def suspend(self, scaling_processes: Sequence[str], *, suspended: bool) -> None:
        # To AWS, an empty list means every process.
        if scaling_processes:
            action = "autoscaling:SuspendProcesses" if suspended else "autoscaling:ResumeProcesses"
            self.account.client.write(action, AutoScalingGroupName=self.name, ScalingProcesses=list(scaling_processes))

    def _obstacle(self, group: AutoScalingGroup) -> str | None:
        if not group.runs("Launch"):
            return f"the group {self.name} has its Launch process suspended"
        return self.account.obstacle(group)

    def _template_versions(self, group: AutoScalingGroup) -> set[tuple[str, str]]:
        mixed = group.mixed_instances_policy.launch_template
        overriding = (override.launch_template_specification for override in mixed.overrides)
        choices = filter(None, {group.launch_template, mixed.launch_template_specification, *overriding})
        return {
            self.account.template_version(choice.launch_template_id or choice.launch_template_name, choice.version)
            for choice in choices
        }


def membership(group: AutoScalingGroup, asg_instance: AsgInstance) -> GroupMembership:
    counted = (
        other.availability_zone for other in group.instances if not (other.is_out_of_service or other.is_leaving)
    )
    rebalances = group.runs(AZ_REBALANCE) and len(group.availability_zones) > 1
    spread = ZoneSpread.of(group.availability_zones, counted) if rebalances else None
    command = ("aws", "autoscaling", "suspend-processes", "--auto-scaling-group-name", group.name)
    stop_rebalancing = shell(*command, "--scaling-processes", AZ_REBALANCE)
    return GroupMembership(group.name, asg_instance.availability_zone, spread, stop_rebalancing)


def _autoscaler(group: AutoScalingGroup) -> str | None:
    """It discovers groups by the keys of tags, whatever their values, and cannot move one whose bounds are equal."""
    keys = sorted(tag.key for tag in group.tags if tag.key.startswith(_AUTOSCALER_TAGS))
    if not keys or group.min_size == group.max_size:
        return None
    return f"the cluster autoscaler sets its size, from {group.min_size} to {group.max_size} (the tag {keys[0]})"


def _is_outdated(
    group: AutoScalingGroup, versions: set[tuple[str, str]], asg_instance: AsgInstance, machine: Ec2Instance | None
) -> bool:
    if not versions:
        return asg_instance.launch_configuration_name != group.launch_configuration_name
    # An override without a type chooses by attributes, and any type may fit those.
    types = {override.instance_type for override in group.mixed_instances_policy.launch_template.overrides}
    if types and None not in types and asg_instance.instance_type not in (None, *types):
        return True
    if template_version := machine and template_version_of(machine):
        return template_version not in versions
    template, version = asg_instance.launch_template.launch_template_id, asg_instance.launch_template.version or ""
    return not any(template == known and (version == number or not version.isdecimal()) for known, number in versions)


def _by_id(machine: Ec2Instance) -> GroupMember:
    """All of a group's instances share one Name tag, so each goes by its ID."""
    return replace(member_of(machine), name=machine.instance_id, token=None)


def _member(group: AutoScalingGroup, asg_instance: AsgInstance, machine: Ec2Instance | None) -> GroupMember:
    name = asg_instance.instance_id
    if machine is None:
        if not (asg_instance.is_arriving or asg_instance.is_leaving):
            raise ProviderError(f"The group {group.name} holds {name}, which EC2 does not find.")
        power = PowerState.STARTING if asg_instance.is_arriving else PowerState.TERMINATING
        zone = asg_instance.availability_zone
        return GroupMember(id=provider_id(zone, name), name=name, power=power, launched_at=None, zone=zone)
    member = replace(_by_id(machine), power=power_of(machine, asg_instance))
    if asg_instance.is_arriving:
        # One that comes from a warm pool is stopped at first.
        return member if member.power.is_terminating_or_gone else replace(member, power=PowerState.STARTING)
    if member.power in (PowerState.STOPPING, PowerState.STOPPED) and group.replaces_stopped:
        return replace(member, failure="it is stopped, so its group's health check will replace it")
    return member
