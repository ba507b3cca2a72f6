"""Answers `check` and `why` about one reading of a Nomad cluster, with notes from any pastes and logs."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from muster.engines.common.findings import RuleResults
from muster.engines.common.rule_discovery import declared_rules
from muster.engines.common.upgrades import UPGRADE
from muster.engines.common.why import answer_why, diagnosis_of
from muster.engines.nomad.cluster import ESSENTIAL_KINDS, Cluster, Kind
from muster.engines.nomad.cluster_view import ClusterView
from muster.engines.nomad.forecast.forecaster import Forecaster
from muster.engines.nomad.forecast.simulation_state import SimulationState
from muster.engines.nomad.inventory import Inventory, limited_cluster, without_details
from muster.engines.nomad.objects.node import Node
from muster.engines.nomad.objects.probe import instance_of
from muster.engines.nomad.rules import ghost_nodes
from muster.engines.nomad.rules.context import RuleContext
from muster.engines.nomad.rules.missing_replicas import not_yet_serving
from muster.engines.nomad.rules.registry import RuleCache
from muster.engines.nomad.scheduler.explain import explain_file, explain_subject
from muster.engines.nomad.subjects import Question, question_about
from muster.engines.nomad.upgrade import with_upgrade
from muster.input.pastes.evidence import with_log_lines, with_paste_notes
from muster.model.diagnosis import Diagnosis, ObjectCounts
from muster.model.errors import InputError
from muster.model.finding import FaultSummary, Finding
from muster.model.rule import Fault
from muster.model.snapshot import NodeRecord, NodeRecords, Target, Withheld, WorkloadFile
from muster.model.thresholds import Thresholds
from muster.model.what_if import DrainOptions
from muster.snapshot.withheld_values import Explained
from muster.text.wording import counted

_MAX_FORECASTERS = 4


@dataclass(frozen=True)
class Snapshot:
    engine = "nomad"
    cluster: Cluster
    withheld: Withheld = field(default_factory=Withheld, kw_only=True)
    has_details: bool = field(default=True, kw_only=True)
    """False for a file that release 0.1.0 saved."""
    namespace: str = "default"
    """Where a job file that names none would be run."""
    inputs: tuple[str, ...] = field(default=(), compare=False)
    _forecasters: dict[tuple[DrainOptions, Thresholds], Forecaster] = field(
        default_factory=dict, init=False, compare=False
    )
    _rule_caches: dict[Thresholds, RuleCache] = field(default_factory=dict, init=False, compare=False, repr=False)

    @property
    def now(self) -> datetime | None:
        return self.cluster.now

    @property
    def read(self) -> ObjectCounts:
        replicas = len(self.cluster.allocations) + self.cluster.pasted.jobless_allocations
        finished = sum(not allocation.is_live for allocation in self.cluster.allocations)
        return ObjectCounts(nodes=len(self.cluster.nodes), replicas=replicas, finished=finished)

    def forecaster(self, options: DrainOptions, thresholds: Thresholds) -> Forecaster:
        """It is kept, since a plan asks about one node after another. A server may be asked about any deadline."""
        if (options, thresholds) not in self._forecasters:
            if len(self._forecasters) >= _MAX_FORECASTERS:
                self._forecasters.popitem()
            self._forecasters[options, thresholds] = self._new_forecaster(options, thresholds)
        return self._forecasters[options, thresholds]

    def _rule_cache(self, thresholds: Thresholds) -> RuleCache:
        return self._rule_caches.setdefault(thresholds, RuleCache(RuleContext(self.cluster, thresholds)))

    def _new_forecaster(self, options: DrainOptions, thresholds: Thresholds) -> Forecaster:
        facts = self._rule_cache(thresholds).context
        seen = ((rule.code, fault) for rule in declared_rules(ghost_nodes.__name__) for fault in rule.evaluate(facts))
        ghosts = tuple(
            FaultSummary(code, fault.subject, fault.summary) for code, fault in seen if isinstance(fault, Fault)
        )
        return Forecaster(SimulationState(fleet=facts.assessor.fleet, options=options, ghosts=ghosts))

    def copy(self, inputs: tuple[str, ...] = ()) -> "Snapshot":
        return dataclasses.replace(self, inputs=inputs or self.inputs)

    def node_records(self) -> NodeRecords:
        """A stub has no meta and no attributes, and so no provider ID."""
        cluster = self.cluster
        records = (
            NodeRecord(cluster.node_subject(node), instance_of(node), not node.is_silent) for node in cluster.nodes
        )
        stub = next((cluster.node_unread(node) for node in cluster.nodes if node.is_stub), None)
        return NodeRecords(tuple(records), stub if cluster.is_complete(Kind.NODES) else cluster.unread(Kind.NODES))

    def cluster_view(self, thresholds: Thresholds) -> ClusterView:
        return ClusterView(self.cluster, thresholds)

    def inventory(self, thresholds: Thresholds) -> Inventory:
        return Inventory(self.cluster)

    def limited_to(self, other: object) -> "Snapshot":
        assert isinstance(other, Snapshot)
        cluster = limited_cluster(self.cluster, other.cluster)
        if self.has_details and not other.has_details:
            cluster = without_details(cluster)
        return self if cluster is self.cluster else dataclasses.replace(self, cluster=cluster)

    def check(self, thresholds: Thresholds) -> Diagnosis:
        diagnosis = diagnosis_of(self, *self._all_results(thresholds))
        return self._with_notes(diagnosis, self.cluster.nodes)

    def why(self, targets: Sequence[Target], thresholds: Thresholds) -> Diagnosis:
        cluster, reported = self.cluster, partial(self._reported_subjects, thresholds)
        resolved = [
            target if isinstance(target, WorkloadFile) else question_about(cluster, target, reported)
            for target in targets
        ]
        questions = [target for target in resolved if isinstance(target, Question)]
        asked = frozenset(subject for question in questions for subject in question.relevant)
        rule_cache = self._rule_cache(thresholds)
        explanations = [_explain(rule_cache.context, target, self.namespace, self.withheld) for target in resolved]
        if "cluster" in asked:
            results, relevant = self._all_results(thresholds), asked | reported()
        else:
            results, relevant = rule_cache.run(asked) if asked else ((), ()), asked
        diagnosis = answer_why(self, explanations, results, relevant, partial(_stops_everything, cluster))
        if not any(finding.is_alarm for finding in diagnosis.findings):
            unexplained = (fact for question in questions for fact in not_yet_serving(cluster, question.subject))
            diagnosis = replace(diagnosis, unknown=tuple(dict.fromkeys((*diagnosis.unknown, *unexplained))))
        diagnosis = replace(diagnosis, notes=tuple(question.note for question in questions if question.note))
        # A job that shows no fault may yet be on a ghost.
        hosts = _hosts(cluster, asked) if asked and not (diagnosis.findings or cluster.probes) else set()
        nodes = [node for node in cluster.nodes if node.id in hosts or _is_among(cluster, node, asked)]
        diagnosis = replace(diagnosis, not_ruled_out=_not_ruled_out(cluster, questions, nodes))
        diagnosis = self._with_notes(diagnosis, nodes)
        return with_upgrade(diagnosis, cluster) if UPGRADE in asked else diagnosis

    def _all_results(self, thresholds: Thresholds) -> RuleResults:
        findings, unknown = self._rule_cache(thresholds).run()
        unread = (self.cluster.unread(kind) for kind in ESSENTIAL_KINDS if not self.cluster.is_complete(kind))
        return findings, (*unread, *unknown)

    def _reported_subjects(self, thresholds: Thresholds) -> frozenset[str]:
        findings, unknown = self._all_results(thresholds)
        named = (subject for finding in findings for subject in finding.subjects)
        lacking = (paste.lacks.subject for paste in self.cluster.pasted.pastes)
        return frozenset((*named, *(fact.subject for fact in unknown), *lacking))

    def _with_notes(self, diagnosis: Diagnosis, nodes: Iterable[Node]) -> Diagnosis:
        cluster = self.cluster
        if cluster.probes:
            clones = {finding.subject for finding in diagnosis.findings if finding.code == "cloned-identity"}
            nodes = (node for node in nodes if not (clones and cluster.node_subject(node) in clones))
        notes = [*diagnosis.notes, *ghost_nodes.ghost_notes(cluster, nodes, diagnosis.not_ruled_out)]
        notes += [assumption.summary for assumption in cluster.release_assumptions]
        return with_evidence_notes(replace(diagnosis, notes=tuple(notes)), cluster)


def nodes_relevant_to(cluster: Cluster, targets: Sequence[str]) -> set[str]:
    """The IDs of the nodes whose faults `why` would report. Any node may bear on a name that is not Nomad's."""
    try:
        asked = {subject for target in targets for subject in question_about(cluster, target).relevant}
    except InputError:
        return set(cluster.node_by_id)
    return _hosts(cluster, asked) | {node.id for node in cluster.nodes if _is_among(cluster, node, asked)}


