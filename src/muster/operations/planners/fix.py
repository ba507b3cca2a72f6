"""`fix`: applies the remedy of a subject's finding, on evidence that is read again first."""

from collections.abc import Sequence
from dataclasses import dataclass

from muster.model.control import Observation
from muster.model.finding import Finding
from muster.model.intent import FixTarget
from muster.model.observation import (
    AgentLiveness,
    MachineState,
    ManualRemediation,
    NodeState,
    PurgeRemediation,
    ReleaseRemediation,
    Remediation,
    StepRemediation,
)
from muster.model.provider import PowerState
from muster.model.step import ApproveCsr, NodeRef, ReleaseReplicas, RemoveNodeRecord, SkipMachineDrain
from muster.model.thresholds import Thresholds
from muster.operations.decision import Decision, Done, Pending, Plan, Stop, combine, do, stop, wait
from muster.operations.node_locks import acquire_node_locks
from muster.operations.observed_state import ObservedState
from muster.operations.planners.machine_power import (
    await_still_removed,
    is_running,
    machine_is_off_flag,
    off_evidence,
    record_power_evidence,
    stop_if_reregistered,
)
from muster.text.wording import counted, listed, shell


@dataclass(frozen=True)
class FixPlanner:
    targets: Sequence[FixTarget]

    def plan(self, seen: ObservedState) -> Plan:
        lines, refusals = [], []
        for target in self.targets:
            match remedy := _remedy(seen, target)[1]:
                case None:
                    lines.append(f"What could be read shows no fault in {target.subject}.")
                    lines += _not_ruled_out(seen, target.subject)
                    refusals += _unknown_refusals(seen, target.subject)
                case ManualRemediation():
                    refusals += _instructions(remedy)
                case StepRemediation():
                    lines.append(remedy.summary)
                case PurgeRemediation() | ReleaseRemediation():
                    verb = "Purge the record of" if isinstance(remedy, PurgeRemediation) else "Release the replicas on"
                    lines.append(f"{verb} {remedy.node.name}. {_second_source(seen, remedy) or ''}".strip())
                    lines += _purge_warning(seen, remedy.node)
                    if isinstance(remedy, PurgeRemediation) and (machine := _held_by_purge(seen, remedy.node)):
                        effect = f"Its controller will then destroy {machine.instance}."
                        lines.append(f"Skip the drain of {machine.ref.subject}. {effect}")
                    refusals += filter(None, [_refusal(seen, remedy)])
        return Plan(tuple(dict.fromkeys(lines)), tuple(refusals))

    def next_step(self, seen: ObservedState) -> Decision:
        if pending := combine(_fix(seen, target) for target in self.targets):
            return pending
        fixed = [target.subject for target in self.targets if _was_fixed(seen, target)]
        others = [target.subject for target in self.targets if target.subject not in fixed]
        results = (("Fixed", fixed), ("Found nothing to fix in", others))
        return Done(" ".join(f"{words} {listed(subjects)}." for words, subjects in results if subjects))


def fix_target(cluster: Observation, subject: str, thresholds: Thresholds) -> FixTarget:
    finding = finding_for(cluster, subject, thresholds)
    remedy = cluster.remediation_for(finding, subject) if finding else None
    if isinstance(remedy, PurgeRemediation | ReleaseRemediation):
        return FixTarget(subject, remedy.node, had_fault=True)
    if isinstance(remedy, StepRemediation):
        return FixTarget(subject, write=remedy.step, had_fault=True)
    node = cluster.node_named(subject.removeprefix("node/")) if subject.startswith("node/") else None
    return FixTarget(subject, node.ref if node else None, had_fault=bool(finding))


def finding_for(cluster: Observation, subject: str, thresholds: Thresholds) -> Finding | None:
    """The worst that concerns the subject, its own first."""
    findings = [
        finding for finding in cluster.snapshot.why([subject], thresholds).findings if finding.concerns(subject)
    ]
    return min(findings, key=lambda finding: finding.subject != subject, default=None)


