"""The decisions that a planner can return."""

from collections.abc import Iterable
from datetime import datetime
from typing import TypeAlias

from msgspec import Struct

from muster.model.forecast import Forecast
from muster.model.note import Note
from muster.model.step import Step

START_OVER = "Cancel this operation, then start a new one."
"""Ends the reason for a stop that `resume` would only meet again."""


class PlannedStep(Struct, frozen=True):
    act: Step | Note
    evidence: tuple[str, ...] = ()


class Do(Struct, frozen=True):
    """Steps that may run side by side."""

    acts: tuple[PlannedStep, ...]


class Wait(Struct, frozen=True):
    reasons: tuple[str, ...]
    """What is waited for, and why."""
    polls: bool = False
    """No watch would show it: it is an agent, a provider or the clock."""
    until: datetime | None = None
    """Nothing is to be decided before then, and the deadline stands still."""


class Stop(Struct, frozen=True):
    reason: str


class Done(Struct, frozen=True):
    summary: str


Pending: TypeAlias = Do | Wait | Stop
Decision: TypeAlias = Pending | Done


def do(act: Step | Note, *evidence: str) -> Do:
    return Do((PlannedStep(act, evidence),))


def wait(reason: str, *, polls: bool = False) -> Wait:
    return Wait((reason,), polls)


def stop(reasons: Iterable[str]) -> Stop | None:
    """One to a line, since a reason may end in a command to copy."""
    return Stop(text) if (text := "\n".join(dict.fromkeys(reasons))) else None


def includes_step(pending: Pending | None, *kinds: type[Step]) -> bool:
    return isinstance(pending, Do) and any(isinstance(part.act, kinds) for part in pending.acts)


def combine(parts: Iterable[Pending | None]) -> Pending | None:
    """For work that goes on side by side: any stop ends it all, and nothing waits while something can be done."""
    found = [part for part in parts if part]
    if stopped := stop(part.reason for part in found if isinstance(part, Stop)):
        return stopped
    if acts := [act for part in found if isinstance(part, Do) for act in part.acts]:
        return Do(tuple(dict.fromkeys(acts)))
    waits = [part for part in found if isinstance(part, Wait)]
    reasons = dict.fromkeys(reason for part in waits for reason in part.reasons)
    return Wait(tuple(reasons), any(part.polls for part in waits)) if waits else None


class Plan(Struct, frozen=True):
    """What the operator is shown before the first write."""

    lines: tuple[str, ...]
    refusals: tuple[str, ...] = ()
    """With any, the operation does not begin."""
    forecast: Forecast | None = None
