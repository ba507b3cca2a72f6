"""What the cluster, the providers and the journal together say of sets, and the intents that follow from it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256

from msgspec.structs import replace

from muster.model.control import Observation
from muster.model.errors import InputError, ProviderError
from muster.model.intent import ReapIntent, RollIntent, ScaleIntent, SetIntent
from muster.model.journal import Journal, OperationRecord, OperationStatus
from muster.model.provider import GroupMember, GroupState, PowerState
from muster.model.sets import MachinePhase, SetMachine, SetPolicy, SetState
from muster.model.thresholds import Thresholds
from muster.operations.environment import Environment
from muster.operations.history import History
from muster.operations.observed_state import ObservedState
from muster.operations.sets.remove_machines import LEAK_GRACE, leaked_machines
from muster.operations.sets.set_reading import (
    SetReading,
    operations_on_set,
    read_set_history,
    scales_and_rolls,
    suspended_processes,
    with_machine_set,
)
from muster.operations.sets.set_view import SetView
from muster.text.wording import closest_spelling, listed, shell

_SIGHTING_TTL = 6 * LEAK_GRACE
"""An older one may be of a leak that ended and came back."""


@dataclass(frozen=True)
class SetManager:
    environment: Environment
    journal: Journal
    thresholds: Thresholds

    def names(self) -> list[str]:
        environment = self.environment
        return sorted({*environment.node_groups, *environment.policies, *environment.control.observe().machine_sets()})

    def states(self) -> list[SetState]:
        return list(map(self.state, self.names()))

    def state(self, name: str) -> SetState:
        view = self._view(name)
        other = next((record.id for record in self._records(name) if record.status.is_under_way), None)
        if view.unreadable_reason:
            return SetState(policy=view.policy, unreadable=view.unreadable_reason, operation=other)
        machines, wanted = _machines(view), self._wanted(view)
        return SetState(
            policy=view.policy, wanted=wanted, group_state=view.group_state, machines=machines, operation=other
        )

    def with_left_behind(self) -> list[SetState]:
        """The `states`, and then the machines of sets that are gone, which are only for showing.

        A provider's are known only from the journal: those that an operation saw in the set, and whose node is alive.
        """
        states, cluster = self.states(), self.environment.control.observe()
        found = [
            (name, members, True, "these machines have outlived their set, or were taken out of it")
            for name, members in sorted(cluster.left_behind().items())
        ]
        intents = (record.intent for record in self.journal.records())
        names = {intent.set for intent in intents if isinstance(intent, SetIntent)}
        listed_now = {machine.id for state in states for machine in state.machines}
        for name in sorted(names - {state.policy.name for state in states if not state.unreadable}):
            ids = read_set_history(self.journal, self._records(name)).members - listed_now
            if alive := list(_members_with_nodes(cluster, ids)):
                found.append((name, alive, False, "no provider lists these machines, which the journal saw in it"))
        for name, members, is_machine_set, obstacle in found:
            group = GroupState(members=tuple(members), obstacle=f"{obstacle}.")
            reading = SetReading(policy=SetPolicy(name=name), group_state=group, is_machine_set=is_machine_set)
            machines = _machines(self._view_of(reading, cluster))
            states.append(SetState(policy=reading.policy, group_state=group, machines=machines))
        return states

    def scale_intent(self, name: str, size: int) -> ScaleIntent:
        if size < 0:
            raise InputError("The size of a set cannot be negative.")
        return ScaleIntent(name, size, self._readable_view(name).policy.size)

    def roll_intent(self, name: str, everything: bool = False) -> RollIntent:
        """Of the machines that differ from the template, or of all."""
        view = self._readable_view(name)
        return self._roll(view, [member for member in view.members if everything or member.member.is_outdated])

    def repair_intent(self, name: str, members: Sequence[str]) -> RollIntent:
        view = self._readable_view(name)
        by_id = {machine.id: machine for machine in view.machines}
        if unknown := [member for member in members if member not in by_id]:
            raise InputError(f"{name} has no machine {listed(unknown)}. `muster sets` lists its machines.")
        return self._roll(view, [by_id[member] for member in dict.fromkeys(members)])

    def reap_intent(self, name: str) -> ReapIntent | None:
        """None while no leak is new, and none has outlasted its grace period."""
        view, records = self._readable_view(name), self._records(name)
        now, operations = view.seen.cluster.now, {record.id for record in records}
        known = [
            machine.id
            for machine in leaked_machines(view)
            if (machine.member.token or "").rpartition("-")[0] in operations
            or self.journal.has_seen_instance(machine.id, view.reading.scopes.get(machine.id, ""))
        ]
        recent = (record for record in reversed(records) if now < record.asked_at + _SIGHTING_TTL)
        sightings = {instance: record.asked_at for record in recent for instance in _leaked_in(record)}
        past_grace = tuple(
            instance for instance in known if instance in sightings and now >= sightings[instance] + LEAK_GRACE
        )
        return ReapIntent(name, tuple(known), past_grace) if past_grace or not sightings.keys() >= set(known) else None

    def conflict(self, record: OperationRecord) -> str | None:
        """Why the operation may not work on its set now."""
        if not isinstance(intent := record.intent, SetIntent):
            return None
        for other in self._records(intent.set):
            if other.status is OperationStatus.RUNNING:
                return f"Operation {other.id} of {other.asked_by} is working on {intent.set}."
            if other.id != record.id and other.status is OperationStatus.INTERRUPTED:
                command = shell("muster", "resume", other.id)
                return f"An operation on {intent.set} was interrupted. Cancel it, or finish it: {command}"
        for last in scales_and_rolls(self._records(intent.set))[-1:]:
            is_stopped = last.id != record.id and last.status is OperationStatus.STOPPED
            if is_stopped and (held := suspended_processes(History(self.journal.entries(last.id)))):
                command = shell("muster", "cancel", last.id)
                return f"An operation left {listed(held)} suspended in {intent.set}. Resume it, or cancel it: {command}"
        return None

    def check_latest(self, record: OperationRecord) -> None:
        if not isinstance(record.intent, ScaleIntent | RollIntent):
            return
        ids = [other.id for other in scales_and_rolls(self._records(record.intent.set))]
        if record.id in ids[:-1]:
            command = shell("muster", "cancel", record.id)
            raise InputError(f"Operation {ids[-1]} has taken the set over. To end this one: {command}")

    @contextmanager
    def hold(self, record: OperationRecord) -> Iterator[None]:
        """Keeps every other operation in this journal off the set, if there is one."""
        if not isinstance(record.intent, SetIntent):
            yield
            return
        self._check_alone(record)
        with self.journal.hold("set-" + sha256(f"{record.cluster}/{record.intent.set}".encode()).hexdigest()[:12]):
            self._check_alone(record)
            yield

    def _check_alone(self, record: OperationRecord) -> None:
        if conflict := self.conflict(record):
            raise InputError(conflict)

    def _roll(self, view: SetView, machines: Sequence[SetMachine]) -> RollIntent:
        """A roll keeps the size. The surge of one that did not finish is no part of that."""
        size = len(view.members) if view.group_state.desired is None else view.group_state.desired
        last = next(iter(scales_and_rolls(self._records(view.name))[-1:]), None)
        if last and isinstance(last.intent, RollIntent) and last.status is OperationStatus.STOPPED:
            if abs(size - last.intent.size) <= len(last.intent.members):
                size = last.intent.size
        elif view.group_state.desired is None:
            size = max(size, min(size + sum(not machine.counts for machine in machines), self._wanted(view) or 0))
        return RollIntent(view.name, tuple(machine.id for machine in machines), size)

    def _wanted(self, view: SetView) -> int | None:
        declared = view.policy.size
        if (declared is None or view.group_state.autoscaler) and view.group_state.desired is not None:
            return view.group_state.desired
        records = reversed(scales_and_rolls(self._records(view.name)))
        scales = (record.intent for record in records if record.status is not OperationStatus.CANCELLED)
        latest = next((scale for scale in scales if isinstance(scale, ScaleIntent)), None)
        return latest.size if latest and latest.declared == declared else declared

    def _readable_view(self, name: str) -> SetView:
        if name not in (names := self.names()):
            for unread in self.environment.control.observe().unread_sets()[:1]:
                raise InputError(
                    f"Cannot find the set {name}, since {unread.needs} were not read. Run: {unread.command}"
                )
            meant = closest_spelling(name, names)
            hint = f"Did you mean {meant}?" if meant else f"The cluster has {listed(names, 8)}." if names else ""
            raise InputError(f"There is no set {name}. {hint or 'Declare it in muster.toml, and ask a live cluster.'}")
        view = self._view(name)
        if view.reading.failure:
            raise ProviderError(view.reading.failure)
        return view

    def _view(self, name: str) -> SetView:
        reading = self.environment.read_set(name, read_set_history(self.journal, self._records(name)))
        cluster = self.environment.control.observe()
        return self._view_of(with_machine_set(reading, cluster), cluster)

    def _view_of(self, reading: SetReading, cluster: Observation) -> SetView:
        return SetView(ObservedState(cluster=cluster, thresholds=self.thresholds, started=cluster.now, reading=reading))

    def _records(self, name: str) -> list[OperationRecord]:
        return operations_on_set(self.journal, self.environment.control.identity, name)


def _machines(view: SetView) -> tuple[SetMachine, ...]:
    counted = (replace(machine, replicas=view.replica_count(machine)) for machine in view.machines)
    if any(unknown.needs == "nodes" for unknown in view.seen.cluster.unknowns):
        counted = (_with_unread_node(machine) for machine in counted)
    return tuple(sorted(counted, key=lambda machine: machine.member.name))


def _members_with_nodes(cluster: Observation, instances: frozenset[str]) -> Iterator[GroupMember]:
    """Only an agent that answers shows that its machine still exists."""
    for instance in sorted(instances):
        if node := next((node for node in cluster.nodes_on(instance) if not node.agent.is_unresponsive), None):
            yield GroupMember(id=instance, name=node.ref.name, power=PowerState.RUNNING, launched_at=None)


def _with_unread_node(machine: SetMachine) -> SetMachine:
    """A node that was not read is not missing."""
    if machine.node or machine.phase is not MachinePhase.PROVISIONED:
        return machine
    return replace(machine, lasted=None, is_overdue=False, trouble="its node was not read")


def _leaked_in(record: OperationRecord) -> Sequence[str]:
    return record.intent.leaked if isinstance(record.intent, ReapIntent) else ()