def _remedy(seen: ObservedState, target: FixTarget) -> tuple[Finding | None, Remediation | None]:
    if isinstance(step := target.write, ApproveCsr) and step.instance:
        return None, _approval_remedy(seen, step, step.instance)
    node = seen.cluster.node(target.node) if target.node else None
    subject = f"node/{node.ref.name}" if node else target.subject
    finding = finding_for(seen.cluster, subject, seen.thresholds)
    is_one_of_many = finding and finding.code == "mass-unreachable"
    if node and not is_one_of_many and _has_lost_its_machine(seen, node):
        return finding, PurgeRemediation(node.ref, None)
    if finding:
        return finding, seen.cluster.remediation_for(finding, subject)
    # Where no probe can prove a ghost, the operator's statement is the evidence. A node that has recovered refutes it.
    is_declared_off = node and node.ref.id in seen.terms.off and not target.had_fault
    return None, PurgeRemediation(node.ref, None) if node and is_declared_off else None


def _approval_remedy(seen: ObservedState, step: ApproveCsr, instance: str) -> Remediation:
    """No finding knows what a provider says. The machine may have gone since, if the operation was interrupted."""
    answer = seen.answers.get(instance)
    if answer and answer.instance and answer.instance.power is PowerState.RUNNING:
        return StepRemediation(step, f"Approve {step.request}: it matches {instance}.")
    return ManualRemediation(f"{step.request} matched {instance}, which its provider does not show running.", ())


def _instructions(remedy: ManualRemediation) -> list[str]:
    return [remedy.why, *(f"{number}. {step}" for number, step in enumerate(remedy.steps, 1))]


def _not_ruled_out(seen: ObservedState, subject: str) -> Sequence[str]:
    answer = seen.cluster.snapshot.why([subject], seen.thresholds)
    return answer.notes if answer.not_ruled_out else ()


def _unknown_refusals(seen: ObservedState, subject: str) -> list[str]:
    unknown = seen.cluster.snapshot.why([subject], seen.thresholds).unknown
    return [
        f"Cannot tell whether {subject} has a fault. Not known: {fact.needs}. To see: {fact.command}"
        for fact in unknown
    ]


def _purge_warning(seen: ObservedState, ref: NodeRef) -> list[str]:
    node, count = seen.cluster.node(ref), len(seen.cluster.replicas_on(ref))
    if not (node and node.agent is AgentLiveness.UNSURE and count):
        return []
    return [f"{ref.name} counts as ready. If it is on after all, this stops {counted(count, 'replica')} with no drain."]


def _was_fixed(seen: ObservedState, target: FixTarget) -> bool:
    history, node = seen.history, target.node
    if node is None:
        return target.write is not None and target.write in history.begun(type(target.write))
    return bool(
        history.begun(ReleaseReplicas, node.id)
        or (history.begun(RemoveNodeRecord, node.id) and not seen.cluster.node(node))
    )


def _has_lost_its_machine(seen: ObservedState, node: NodeState) -> bool:
    """One that is not dead may be a clone's. The Node of an OpenShift Machine goes with the Machine, by `retire`."""
    answer = seen.answer_for(node.ref)
    is_gone = answer and (answer.is_destroyed or (answer.instance is None and node.ref.id in seen.terms.off))
    return bool(is_gone) and node.agent is AgentLiveness.DEAD and not seen.cluster.machine_of(node.ref)


def _second_source(seen: ObservedState, remedy: PurgeRemediation | ReleaseRemediation) -> str | None:
    return (remedy.second_source if isinstance(remedy, PurgeRemediation) else None) or off_evidence(seen, remedy.node)


def _refusal(seen: ObservedState, remedy: PurgeRemediation | ReleaseRemediation) -> str | None:
    ref, node = remedy.node, seen.cluster.node(remedy.node)
    if node and node.remediation:
        return f"Leaving {ref.name} alone: {node.remediation}."
    if node and node.agent is AgentLiveness.ALIVE:
        return f"The agent of {ref.name} was heard from just now, so its machine is not off."
    if node and node.agent is AgentLiveness.UNSURE and node.answers and (count := len(seen.cluster.replicas_on(ref))):
        harm = f"An agent answers for {ref.name}, and a purge would stop its {counted(count, 'replica')} with no drain."
        return f"{harm} It is the machine's own, or a clone's. First: {shell('muster', 'drain', ref.name)}"
    if _second_source(seen, remedy):
        return None
    if is_running(seen, ref):
        return f"The provider says that the machine of {ref.name} is on. `muster retire` can stop it."
    flag = machine_is_off_flag(ref)
    return f"Nothing shows that the machine of {ref.name} is off. Make sure that it is, then give {flag}"


