"""Where operations on one cluster are proposed, begun, resumed and cancelled."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from muster.forecast.prediction import choose_nodes
from muster.model.accepted_risks import StandingAcceptance, why_ineffective
from muster.model.control import Observation
from muster.model.errors import InputError
from muster.model.finding import Unknown
from muster.model.intent import (
    DrainIntent,
    FixIntent,
    FixTarget,
    ForgetIntent,
    Intent,
    MaintainIntent,
    OperationOptions,
    ReapIntent,
    RetireIntent,
    RollIntent,
    ScaleIntent,
    UndrainIntent,
)
from muster.model.journal import Journal, JournalEntry, OperationRecord, Resumption, StepOutcome
from muster.model.note import ConditionsSet
from muster.model.step import NodeRef
from muster.model.thresholds import Thresholds
from muster.model.what_if import DrainOptions
from muster.operations.decision import Decision, Plan
from muster.operations.environment import Environment
from muster.operations.executor import Executor, ProgressListener
from muster.operations.history import History
from muster.operations.observed_state import ObservedState
from muster.operations.observer import Observer
from muster.operations.planners.drain import DrainPlanner, UndrainPlanner
from muster.operations.planners.fix import FixPlanner, fix_target
from muster.operations.planners.maintain import MaintainPlanner
from muster.operations.planners.retire import ForgetPlanner, RetirePlanner
from muster.operations.planners.wave_conditions import WaveConditions
from muster.operations.sets.manager import SetManager
from muster.operations.sets.remove_machines import ReapPlanner
from muster.operations.sets.scale_and_roll import ScaleAndRollPlanner
from muster.text.wording import quoted

_MOST_RESUMPTIONS = 10


class Planner(Protocol):
    """Keeps no state: all that it knows is in `ObservedState`, so resuming needs no code of its own."""

    def plan(self, seen: ObservedState) -> Plan: ...

    def next_step(self, seen: ObservedState) -> Decision: ...


class Proposal(Struct, frozen=True):
    """An operation that has written nothing, not even to the journal."""

    record: OperationRecord
    plan: Plan
    unknowns: tuple[Unknown, ...]
    verb: str | None = None
    """`resume` or `cancel`, for one that has begun before."""

    @property
    def may_begin(self) -> bool:
        return not (self.plan.refusals or self.unknowns)


@dataclass(frozen=True)
class OperationRunner:
    environment: Environment
    journal: Journal
    user: str
    thresholds: Thresholds
    original: str | None = None
    """The identity of the live cluster that it rehearses on."""
    anonymised: bool = False
    """Whether it rehearses on a snapshot whose names were replaced."""
    standing: tuple[StandingAcceptance, ...] = ()
    """The risks that muster.toml accepts."""

    @property
    def sets(self) -> SetManager:
        return SetManager(self.environment, self.journal, self.thresholds)

    def nodes(self, targets: Sequence[str], selector: str | None = None) -> tuple[NodeRef, ...]:
        cluster = self.environment.control.observe()
        forecaster = cluster.snapshot.forecaster(DrainOptions(), self.thresholds)
        names = choose_nodes(forecaster, targets, selector, anonymised=self.anonymised)
        return tuple(node.ref for name in names if (node := cluster.node_named(name)))

    def nodes_to_retire(self, targets: Sequence[str], selector: str | None = None) -> tuple[NodeRef, ...]:
        """A node that is gone can be named if a Machine or this journal knows it. Any other name is an error."""
        cluster = self.environment.control.observe()
        gone = {
            target: node for target in targets if (node := self._deleted_node(cluster, target.removeprefix("node/")))
        }
        return (*gone.values(), *self.nodes([target for target in targets if target not in gone], selector))

    def fix_targets(self, targets: Sequence[str]) -> tuple[FixTarget, ...]:
        cluster = self.environment.control.observe()
        subjects = cluster.snapshot.why(targets, self.thresholds).subjects
        return tuple(fix_target(cluster, subject, self.thresholds) for subject in dict.fromkeys(subjects))

    def propose(self, intent: Intent, terms: OperationOptions) -> Proposal:
        control = self.environment.control
        cluster = control.observe()
        record = OperationRecord(
            id=secrets.token_hex(4),
            asked_by=self.user,
            asked_at=cluster.now,
            engine=cluster.snapshot.engine,
            cluster=control.identity,
            intent=intent,
            terms=terms,
            plan=(),
        )
        record = self.with_standing_acceptances(record)
        if conflict := self.sets.conflict(record):
            return Proposal(record, Plan((), (conflict,)), ())
        seen = Observer(record, self.environment, self.journal, self.thresholds).observe(History(), again=True)
        if unknowns := tuple(seen.cluster.unknowns):
            return Proposal(record, Plan(()), unknowns)
        plan = _planner_for(intent, self.environment).plan(seen)
        hints = _ineffective_acceptances(terms) if plan.refusals else ()
        plan = replace(plan, lines=(*record.plan, *plan.lines), refusals=(*plan.refusals, *hints))
        return Proposal(replace(record, plan=plan.lines), plan, ())

    def with_standing_acceptances(self, record: OperationRecord) -> OperationRecord:
        """Adds those that it lacks to the terms and the plan of an operation that may drain a node."""
        if isinstance(record.intent, UndrainIntent | FixIntent | ForgetIntent | ReapIntent):
            return record
        new = [standing for standing in self.standing if standing not in record.terms.standing]
        lines = (f"muster.toml accepts {standing.acceptance}: {standing.reason}" for standing in new)
        terms = replace(record.terms, standing=(*record.terms.standing, *new))
        return replace(record, terms=terms, plan=(*lines, *record.plan))

    def begin(self, proposal: Proposal, listener: ProgressListener) -> OperationRecord:
        if not proposal.may_begin:
            raise InputError("An operation that was refused cannot begin.")
        record, planner = proposal.record, _planner_for(proposal.record.intent, self.environment)
        with self.sets.hold(record), self.journal.hold(record.id):
            if isinstance(planner, MaintainPlanner) and (summary := planner.conditions.summary):
                entry = JournalEntry(at=record.asked_at, act=ConditionsSet(summary), outcome=StepOutcome.DONE)
                self.journal.add(record.id, [entry])
            return self._executor(record).run(planner.next_step, listener)

    def resume(self, record: OperationRecord, listener: ProgressListener) -> OperationRecord:
        """The record may carry new terms."""
        with self.sets.hold(record), self.journal.hold(record.id):
            self.check_not_ended(record)
            self.sets.check_latest(record)
            latest = Resumption(self.user, self.environment.control.observe().now, len(self.journal.entries(record.id)))
            record = replace(record, resumed=(*record.resumed, latest)[-_MOST_RESUMPTIONS:])
            return self._executor(record).run(_planner_for(record.intent, self.environment).next_step, listener)

    def cancel(self, record: OperationRecord, listener: ProgressListener) -> OperationRecord:
        """For an operation that no process holds. One that is running is asked through the journal."""
        with self.sets.hold(record), self.journal.hold(record.id):
            self.check_not_ended(record)
            self.journal.ask_to_cancel(record.id)
            return self._executor(record).cancel(listener)

    def import_operation(self, record: OperationRecord, entries: Sequence[JournalEntry]) -> OperationRecord:
        """Brings an operation from the real journal into a rehearsal's."""
        if self.original:
            _check_cluster(record, self.original)
        copy = replace(record, cluster=self.environment.control.identity)
        self.journal.save(copy)
        self.journal.add(copy.id, entries)
        return copy

    def check_not_ended(self, record: OperationRecord) -> None:
        _check_cluster(record, self.environment.control.identity)
        for stored in self.journal.records():
            if stored.id == record.id and stored.status.has_ended:
                raise InputError(f"Operation {record.id} has ended: it is {stored.status}.")

    def _executor(self, record: OperationRecord) -> Executor:
        return Executor(record, self.environment, self.journal, self.thresholds)

    def _deleted_node(self, cluster: Observation, name: str) -> NodeRef | None:
        if cluster.node_named(name):
            return None
        identity = self.environment.control.identity
        mine = (record.intent for record in reversed(self.journal.records()) if record.cluster == identity)
        retired = (node for intent in mine if isinstance(intent, RetireIntent) for node in intent.nodes)
        return cluster.deleted_node(name) or next(
            (node for node in retired if node.name == name and not cluster.node(node)), None
        )