def _is_among(cluster: Cluster, node: Node, subjects: Set[str]) -> bool:
    return "cluster" in subjects or cluster.node_subject(node) in subjects


def _not_ruled_out(
    cluster: Cluster, questions: Iterable[Question], nodes: Sequence[Node]
) -> dict[str, tuple[str, ...]]:
    doubts: dict[str, tuple[str, ...]] = {}
    for question in questions:
        relevant = question.relevant
        own = (node for node in nodes if _is_among(cluster, node, relevant))
        if codes := {code for node in own for code in ghost_nodes.ghosts_not_ruled_out(cluster, node)}:
            doubts[question.subject] = tuple(sorted(codes))
    return doubts


def _hosts(cluster: Cluster, subjects: Set[str]) -> set[str]:
    """The IDs of the nodes that hold the allocations of the jobs among these."""
    jobs = [cluster.job_by_subject.get(subject) for subject in subjects if subject.startswith("job/")]
    if None in jobs:
        return {
            allocation.node_id
            for allocation in cluster.allocations
            if f"job/{allocation.namespace}/{allocation.job_id}" in subjects
        }
    return {allocation.node_id for job in jobs if job for allocation in cluster.allocations_of(job)}


def _explain(context: RuleContext, target: Question | WorkloadFile, namespace: str, withheld: Withheld) -> Explained:
    if isinstance(target, WorkloadFile):
        return explain_file(context, target, namespace, withheld)
    if target.unread:
        return [target.subject], [], [target.unread]
    placements, unknown = explain_subject(context, target.subject)
    return [target.subject], [placement for placement in placements if target.group in (None, placement.group)], unknown


