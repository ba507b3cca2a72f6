"""Steps and notes in words."""

from muster.model import note, step
from muster.model.journal import JournalEntry, StepOutcome
from muster.model.sets import MachinePhase
from muster.text.wording import counted, listed

_TEMPLATES: dict[type, str] = {
    step.RenewNodeLock: "renew the lock on {act.node.name}",
    step.Cordon: "cordon {act.node.name}",
    step.Uncordon: "uncordon {act.node.name}",
    step.Evict: "evict {act.replica} from {act.node.name}",
    step.ScaleWorkload: "scale {act.workload} from {act.before} to {act.after}",
    step.StopSystemReplicas: "stop the system jobs on {act.node.name}",
    step.ReleaseReplicas: "release the replicas on {act.node.name}",
    step.RemoveNodeRecord: "remove the record of {act.node.name}",
    step.RunCommand: "run the command for {act.node.name}",
    step.RunGates: "run the gates of the next wave",
    step.RunHook: "run {act.hook} for {act.node.name}",
    step.DeleteMachine: "delete {act.machine.subject}",
    step.SkipMachineDrain: "let {act.machine.subject} skip its drain",
    step.GrowMachineSet: "scale {act.set} from {act.before} to {act.after}",
    step.ApproveCsr: "approve {act.request}",
    step.StopInstance: "stop {act.instance}",
    step.DestroyInstance: "destroy {act.instance}",
    note.ConditionsSet: "note that each wave begins only {act.summary}",
    note.PreMaintenanceState: "note the state of {act.node.name}",
    note.MachineDeclaredOff: "note that the machine of {act.node.name} is said to be off",
    note.InstanceSeen: "note that the provider shows {act.instance}",
}
_MILESTONES = {
    note.Milestone.CLEARED: "{} may be drained",
    note.Milestone.DRAINED: "{} is drained",
    note.Milestone.ABSENT: "{} has no record",
    note.Milestone.FINISHED: "{} is finished",
}
_BOOKKEEPING = (step.SetNodeLock, note.PreMaintenanceState, note.InstanceSeen, note.InitialSetState)


def is_bookkeeping(entry: JournalEntry) -> bool:
    """Whether it is worth a line only to somebody who asks for all."""
    is_minor = isinstance(entry.act, note.MilestoneReached) and entry.act.milestone is not note.Milestone.DRAINED
    return entry.outcome is StepOutcome.DONE and (is_minor or isinstance(entry.act, _BOOKKEEPING))


def describe_entry(entry: JournalEntry) -> str:
    if entry.outcome is StepOutcome.DONE:
        return describe_step(entry.act)
    outcome = "no answer" if entry.outcome is StepOutcome.UNKNOWN else entry.outcome
    return f"{describe_step(entry.act)}: {outcome}" + (f" ({entry.detail.rstrip('.')})" if entry.detail else "")


def describe_step(act: step.Step | note.Note) -> str:
    match act:
        case step.SetNodeLock():
            return f"{'lock' if act.lock and act.lock.until else 'unlock'} {act.node.name}"
        case note.WaveStarted():
            return f"start the next wave: {listed([f'node/{node.name}' for node in act.nodes], 8)}"
        case note.WaveDeferred():
            return f"put off the next wave until {act.until}" if act.until else "give up the wave, which has not begun"
        case note.MilestoneReached():
            return _MILESTONES[act.milestone].format(act.node.name)
        case step.LaunchInstances() if act.desired is None:
            return f"launch {listed([order.name for order in act.orders], 8)}"
        case step.LaunchInstances():
            return f"add {counted(len(act.orders), 'machine')} to {act.set}"
        case step.SuspendProcesses():
            return f"{'suspend' if act.suspended else 'resume'} {listed(act.scaling_processes, 8)} in {act.set}"
        case note.InitialSetState():
            return f"note that the set has {counted(len(act.members), 'machine')}"
        case note.PhaseEntered():
            is_unhealthy = act.phase is MachinePhase.RUNNING and not act.is_healthy
            return f"{act.name} is {'unhealthy' if is_unhealthy else act.phase}"
        case note.SurplusChosen():
            return f"choose {counted(len(act.members), 'machine')} to remove"
        case note.LaunchHalted():
            return f"abandon {counted(len(act.members), 'new machine')}"
    return _TEMPLATES[type(act)].format(act=act)