def _ineffective_acceptances(terms: OperationOptions) -> list[str]:
    reasons = ((acceptance, why_ineffective(acceptance)) for acceptance in terms.accept)
    return [f"{quoted(acceptance)} accepts nothing: {why}." for acceptance, why in reasons if why]


def _check_cluster(record: OperationRecord, identity: str) -> None:
    if record.cluster != identity:
        raise InputError(
            f"Operation {record.id} belongs to the cluster {record.cluster}, "
            f"and this is {identity}. Connect to that cluster, and try again."
        )


def _planner_for(intent: Intent, environment: Environment) -> Planner:
    match intent:
        case DrainIntent():
            return DrainPlanner(intent.nodes)
        case UndrainIntent():
            return UndrainPlanner(intent.nodes)
        case MaintainIntent():
            conditions = WaveConditions(intent.windows, intent.gates, environment.skips_conditions)
            return MaintainPlanner(intent.nodes, intent.command, intent.reboots, conditions)
        case RetireIntent():
            return RetirePlanner(intent.nodes)
        case FixIntent():
            return FixPlanner(intent.targets)
        case ForgetIntent():
            return ForgetPlanner(intent.nodes)
        case ScaleIntent() | RollIntent():
            return ScaleAndRollPlanner(intent)
        case ReapIntent():
            return ReapPlanner(intent)
