"""Keeps operations from separating a replica from its node-local data, and from destroying that data, unasked.

The engines say what data is, and a provider adds the disks that go with an instance. Only two things allow its loss:
`--accept data:NODE`, which has to name the node, and the `disposable_volumes` of the node's set. Some data can be
traced to its node only while a replica uses it, so its name goes into the node's lock before the first eviction, and
stays there for any later operation, with any journal.
"""

from collections.abc import Iterator
from datetime import timedelta

from muster.forecast.safety_checks import may_lose_data
from muster.model.accepted_risks import DATA_RISK
from muster.model.forecast import LocalVolume
from muster.model.note import PhaseEntered
from muster.model.observation import Cordoned, NodeState
from muster.model.provider import GroupMember
from muster.model.step import LaunchInstances, NodeRef, SetNodeLock
from muster.operations.observed_state import ObservedState
from muster.text.accept_flags import OVERRIDE, accept_flag
from muster.text.wording import listed

_CLOCK_SKEW = timedelta(minutes=2)
"""Between the provider, which dates an instance, and the cluster, which dates its launch."""


def data_refusals(seen: ObservedState, node: NodeRef) -> Iterator[str]:
    """Reasons not to destroy the node's machine. The node's record may be gone."""
    state = seen.cluster.node(node)
    node = state.ref if state else node
    if holding := data_at_stake(seen, node):
        yield f"{node.name} {holding}, which would be lost. {OVERRIDE} {accept_flag(DATA_RISK, node.name)}"


def data_at_stake(seen: ObservedState, node: NodeRef) -> str:
    """Such as `holds host volume "pg"`. It is empty if the machine has no data that must be kept."""
    state = seen.cluster.node(node)
    member = None if state else _member_of(seen, node)
    volumes = (*seen.cluster.data_on(node, member), *_attached_disks(seen, node))
    kept = [volume for volume in volumes if not may_lose_data(seen, node, volume.name)]
    held = [volume.description for volume in kept if not volume.is_suspected]
    suspected = [volume.description for volume in kept if volume.is_suspected and not _is_cleared(seen, node, volume)]
    return " and ".join(
        f"{verb} {listed(words)}" for verb, words in (("holds", held), ("may hold", suspected)) if words
    )


def data_to_record_in_lock(seen: ObservedState, node: NodeState) -> tuple[str, ...]:
    """For `NodeLock.data`. Nothing is ever removed from it, since nothing shows that a directory was emptied."""
    untraced = (volume.name for volume in seen.cluster.data_in_use(node.ref) if volume.is_untraced and volume.name)
    return tuple(sorted({*untraced, *(node.lock.data if node.lock else ())}))


def _member_of(seen: ObservedState, node: NodeRef) -> GroupMember | None:
    members = seen.reading.group_state.members if seen.reading else ()
    return next((member for member in members if member.id in (node.instance, node.id)), None)


def _attached_disks(seen: ObservedState, node: NodeRef) -> list[LocalVolume]:
    """They are made with their instance, so those of one that this operation launched hold nothing older."""
    answer = seen.answer_for(node)
    disks = answer.instance.disks if answer and answer.instance and not _is_new(seen, node) else ()
    return [LocalVolume(f'{disk.kind} "{disk.name}"', disk.name) for disk in disks]


def _is_new(seen: ObservedState, node: NodeRef) -> bool:
    """A group may answer a launch with an instance from its standby pool, which is older and has kept its disks."""
    if not any(note.member in (node.instance, node.id) for note in seen.history.done(PhaseEntered)):
        return False
    member, launches = _member_of(seen, node), seen.history.entries(LaunchInstances)
    return not (launches and member and member.launched_at and member.launched_at < launches[0].at - _CLOCK_SKEW)


def _is_cleared(seen: ObservedState, node: NodeRef, volume: LocalVolume) -> bool:
    """Whether the suspicion is refuted: this operation launched the machine, or found the data on another."""
    if _is_new(seen, node):
        return True
    state = seen.cluster.node(node)
    if state and state.cordoned is Cordoned.BY_OTHERS:
        return False
    return any(claim.lock and volume.name in claim.lock.data for claim in seen.history.done(SetNodeLock))
