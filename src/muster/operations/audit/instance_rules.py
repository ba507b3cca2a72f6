"""Rules that compare nodes with the providers' instances: nodes without machines, and machines without nodes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from functools import cached_property

from msgspec import Struct

from muster.model.finding import Certainty, Remedy, Severity, Unknown
from muster.model.provider import GroupMember, PowerState
from muster.model.rule import Fault, rule
from muster.model.snapshot import NodeRecord, NodeRecords
from muster.operations.observed_state import InstanceLookup
from muster.text.wording import counted, format_duration, listed, shell

LIST_SETS_COMMAND = "muster sets"


class ListedInstance(Struct, frozen=True):
    """A machine that a set's provider lists."""

    set: str
    member: GroupMember
    join_timeout: timedelta
    """From its launch until it must have joined."""

    @property
    def subject(self) -> str:
        """A group's machines may share a name, so the subject uses the end of its provider ID."""
        return f"instance/{self.set}/{self.member.id.rstrip('/').rpartition('/')[2]}"


class AuditContext(Struct, frozen=True, kw_only=True, dict=True):
    now: datetime | None
    records: NodeRecords
    listed: tuple[ListedInstance, ...] = ()
    """Without those that are terminating or gone."""
    answers: Mapping[str, InstanceLookup] = {}
    """For the instances that nodes claim, where a provider owns them and answered."""
    abandoned: Mapping[str, str] = {}
    """The instances that an operation has known with a node or has given up on, each with what the journal says."""

    @cached_property
    def claimed(self) -> frozenset[str]:
        return frozenset(node.instance for node in self.records.nodes if node.instance)

    @property
    def unclaimed(self) -> list[ListedInstance]:
        return [machine for machine in self.listed if machine.member.id not in self.claimed]

    def answered(self) -> Iterator[tuple[NodeRecord, InstanceLookup]]:
        nodes = (node for node in self.records.nodes if not node.is_remediated)
        return ((node, answer) for node in nodes if (answer := self.answers.get(node.instance or "")))


@rule("instance-gone", Severity.WARNING, about=["instance", "node"])
def node_without_instance(context: AuditContext) -> Iterator[Fault | Unknown]:
    """A node is still registered, but its machine no longer exists."""
    not_found: defaultdict[str, list[str]] = defaultdict(list)
    for node, answer in context.answered():
        if answer.is_destroyed:
            yield _maybe_cloned(node, answer) if node.is_heard else _gone(node, answer)
        elif answer.instance is None and node.is_heard:
            not_found[answer.scope].append(node.subject)
        elif answer.instance is None:
            yield _never_seen(node, answer)
    for scope, nodes in not_found.items():
        reason = f"the provider finds none in {scope}, and may be looking in the wrong place"
        yield Unknown("cluster", f"the machines of {listed(nodes)}", LIST_SETS_COMMAND, reason)


def _gone(node: NodeRecord, answer: InstanceLookup) -> Fault:
    remedy = Remedy("Remove its record.", shell("muster", "fix", node.subject))
    return Fault(
        node.subject, "Its machine is gone, but its record remains.", (_provider_evidence(node, answer),), remedy
    )


def _maybe_cloned(node: NodeRecord, answer: InstanceLookup) -> Fault:
    advice = "Check again in a minute. If heartbeats continue, find the clone that has its identity."
    return Fault(
        node.subject,
        f"Its machine is {'stopped' if _is_stopped(answer) else 'gone'}, but it still sends heartbeats. "
        "The machine has only just gone down, or a clone answers for it.",
        (_provider_evidence(node, answer),),
        Remedy(advice),
        Certainty.SUSPECTED,
    )


def _never_seen(node: NodeRecord, answer: InstanceLookup) -> Fault:
    command = shell("muster", "fix", node.subject, "--machine-is-off", node.subject.removeprefix("node/"))
    return Fault(
        node.subject,
        "It is silent, and its machine seems to be gone.",
        (f"The provider does not find {node.instance} in {answer.scope}, and no operation has seen it there.",),
        Remedy("Make sure that the machine is not somewhere else. Then remove the record.", command),
        Certainty.SUSPECTED,
    )


