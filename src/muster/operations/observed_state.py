"""Everything that a planner decides from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import TypeAlias

from msgspec import Struct, field

from muster.forecast.operation_view import set_policy_of, workload_wanting
from muster.model.accepted_risks import covers
from muster.model.control import Observation
from muster.model.forecaster import Forecaster
from muster.model.intent import OperationOptions
from muster.model.journal import StepOutcome
from muster.model.observation import NodeState, ReplicaState, WorkloadState
from muster.model.provider import Instance, PowerState
from muster.model.sets import SetPolicy
from muster.model.step import Evict, NodeRef, Step
from muster.model.thresholds import Thresholds
from muster.model.what_if import DrainOptions
from muster.operations.decision import Decision
from muster.operations.history import History
from muster.operations.sets.set_reading import SetReading


class InstanceLookup(Struct, frozen=True):
    """What a provider says of an instance."""

    scope: str
    instance: Instance | None = None
    was_seen_before: bool = False
    failure: str | None = None
    """Set if it did not answer, which is not the same as not finding the instance."""

    @property
    def is_destroyed(self) -> bool:
        if self.instance:
            return self.instance.power is PowerState.TERMINATED
        return self.was_seen_before and not self.failure


class ObservedState(Struct, frozen=True, kw_only=True, dict=True):
    cluster: Observation
    answers: Mapping[str, InstanceLookup] = {}
    """For each instance being worked on that some provider owns."""
    history: History = field(default_factory=History)
    operation: str = ""
    """Empty if a set is only being looked at."""
    holder: str = ""
    terms: OperationOptions = OperationOptions()
    gives_back: bool = False
    """Whether the operation uncordons the nodes that it drains, as `maintain` does."""
    thresholds: Thresholds
    started: datetime
    """When this process started or resumed the operation."""
    last_waited: datetime | None = None
    """When its latest wait ended."""
    is_fresh: bool = True
    """False if it is only what the watches have seen. No step is written on that, so it needs no costly check."""
    reading: SetReading | None = None
    """For an operation on a set."""
    policies: Mapping[str, SetPolicy] = {}
    """For `retire`, `drain` and `maintain`: by the name of a set, and by the instance of each of its members."""

    def answer_for(self, node: NodeRef) -> InstanceLookup | None:
        """None if no provider owns the node's machine."""
        return self.answers.get(node.instance) if node.instance else None

    def policy_of(self, node: NodeRef) -> SetPolicy | None:
        return self.reading.policy if self.reading else set_policy_of(self.cluster, self.policies, node)

    @property
    def provider_failures(self) -> list[str]:
        """Why providers did not answer."""
        return [reply.failure for reply in (*self.answers.values(), self.reading) if reply and reply.failure]

    def present(self, nodes: Iterable[NodeRef]) -> list[NodeState]:
        return [state for node in nodes if (state := self.cluster.node(node))]

    def workload(self, key: str) -> WorkloadState | None:
        """One that declares no count wants as many replicas as it had, however few exist at this moment."""

        def as_before(now: int) -> int:
            baseline = self.history.baselines.get(key)
            return max(baseline.wanted if baseline else now, self.ready_before(key))

        return workload_wanting(self.cluster, key, as_before)

    def replicas_on(self, node: NodeRef) -> Sequence[ReplicaState]:
        return self.cluster.replicas_on(node)

    def ready_before(self, key: str) -> int:
        """The most replicas that a workload had serving, when the operation began or at any of its evictions."""
        baseline = self.history.baselines.get(key)
        return max([baseline.ready if baseline else 0, *(step.ready for step in self.history.begun(Evict, key))])

    def has_just_done(self, kind: type[Step], key: str) -> bool:
        """By this process. Whoever resumes an operation has had the chance to fix what undid its step."""
        return any(
            entry.outcome is StepOutcome.DONE and entry.at >= self.started for entry in self.history.entries(kind, key)
        )

    @cached_property
    def forecaster(self) -> Forecaster:
        return self.forecaster_of(self.cluster)

    def forecaster_of(self, cluster: Observation) -> Forecaster:
        return cluster.snapshot.forecaster(DrainOptions(for_operation=True), self.thresholds)

    def accepts(self, risk: str, subject: str) -> bool:
        return any(covers(acceptance, risk, subject) for acceptance in self.terms.acceptances)


Decide: TypeAlias = Callable[[ObservedState], Decision]