def _fix(seen: ObservedState, target: FixTarget) -> Pending | None:
    if target.write and (pending := _follow_up(seen, target.write)):
        return None if isinstance(pending, Done) else pending
    if not (ref := target.node):
        return _apply(seen, target)
    if not (node := seen.cluster.node(ref)):
        return stop_if_reregistered(seen, ref) or await_still_removed(seen, ref) or _after_purge(seen, ref)
    if (node.is_released and seen.history.begun(ReleaseReplicas, ref.id)) or seen.history.done(ReleaseReplicas, ref.id):
        return _after_release(seen, ref)
    return stop_if_reregistered(seen, ref) or _apply(seen, target)


def _held_by_purge(seen: ObservedState, node: NodeRef) -> MachineState | None:
    """Its Machine, if that is being deleted by a controller that would wait for ever for the missing Node."""
    machine = seen.cluster.machine_of(node)
    is_claimed = node.instance and any(other.ref.id != node.id for other in seen.cluster.nodes_on(node.instance))
    return machine if machine and machine.waits_for_lost_node and not is_claimed else None


def _after_purge(seen: ObservedState, node: NodeRef) -> Pending | None:
    if not (seen.history.begun(RemoveNodeRecord, node.id) and (machine := _held_by_purge(seen, node))):
        return None
    if machine.skips_drain:
        return _after_release(seen, node)
    if reason := machine.cannot_skip_drain:
        return wait(f"the drain of {machine.ref.subject} to become safe to skip: {reason}", polls=True)
    return do(SkipMachineDrain(machine.ref), "Its machine is off, and its Node has been removed.")


def _after_release(seen: ObservedState, node: NodeRef) -> Pending | None:
    left, machine = seen.cluster.replicas_on(node), seen.cluster.machine_of(node)
    if not left and machine and machine.is_deleting and not machine.cannot_delete:
        return wait(f"the Machine controller to finish deleting {machine.ref.subject}", polls=True)
    return combine(wait(f"{replica.subject} to be released", polls=True) for replica in left)


def _follow_up(seen: ObservedState, step: ApproveCsr | SkipMachineDrain) -> Decision | None:
    """None until the step has been begun. From then on the finding may have changed, and no longer guides."""
    if step not in seen.history.begun(type(step)):
        return None
    if step not in seen.history.done(type(step)):
        return do(step, "The last try got no answer. The step tests its own conditions.")
    if isinstance(step, SkipMachineDrain) and seen.cluster.machine(step.machine):
        return wait(f"the Machine controller to finish deleting {step.machine.subject}", polls=True)
    return Done("")


def _apply(seen: ObservedState, target: FixTarget) -> Pending | None:
    finding, remedy = _remedy(seen, target)
    evidence = (finding.summary, *finding.evidence) if finding else ()
    match remedy:
        case None:
            return None
        case ManualRemediation():
            return stop(_instructions(remedy))
        case StepRemediation() if remedy.step == target.write:
            return do(remedy.step, *evidence)
    was_shown = target.node and (target.had_fault or target.node.id in seen.terms.off)
    if isinstance(remedy, StepRemediation) or not (was_shown and target.node and remedy.node.id == target.node.id):
        return Stop(f"The fault of {target.subject} has changed since the plan was shown. Run `muster fix` again.")
    if pending := record_power_evidence(seen, remedy.node):
        return pending
    if refusal := _refusal(seen, remedy):
        return Stop(refusal)
    step = RemoveNodeRecord(remedy.node) if isinstance(remedy, PurgeRemediation) else ReleaseReplicas(remedy.node)
    return acquire_node_locks(seen, [remedy.node]) or do(step, *evidence, _second_source(seen, remedy) or "")
