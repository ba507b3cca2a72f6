"""Reads what an operation decides from."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property

from muster.model.control import Observation
from muster.model.errors import ClusterError, ProviderError
from muster.model.intent import (
    DrainIntent,
    FixIntent,
    ForgetIntent,
    MaintainIntent,
    ReapIntent,
    RetireIntent,
    RollIntent,
    ScaleIntent,
    SetIntent,
)
from muster.model.journal import Journal, OperationRecord
from muster.model.note import InitialSetState
from muster.model.sets import SetPolicy
from muster.model.step import ApproveCsr, NodeRef
from muster.model.thresholds import Thresholds
from muster.operations.environment import Environment
from muster.operations.history import History
from muster.operations.observed_state import InstanceLookup, ObservedState
from muster.operations.sets.set_reading import (
    SetHistory,
    SetReading,
    operations_on_set,
    read_set_history,
    with_machine_set,
)
from muster.text.wording import listed


class Observer:
    def __init__(
        self, record: OperationRecord, environment: Environment, journal: Journal, thresholds: Thresholds
    ) -> None:
        self._record = record
        self._environment = environment
        self._journal = journal
        self._thresholds = thresholds
        self._started = environment.control.observe().now
        self._answers: dict[str, InstanceLookup] = {}
        self._reading: SetReading | None = None
        self._policies: dict[str, SetPolicy] | None = None

    def observe(self, history: History, *, again: bool, last_waited: datetime | None = None) -> ObservedState:
        control, intent = self._environment.control, self._record.intent
        nodes = history.wave or intent.nodes
        if again and isinstance(intent, RetireIntent | FixIntent | ForgetIntent | SetIntent):
            # The providers are asked first, so that the cluster's reading is the newer when something is destroyed.
            self._query_providers(nodes, history)
        elif isinstance(intent, DrainIntent | MaintainIntent) and self._policies is None:
            # A drain needs no provider. If one does not answer, no data counts as disposable.
            self._policies = {}
            with suppress(ProviderError):
                self._policies = self._environment.policies_by_member(lambda policy: policy.disposable_volumes)
        cluster = control.reread(None if isinstance(intent, FixIntent) else nodes) if again else control.observe()
        return ObservedState(
            cluster=cluster,
            answers=self._answers,
            history=history,
            operation=self._record.id,
            holder=self._record.asked_by,
            terms=self._record.terms,
            gives_back=isinstance(intent, MaintainIntent),
            thresholds=self._thresholds,
            started=self._started,
            last_waited=last_waited,
            is_fresh=again,
            reading=with_machine_set(self._reading, cluster) if self._reading else None,
            policies=self._policies or {},
        )

    def _query_providers(self, nodes: Sequence[NodeRef], history: History) -> None:
        intent, instances = self._record.intent, [node.instance for node in nodes if node.instance]
        if isinstance(intent, SetIntent):
            self._reading = self._environment.read_set(intent.set, self._past)
            instances += () if history.tried(InitialSetState) else _may_destroy(intent, self._reading)
        elif isinstance(intent, FixIntent):
            steps = (target.write for target in intent.targets)
            instances += [step.instance for step in steps if isinstance(step, ApproveCsr) and step.instance]
        elif isinstance(intent, RetireIntent) and self._policies is None:
            self._policies = self._environment.policies_by_member(
                lambda policy: policy.before_drain or policy.before_terminate or policy.disposable_volumes
            )
        self._answers = {
            instance: answer for instance in instances if (answer := self._environment.ask(instance, self._journal))
        }

    @cached_property
    def _past(self) -> SetHistory:
        record = self._record
        name = record.intent.set if isinstance(record.intent, SetIntent) else ""
        return read_set_history(self._journal, operations_on_set(self._journal, record.cluster, name), record.id)


def require_complete_reading(cluster: Observation) -> None:
    """Nothing is decided on a reading that may hide nodes, replicas or their budgets."""
    if unknowns := cluster.unknowns:
        missing = [f"{unknown.needs} ({unknown.reason or unknown.command})" for unknown in unknowns]
        raise ClusterError(f"Cannot read {listed(missing)}.")


def _may_destroy(intent: SetIntent, reading: SetReading) -> Sequence[str]:
    """The instances that the operation may destroy, so that its plan can tell which are protected."""
    match intent:
        case RollIntent():
            return intent.members
        case ReapIntent():
            return intent.past_grace
        case ScaleIntent():
            return list(reading.scopes) if len(reading.scopes) > intent.size else ()
