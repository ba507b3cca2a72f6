"""Tells how one play of a drain has ended."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

from muster.kubernetes.forecast.eviction import REPLACEMENT_UNPLACEABLE, UNHEALTHY_PODS, refusal
from muster.kubernetes.forecast.play import Play, successor_of
from muster.kubernetes.forecast.scene import Mover, Successor
from muster.kubernetes.placement.objection import Cause, Objection, refusing
from muster.model.finding import Link, Severity, Unknown
from muster.model.forecast import Caution, Shortfall
from muster.model.itinerary import Fate
from muster.model.nodeset import first
from muster.model.phrases import counted, shell
from muster.model.placement import Result

_RETURNS = "evicted-pod-returns"
_MOST_REASONS = 2


class Outcome:
    def __init__(self, play: Play) -> None:
        self.play = play
        self._against: dict[Successor, Sequence[Objection]] = {}
        self._evicted = list(play.gone.values())
        landed = [(it, play.arrived[it].node) for it in self._evicted if it in play.arrived]
        self._returned = [it for it, node in landed if play.nodes >> node & 1]
        self._stranded = [it for it, node in landed if (play.scene.unfit & ~play.nodes) >> node & 1]
        self._waiting = _left_waiting(play)
        self._lingering = [it.lingers for it in (*self._evicted, *play.staying) if it.lingers]
        self.lost = sorted(it.pod.subject for it in self._evicted if _is_lost(it))
        self.moves = len(landed) - len(self._returned) - len(self._stranded)

    @property
    def harm(self) -> tuple[bool, int, int]:
        """Sorts the worse outcome last."""
        hangs = bool(self.play.staying or self._lingering or self._returned)
        return hangs, len(self._waiting) + len(self._stranded) + len(self.lost), len(self.play.preempted)

    @property
    def gist(self) -> tuple[bool, tuple[str, ...], tuple[str, ...]]:
        """Equal for outcomes that are the same to an operator."""
        return self.harm[0], tuple(sorted(map(owner_of, self._waiting + self._stranded))), tuple(self.lost)

    @property
    def stuck(self) -> list[Link]:
        play = self.play
        refused = [refusal(it.pod, it.budgets, play.spent) for it in play.refused()]
        if not play.scene.cluster.is_whole("Pod"):
            refused = [link for link in refused if link.code not in (REPLACEMENT_UNPLACEABLE, UNHEALTHY_PODS)]
        elif self.unknown or not play.scene.cluster.is_whole("Node"):
            refused = [link for link in refused if link.code != REPLACEMENT_UNPLACEABLE]
        returned = (Link(_RETURNS, it.pod.subject, "Its replacement lands on a drained node.") for it in self._returned)
        return [*self._lingering, *refused, *returned]

    @property
    def unplaced(self) -> list[Shortfall]:
        short = [it for it in self._waiting if it not in self._undecided] + self._stranded
        firsts = {owner_of(it): it for it in sorted(short, key=lambda it: self.play.held_by(it) is None)}
        return [
            Shortfall(owner, n, self._why(firsts[owner])) for owner, n in sorted(Counter(map(owner_of, short)).items())
        ]

    @property
    def unknown(self) -> list[Unknown]:
        return list(self._undecided.values())

    @property
    def lacks_room(self) -> bool:
        """Whether another node might take a pod that is left waiting."""
        return any(self.play.held_by(it) is None and not self._is_pinned(it) for it in self._waiting)

    def fates(self, movers: Sequence[Mover]) -> Iterator[tuple[Mover, Fate]]:
        """Of pods on the drained nodes."""
        stuck, short = {it.subject for it in self.stuck}, {*self._waiting, *self._stranded}
        for mover in movers:
            if mover.pod.subject in stuck:
                yield mover, Fate.BLOCKS
            elif mover.pod.subject not in self.play.gone:
                yield mover, Fate.WAITS if stuck else Fate.UNDECIDED
            elif mover in self._undecided:
                yield mover, Fate.UNDECIDED
            elif mover in short:
                yield mover, Fate.STRANDED
            elif _is_lost(mover):
                yield mover, Fate.LOST
            else:
                yield mover, Fate.MOVES if mover in self.play.arrived else Fate.ENDS

    def cautions(self) -> Iterator[Caution]:
        for mover in self._returned:
            way = (
                "names the node in its template"
                if successor_of(mover).replica.spec.node_name
                else "tolerates the cordon"
            )
            summary = f"It {way}, so a pod comes straight back though kubectl reports success."
            yield Caution(_RETURNS, owner_of(mover), summary, Severity.CRITICAL)
        for victim, by in self.play.preempted.items():
            summary = f"The scheduler evicts it from {victim.pod.spec.node_name} to make room for {owner_of(by)}."
            yield Caution("pod-preempted", victim.pod.subject, summary)

    def _objections(self, mover: Mover) -> Sequence[Objection]:
        if (successor := successor_of(mover)) not in self._against:
            self._against[successor] = self.play.objections(mover)
        return self._against[successor]

    def _is_pinned(self, mover: Mover) -> bool:
        barred = refusing(self._objections(mover), Cause.VOLUME_ELSEWHERE, Cause.CLAIM)
        return bool(barred) and not self.play.fleet.everywhere & ~self.play.nodes & ~barred

    @cached_property
    def _undecided(self) -> dict[Mover, Unknown]:
        """The waiting pods that some node may take after all."""
        found = {}
        for mover in self._waiting:
            against = () if self.play.held_by(mover) else self._objections(mover)
            doubts = [it for it in against if it.result is not Result.FAIL]
            if doubts and (doubt := next((it for it in doubts if it.nodes & ~refusing(against)), None)):
                found[mover] = self._unknown(mover, doubt)
        return found

    def _unknown(self, mover: Mover, doubt: Objection) -> Unknown:
        if doubt.unread:
            return self.play.scene.cluster.unread(doubt.unread)
        command = shell("kubectl", "describe", "pod", mover.pod.metadata.name, "-n", mover.pod.metadata.namespace)
        return Unknown(owner_of(mover), doubt.wanted(), command, doubt.observed(first(doubt.nodes)))

    def _why(self, mover: Mover) -> str:
        play = self.play
        if arrival := play.arrived.get(mover):
            return f"It can be placed on {play.fleet.labels.names[arrival.node]}, whose kubelet will not start it."
        if elder := play.held_by(mover):
            state = "has ended" if elder == mover.pod.metadata.name else "is ready"
            return f"The StatefulSet makes no new {mover.pod.metadata.name} until {elder} {state}."
        left = play.fleet.everywhere & ~play.nodes
        if not left:
            return "No other node is left."
        against, reasons = self._objections(mover), list[str]()
        while left and len(reasons) < _MOST_REASONS:
            widest = max(against, key=lambda it: (it.nodes & left).bit_count())
            if nodes := widest.nodes & left:
                seen = f"{play.fleet.labels.names[first(nodes)]} {widest.observed(first(nodes))}"
                reasons.append(f"{widest.wanted()}, which rules out {counted(nodes.bit_count(), 'node')} ({seen})")
            left &= ~nodes if nodes else 0
        rest = f"; {left.bit_count():,} more fail other checks" if left else ""
        return f"It needs {', and '.join(reasons)}{rest}."


def owner_of(mover: Mover) -> str:
    return mover.family.subject if mover.family else mover.pod.subject


def _left_waiting(play: Play) -> list[Mover]:
    """Where a pod that was waiting already takes the place of an evicted twin, their workload is no shorter."""
    waiting = [it for it in play.waiting if it.pod.spec.node_name]
    for mover, arrival in play.arrived.items():
        if arrival.is_ready and mover.pod.is_waiting and mover.family and mover.family.kind != "StatefulSet":
            twin = next((it for it in waiting if it.family is mover.family), None)
            waiting = [it for it in waiting if it is not twin]
    return waiting


def _is_lost(mover: Mover) -> bool:
    """A pod that has finished, is ending anyway or is no longer wanted is no loss. A Job's unfinished work is."""
    family, pod = mover.family, mover.pod
    if mover.successor or pod.is_finished or pod.is_terminating:
        return False
    return family is None or family.controller is None or family.kind == "Job"
