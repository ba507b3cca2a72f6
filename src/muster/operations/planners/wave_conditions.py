"""`maintain --window` and `--gate`: when a wave may begin.

An unattended operation may wait for days, and nothing that it knew before a wait holds afterwards. So it waits between
waves, with no node locked or cordoned, and only then chooses the next wave and runs the gates for its nodes.

- A wave has *begun* once this process has cordoned a node of it, or any process has cleared its drain. From then on
  the window no longer matters. Nor do the gates once all is cordoned: a drained node may well be why one fails.
- Between being chosen and beginning, a wave may wait for a lock or a replica, or be killed. If the window closes
  meanwhile, or the operation is resumed, the wave is given up and chosen again. Three missed windows in a row stop it.
- A cordon needs a *fresh* pass: by this process, for these nodes, in the last minute, and with no wait since.

For example, the window closes at 06:00. The gates pass at 05:58, and the wave then waits for another operation's
replica. If that serves at 05:59, the gates run again and the nodes are cordoned. At 06:00 they are unlocked instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import cast

from muster.model.journal import StepOutcome
from muster.model.note import Milestone, MilestoneReached, WaveDeferred, WaveStarted
from muster.model.observation import NodeState
from muster.model.step import Cordon, NodeRef, RunGates
from muster.model.window import Window, next_change, open_window
from muster.operations.decision import Do, Pending, Stop, Wait, combine, do, includes_step, wait
from muster.operations.node_locks import acquire_node_locks
from muster.operations.observed_state import ObservedState
from muster.operations.planners.cordon_and_forecast import begin_wave, uncordon
from muster.text.windows import describe_moment, describe_window
from muster.text.wording import counted, listed

_PASS_LASTS = timedelta(minutes=1)
_FIRST_RETRY = timedelta(seconds=5)
_LONGEST_RETRY = timedelta(minutes=1)
_MOST_WINDOWS_MISSED = 3


@dataclass(frozen=True)
class WaveConditions:
    windows: Sequence[Window] = ()
    gates: tuple[str, ...] = ()
    are_skipped: bool = False
    """A rehearsal only shows them in its plan."""

    @property
    def summary(self) -> str:
        """Empty if there are none. A gate's text may hold a secret."""
        hours = f"within {' or '.join(map(describe_window, self.windows))}" if self.windows else ""
        gates = f"after a pass of {counted(len(self.gates), 'gate')}" if self.gates else ""
        return ", and ".join(filter(None, (hours, gates)))

    def plan_lines(self, now: datetime) -> list[str]:
        lines = [f"Each wave begins only {self.summary}."] if self.summary else []
        if self.windows and (change := next_change(self.windows, now)):
            state = "is open until" if open_window(self.windows, now) else "opens on"
            lines.append(f"The first window {state} {describe_moment(change)}.")
        return lines

    def begin_wave(self, seen: ObservedState, waiting: Sequence[NodeRef]) -> Pending | Stop:
        if self._is_closed(seen):
            return _stop_if_always_held_up(seen) or self._await_window(seen)
        if retry := _await_retry(seen):
            return retry
        start = begin_wave(seen, waiting)
        return self._run_gates(seen, cast(WaveStarted, start.acts[0].act).nodes) or start

    def give_up_wave(self, seen: ObservedState, nodes: Sequence[NodeState]) -> Pending | None:
        """None if the wave may go on."""
        history = seen.history
        if self.are_skipped or not self.summary or _is_cleared(seen):
            return None
        cordoned = {step.node.id for step in history.since(WaveStarted, Cordon)}
        held = (node for node in nodes if node.lock and node.lock.operation == seen.operation)
        ours = [node for node in held if node.ref.id in cordoned and uncordon(node)]
        if history.is_from_this_run(WaveStarted) and (ours or not self._is_closed(seen)):
            return None
        return (
            acquire_node_locks(seen, [node.ref for node in ours]) or combine(map(uncordon, ours)) or do(WaveDeferred())
        )

    def before_cordon(self, seen: ObservedState, cordon: Pending | None) -> Pending | None:
        """Holds back what `cordon_and_check` decided. For nodes that were cordoned already, that is their clearance."""
        if not isinstance(cordon, Do):
            return cordon
        if not includes_step(cordon, Cordon) and seen.history.since(WaveStarted, Cordon):
            return cordon
        return _await_retry(seen) or self._run_gates(seen, seen.history.wave) or cordon

    def _is_closed(self, seen: ObservedState) -> bool:
        return bool(self.windows) and not self.are_skipped and not open_window(self.windows, seen.cluster.now)

    def _await_window(self, seen: ObservedState) -> Pending:
        opens = next_change(self.windows, seen.cluster.now)
        note = WaveDeferred(describe_moment(opens) if opens else None)
        if not (seen.history.is_from_this_run(WaveDeferred) and seen.history.done(WaveDeferred)[-1] == note):
            return do(note)
        return Wait((f"the window, which opens on {note.until}",), polls=True, until=opens)

    def _run_gates(self, seen: ObservedState, nodes: Sequence[NodeRef]) -> Do | None:
        """None if their pass is fresh."""
        if self.are_skipped or not self.gates:
            return None
        if seen.history.is_from_this_run(RunGates):
            last = seen.history.attempts(RunGates)[-1]
            is_fresh = last.at >= max(seen.last_waited or last.at, seen.cluster.now - _PASS_LASTS)
            if is_fresh and last.outcome is StepOutcome.DONE and cast(RunGates, last.act).nodes == tuple(nodes):
                return None
        return do(RunGates(tuple(nodes), self.gates))


def _is_cleared(seen: ObservedState) -> bool:
    return any(note.milestone is Milestone.CLEARED for note in seen.history.since(WaveStarted, MilestoneReached))


def _stop_if_always_held_up(seen: ObservedState) -> Stop | None:
    """A window that is shorter than the deadline closes first, so the deadline alone would never end this."""
    given_up = seen.history.since(MilestoneReached, WaveStarted)
    in_this_run = sum(entry.at >= seen.started for entry in seen.history.entries(WaveStarted))
    if min(len(given_up), in_this_run) < _MOST_WINDOWS_MISSED:
        return None
    names = listed([node.name for node in given_up[-1].nodes])
    return Stop(f"The wave of {names} was held up until its window closed, {_MOST_WINDOWS_MISSED} times in a row.")


def _await_retry(seen: ObservedState) -> Wait | None:
    """The pause grows with each try, so that a long failure does not fill the journal."""
    if not seen.history.is_from_this_run(RunGates):
        return None
    last, tries = seen.history.attempts(RunGates)[-1], len(seen.history.since(MilestoneReached, RunGates))
    if last.outcome is StepOutcome.DONE or seen.cluster.now >= last.at + min(_FIRST_RETRY * tries, _LONGEST_RETRY):
        return None
    return wait(f"a gate to pass: {last.detail}", polls=True)
