"""Everything outside that an operation reads and writes: a cluster, providers, and the operator's command."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from muster.model.control import Control
from muster.model.errors import ProviderError, StepFailedError
from muster.model.journal import Journal
from muster.model.provider import NodeGroup, Provider
from muster.model.sets import SetPolicy
from muster.model.step import (
    DestroyInstance,
    LaunchInstances,
    Step,
    StopInstance,
    SuspendProcesses,
    UserCommand,
)
from muster.operations.observed_state import InstanceLookup
from muster.operations.sets.set_reading import SetHistory, SetReading


@dataclass(frozen=True)
class Environment:
    control: Control
    providers: Sequence[Provider]
    run_command: Callable[[UserCommand, timedelta | None], None]
    is_rehearsal: bool = False
    node_groups: Mapping[str, NodeGroup] = field(default_factory=dict)
    policies: Mapping[str, SetPolicy] = field(default_factory=dict)
    """Both by the name of the set. A MachineSet has no node group, and may have no policy."""
    stops_if_forbidden: bool = True
    """If not, a step that the credentials forbid raises, and leaves the operation as a kill would."""
    skips_conditions: bool = False
    """Whether `maintain` goes on without waiting for its windows or running its gates."""

    def ask(self, instance: str, journal: Journal) -> InstanceLookup | None:
        if not (provider := self._provider_of(instance)):
            return None
        was_seen = journal.has_seen_instance(instance, provider.scope)
        try:
            return InstanceLookup(provider.scope, provider.find(instance), was_seen)
        except ProviderError as error:
            return InstanceLookup(provider.scope, None, was_seen, str(error))

    def read_set(self, name: str, past: SetHistory) -> SetReading:
        """A set without a node group is a MachineSet, whose state is in the cluster."""
        policy = self.policies.get(name) or SetPolicy(name=name)
        if name not in self.node_groups:
            return SetReading(policy=policy, is_machine_set=True, past=past)
        try:
            group_state = self.node_groups[name].group_state()
            ids = (member.id for member in group_state.members)
            scopes = {instance: provider.scope for instance in ids if (provider := self._provider_of(instance))}
        except ProviderError as error:
            return SetReading(policy=policy, failure=str(error), past=past)
        return SetReading(policy=policy, group_state=group_state, scopes=scopes, past=past)

    def policies_by_member(self, matters: Callable[[SetPolicy], object]) -> dict[str, SetPolicy]:
        """As `ObservedState.policies`. A set whose policy does not matter is not read, so it can block nothing."""
        policies = {name: policy for name, policy in self.policies.items() if matters(policy)}
        return policies_by_member(policies, self.node_groups)

    def apply(self, step: Step, operation: str, time_left: timedelta | None) -> None:
        if isinstance(step, UserCommand):
            self.run_command(step, time_left)
        elif isinstance(step, LaunchInstances):
            self.control.persist_identity()
            self._group(step.set).launch(step.orders, step.desired)
        elif isinstance(step, SuspendProcesses):
            self._group(step.set).suspend(step.scaling_processes, suspended=step.suspended)
        elif not isinstance(step, StopInstance | DestroyInstance):
            self.control.apply(step, operation)
        elif not (provider := self._provider_of(step.instance)):
            raise StepFailedError(f"No provider owns {step.instance}.")
        elif isinstance(step, StopInstance):
            provider.stop(step.instance)
        else:
            provider.destroy(step.instance)

    def _group(self, name: str) -> NodeGroup:
        if name not in self.node_groups:
            raise StepFailedError(f"muster.toml no longer gives the set {name} a provider.")
        return self.node_groups[name]

    def _provider_of(self, instance: str) -> Provider | None:
        return next((provider for provider in self.providers if provider.owns(instance)), None)


def policies_by_member(policies: Mapping[str, SetPolicy], node_groups: Mapping[str, NodeGroup]) -> dict[str, SetPolicy]:
    """By the name of each set, and by the instance of each of its members."""
    with_group = (name for name in policies if name in node_groups)
    members = {member.id: policies[name] for name in with_group for member in node_groups[name].group_state().members}
    return {**policies, **members}