@rule("instance-stopped", Severity.WARNING, about=["instance", "node"])
def node_on_stopped_instance(context: AuditContext) -> Iterator[Fault]:
    """A node's machine exists, but is stopped."""
    for node, answer in context.answered():
        if _is_stopped(answer) and node.is_heard:
            yield _maybe_cloned(node, answer)
        elif _is_stopped(answer):
            remedy = Remedy("Start the machine, or retire it.", shell("muster", "retire", node.subject))
            yield Fault(node.subject, "Its machine is stopped.", (_provider_evidence(node, answer),), remedy)


def _is_stopped(answer: InstanceLookup) -> bool:
    return answer.instance is not None and answer.instance.power is PowerState.STOPPED


def _provider_evidence(node: NodeRecord, answer: InstanceLookup) -> str:
    if answer.instance:
        return f"The provider says that {node.instance} is {answer.instance.power}."
    return f"The provider no longer finds {node.instance} in {answer.scope}, where it showed it before."


@rule("instance-duplicated", Severity.WARNING, about=["instance"])
def two_instances_for_one_machine(context: AuditContext) -> Iterator[Fault]:
    """One launch created more than one instance."""
    for first, *spares in _launches(context):
        if spares:
            instances = listed([machine.member.id for machine in (first, *spares)])
            advice = f"Keep {first.member.id}. Retire the node of any other, or destroy one that has no node."
            yield Fault(
                spares[0].subject,
                f"The machine {first.member.name} has {counted(len(spares) + 1, 'instance')}.",
                (f"{instances} have the same launch token.",),
                Remedy(advice, confirm=LIST_SETS_COMMAND),
                related=tuple(machine.subject for machine in (first, *spares[1:])),
            )


def _launches(context: AuditContext) -> list[list[ListedInstance]]:
    """The instances of each launch, with one that has a node first."""
    launches: defaultdict[tuple[str, str], list[ListedInstance]] = defaultdict(list)
    ordered = sorted(context.listed, key=lambda machine: (machine.member.id not in context.claimed, machine.member.id))
    for machine in ordered:
        if machine.member.token:
            launches[machine.set, machine.member.token].append(machine)
    return list(launches.values())


@rule("instance-leaked", Severity.WARNING, about=["instance"])
def instance_left_behind(context: AuditContext) -> Iterator[Fault]:
    """An instance still exists after its node was removed, or after the operation that was to destroy it."""
    for machine in _nodeless(context):
        if history := context.abandoned.get(machine.member.id):
            summary = f"It is {machine.member.power} and has no node any more."
            advice = "Make sure that it does no work. Then destroy it, or resume its operation."
            yield Fault(
                machine.subject, summary, (_unclaimed(machine), history), Remedy(advice, confirm=LIST_SETS_COMMAND)
            )


@rule("instance-never-joined", Severity.WARNING, about=["instance"])
def instance_without_node(context: AuditContext) -> Iterator[Fault | Unknown]:
    """An instance has not joined the cluster as a node within the time that its set allows."""
    if context.records.unknown and context.unclaimed:
        yield context.records.unknown
    for machine in _nodeless(context):
        member = machine.member
        age = context.now - member.launched_at if context.now and member.launched_at else None
        if member.id in context.abandoned:
            continue
        if member.failure:
            yield _unjoined(machine, "It has failed, and has no node.", f"The provider says: {member.failure}")
        elif age is None:
            yield Unknown(machine.subject, "how long it has been without a node", LIST_SETS_COMMAND)
        elif age > machine.join_timeout:
            summary = f"It was launched {format_duration(age)} ago, and has no node."
            evidence = f"It is {member.power}, and had {format_duration(machine.join_timeout)} to join."
            yield _unjoined(machine, summary, evidence)


def _unjoined(machine: ListedInstance, summary: str, evidence: str) -> Fault:
    advice = "Read its console log: look for a failed boot, a wrong server address, or a missing provider ID."
    remedy = Remedy(advice, confirm=LIST_SETS_COMMAND)
    return Fault(machine.subject, summary, (_unclaimed(machine), evidence), remedy, alike=machine.set)


def _nodeless(context: AuditContext) -> list[ListedInstance]:
    """Empty unless every node was read. The spare instances of a launch are left out: they have their own rule."""
    if context.records.unknown:
        return []
    spares = {machine.member.id for launch in _launches(context) for machine in launch[1:]}
    return [machine for machine in context.unclaimed if machine.member.id not in spares]


def _unclaimed(machine: ListedInstance) -> str:
    return f"{machine.member.id} belongs to the set {machine.set}, and no node claims it."