def _stops_everything(cluster: Cluster, finding: Finding) -> bool:
    """Without a leader nothing is read, so no finding can name the subject."""
    return finding.code == "scheduler-not-running" and not cluster.nodes and not cluster.is_complete(Kind.NODES)


_MAX_UNREADABLE = 3


def with_evidence_notes(diagnosis: Diagnosis, cluster: Cluster) -> Diagnosis:
    evidence = cluster.pasted
    ids = {cluster.node_subject(node): node.id for node in cluster.nodes} if evidence.logs else {}
    diagnosis = with_log_lines(diagnosis, evidence.logs, partial(_names, ids))
    more = len(evidence.damage) - _MAX_UNREADABLE
    unreadable = (
        *evidence.damage[:_MAX_UNREADABLE],
        *([f"{counted(more, 'more file')} could not be read."] * (more > 0)),
    )
    diagnosis = replace(diagnosis, notes=(*diagnosis.notes, *unreadable, *evidence.unread))
    pastes = list(evidence.pastes)
    # What keeps a node undecided for a job is more pressing than anything that a paste lacks in general.
    pressing = next((unknown for unknown in diagnosis.unknown if unknown.command.startswith("nomad node status")), None)
    if pastes and pressing and pressing != pastes[0].lacks:
        first = replace(pastes[0], cannot=f"show {pressing.needs}", lacks=pressing)
        pastes = [first] if diagnosis.placements else [first, *pastes]
    elif diagnosis.placements:
        pastes = []
    elif diagnosis.subjects:
        pastes = [paste for paste in pastes if paste.lacks.subject in diagnosis.subjects] or pastes
    return with_paste_notes(diagnosis, pastes)


def _names(ids: dict[str, str], finding: Finding) -> Iterator[str]:
    """A name alone is too common a word, as `client` or `http` would be."""
    kind, _, name = finding.subject.partition("/")
    if kind == "job":
        yield from (f"{key}={name.partition('/')[2]}" for key in ("job_id", "job"))
    elif finding.subject in ids:
        yield from (ids[finding.subject], f"node_name={name}", f"node={name}")
