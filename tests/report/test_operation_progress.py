from datetime import timedelta

import pytest

from muster.model.intent import (
    DrainIntent,
    FixIntent,
    FixTarget,
    ForgetIntent,
    MaintainIntent,
    ReapIntent,
    RetireIntent,
    RollIntent,
    ScaleIntent,
    UndrainIntent,
)
from muster.model.journal import JournalEntry, OperationStatus, Resumption, StepOutcome, Waiting
from muster.model.note import Milestone, MilestoneReached, PhaseEntered
from muster.model.sets import MachinePhase
from muster.model.step import Cordon, DestroyInstance, NodeRef, RemoveNodeRecord, Uncordon
from muster.report.operation_progress import progress_of
from tests.operations.journal.memory_store import AT, record

A, B = NODES = NodeRef(id="1", name="a"), NodeRef(id="2", name="b")
FINISHED = MilestoneReached(A, Milestone.FINISHED)
RUNNING, INTERRUPTED = OperationStatus.RUNNING, OperationStatus.INTERRUPTED


def done(*acts):
    return [JournalEntry(at=AT, act=act, outcome=StepOutcome.DONE) for act in acts]


def serving(member):
    return PhaseEntered(member, member, MachinePhase.RUNNING, is_healthy=True)


@pytest.mark.parametrize("status", OperationStatus)
@pytest.mark.parametrize(
    ("intent", "act", "noun"),
    [
        (DrainIntent(NODES), FINISHED, "nodes"),
        (MaintainIntent(NODES, "true"), FINISHED, "nodes"),
        (RetireIntent(NODES), FINISHED, "nodes"),
        (ForgetIntent(NODES), FINISHED, "nodes"),
        (UndrainIntent(NODES), Uncordon(A), "nodes"),
        (FixIntent((FixTarget("node/a", A), FixTarget("csr/b"))), RemoveNodeRecord(A), "subjects"),
        (RollIntent("workers", ("i-1", "i-2"), 2), DestroyInstance("i-1"), "machines"),
    ],
)
def test_it_counts_what_is_finished_and_all_once_it_is_done(intent, act, noun, status):
    operation, is_done = record("op", intent=intent, status=status), status is OperationStatus.DONE
    assert progress_of(operation, done(act)).how_far == f"{2 if is_done else 1} of 2 {noun}"
    assert progress_of(operation, [JournalEntry(at=AT, act=Cordon(A))]).finished == (2 if is_done else 0)


@pytest.mark.parametrize(
    ("intent", "acts", "words"),
    [
        (ScaleIntent("workers", 3), [serving("i-1"), serving("i-2"), DestroyInstance("i-2")], "1 machine added"),
        (ScaleIntent("workers", 1), [DestroyInstance("i-1")], "1 machine removed"),
        (ReapIntent("workers", ("i-1", "i-2"), ("i-1",)), [DestroyInstance("i-1")], "1 instance destroyed"),
    ],
)
def test_one_that_chooses_its_machines_says_what_it_has_changed(intent, acts, words):
    assert progress_of(record("op", intent=intent), done(*acts)).how_far == words


@pytest.mark.parametrize(
    ("fields", "detail", "ending"),
    [
        ({}, "", "in progress"),
        ({}, "timed out", "no answer (timed out)"),
        ({"status": INTERRUPTED}, "", "no answer"),
        ({"status": OperationStatus.STOPPED}, "", "no answer"),
        ({"resumed": (Resumption("bob", AT, 1),)}, "", "no answer"),
    ],
)
def test_a_step_has_no_answer_only_once_none_can_come(fields, detail, ending):
    (step,) = progress_of(record("op", **fields), [JournalEntry(at=AT, act=Cordon(A), detail=detail)]).steps
    assert step.words == f"cordon a: {ending}"


def test_a_wait_is_over_with_the_next_step():
    operation = record("op", waiting=Waiting(("web to be ready", "db to be ready"), 3, AT, 1))
    later = JournalEntry(at=AT + timedelta(seconds=1), act=Cordon(B))
    assert progress_of(operation, done(Cordon(A))).activity == "Waiting for web to be ready, and for 4 more things."
    assert progress_of(operation, [*done(Cordon(A)), later]).activity == "In progress: cordon b."
