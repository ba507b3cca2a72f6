"""`maintain`: wave by wave, drain, run the operator's command, wait for the nodes to be healthy, and uncordon.

A command that reboots usually returns while the machine is still up. The node would then be uncordoned, and the next
one drained, just before it goes down. So for operators who forget `--reboots`, `detect_reboot` reads the command's
text. It cannot see a reboot inside a script.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from itertools import starmap
from typing import NamedTuple

from msgspec.structs import replace

from muster.forecast.safety_checks import (
    busy_refusals,
    max_out_refusals,
    pending_destroy_refusals,
    pools_of,
    short_meanwhile_line,
    wave_rules,
    workloads_that_wait,
)
from muster.forecast.time_estimate import time_lines
from muster.forecast.waves import plan_waves
from muster.model.note import Milestone, MilestoneReached, PreMaintenanceState, WaveStarted
from muster.model.observation import Cordoned, NodeState
from muster.model.step import NodeRef, RunCommand
from muster.operations.decision import Decision, Done, Pending, Plan, Stop, combine, do, includes_step, stop, wait
from muster.operations.node_locks import acquire_node_locks, release_node_lock
from muster.operations.observed_state import ObservedState
from muster.operations.planners.cordon_and_forecast import (
    cordon_and_check,
    cordoned_by_others_lines,
    forecast_with_refusals,
    max_out_refusals_once_cordoned,
    service_gap_lines,
    stop_on_new_risks,
    uncordon,
)
from muster.operations.planners.eviction_batches import evict_replicas
from muster.operations.planners.machine_power import stop_if_name_reused
from muster.operations.planners.waiting_replicas import await_recovery, await_replicas
from muster.operations.planners.wave_conditions import WaveConditions
from muster.operations.planners.workload_locks import await_replicas_of_others
from muster.text.wording import counted, listed

_REBOOT = re.compile(
    r"""
    (?<![^\s;&|(`{])(?:(?:/usr)?/s?bin/)?
    (?:
        (?:soft-|ansible\.builtin\.|(?:ansible\.windows\.)?win_)?reboot | reboot-instances | Restart-Computer | poweroff
      | shutdown(?:\.exe)?\s(?:[^;&|\n]*\s)?(?:-[a-z]*r[a-z]*|--reboot|/r|-h|-P|now)
      | (?P<option>--reboot)
      | (?:tel)?init\s+[06]
      | systemctl\s(?:[^;&|\n]*\s)?(?:kexec|reboot\.target) | kexec\s+(?:-e|--exec)
      | power\s+(?:cycle|reset) | (?:instances|virsh)\s+reset | vm\s+restart
    )
    (?![^\s;&|)`}])
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NOT_RUN = re.compile(
    r"""
    (?<!\S)(?:echo|printf|logger|wall|grep|last|touch|rm|cat|which|\#|systemctl\s+(?:status|show|mask|unmask))\s[^;&|\n]*
  | --(?:skip|no|exclude)[\w-]*\s+reboot
    """,
    re.VERBOSE,
)
"""Commands whose arguments are only words, comments, and options that leave a reboot out."""
_ECHOED = re.compile(r"(?<!\S)echo\s([^;&|\n]*)(?=\|\s*(?:sudo\s+)?(?:at|sh|bash|ssh)\b)")
"""Words that are run after all, as in `echo reboot | at now`."""
_SYSRQ = re.compile(r"(?<!\S)echo\s+[bo]\s*(?:>|\|\s*(?:sudo\s+)?tee)\s*/proc/sysrq-trigger")
_PROBE = re.compile(r"(?<!\S)(?:grep|ls|stat|cat)\s[^;&|\n]*(?=&&)")
"""These are run for their exit status, like `test`."""
_CONDITION = re.compile(r"\|\||(?<![^\s;&(])(?:if|case|test|\[\[?)\s")
_DELAY = re.compile(r"(?<!\S)\+(\d{1,5})\b")


class DetectedReboot(NamedTuple):
    is_certain: bool
    """False where it depends on a test, as in `needs-restarting -r || reboot`."""
    delay: timedelta
    """As in `shutdown -r +5`."""


def detect_reboot(command: str) -> DetectedReboot | None:
    # Quotes only say which shell runs the words, as in `ssh host 'sudo reboot'`.
    text = re.sub("""["']""", " ", command)
    text = _NOT_RUN.sub("", _PROBE.sub("test ", _ECHOED.sub(r"\1", _SYSRQ.sub("reboot", text))))
    if not (found := _REBOOT.search(text)):
        return None
    minutes = _DELAY.search(text, found.start())
    # A program's --reboot often means "if an update needs it".
    is_certain = not (found["option"] or _CONDITION.search(text, 0, found.start()))
    return DetectedReboot(is_certain, timedelta(minutes=int(minutes[1]) if minutes else 0))


_TIME_TO_GO_DOWN = timedelta(minutes=1)
_HEARTBEAT_TIMEOUT = timedelta(minutes=1)
"""By then either engine has given up on a silent agent."""
_TIME_TO_RECOVER = timedelta(minutes=5)
_CLOCK_JITTER = timedelta(seconds=5)
"""A boot time that is worked out from an uptime wanders a little."""


@dataclass(frozen=True)
class MaintainPlanner:
    nodes: Sequence[NodeRef]
    command: str
    said_to_reboot: bool
    conditions: WaveConditions

    @cached_property
    def _reboot(self) -> DetectedReboot | None:
        return detect_reboot(self.command)

    @property
    def reboots(self) -> bool:
        return self.said_to_reboot or bool(self._reboot and self._reboot.is_certain)

    @property
    def _may_reboot(self) -> bool:
        return self.said_to_reboot or self._reboot is not None

    def plan(self, seen: ObservedState) -> Plan:
        nodes = {node.ref.name: node for node in seen.present(self.nodes)}
        order = plan_waves(seen.forecaster, list(nodes), wave_rules(seen, list(nodes.values()))).plan
        # With --surge, a node that no plain wave can take may still go alone.
        waves = [*order.waves, *(forecast.nodes for forecast in order.held)]
        back = "after a new boot" if self.reboots else "healthy"
        lines = [f"In {counted(len(waves), 'wave')}: drain, run the command, wait until back {back}, undrain."]
        if self._reboot and not self.said_to_reboot:
            lines.append(
                "The command reboots, so --reboots is implied."
                if self.reboots
                else "The command may reboot, so each node is given time to go down."
            )
        lines += self.conditions.plan_lines(seen.cluster.now)
        lines += time_lines(seen, [[nodes[name] for name in wave] for wave in waves])
        details = [f"Wave {number}: {listed(wave, 8)}." for number, wave in enumerate(waves, 1)]
        details += cordoned_by_others_lines(list(nodes.values()))
        refusals = busy_refusals(list(nodes.values())) + pending_destroy_refusals(list(nodes.values()))
        refusals += self._unseen_reboot_refusals(list(nodes.values()))
        short: defaultdict[str, list[str]] = defaultdict(list)
        for name, node in nodes.items():
            forecast, its_refusals = forecast_with_refusals(seen, [node])
            details += service_gap_lines(forecast)
            refusals += its_refusals
            for subject in workloads_that_wait(forecast):
                short[subject].append(name)
        lines += [*starmap(short_meanwhile_line, short.items()), *details]
        refusals += (refusal for held in order.held for refusal in max_out_refusals(seen, held.nodes))
        return Plan(tuple(dict.fromkeys(lines)), tuple(dict.fromkeys(refusals)))

    def next_step(self, seen: ObservedState) -> Decision:
        history = seen.history
        if not (wave := history.wave):
            waiting = history.unfinished(self.nodes)
            cordoned = cordoned_by_others_lines(seen.present(self.nodes))
            return (
                combine(release_node_lock(seen, node) for node in seen.cluster.locked_nodes)
                or (self.conditions.begin_wave(seen, waiting) if waiting else None)
                or Done(" ".join([f"Maintained {counted(len(self.nodes), 'node')}.", *cordoned]))
            )
        if returned := stop_if_name_reused(seen, wave):
            return returned
        if gone := [node.name for node in wave if not seen.cluster.node(node)]:
            return Stop(f"The record of {listed(gone)} is gone, so nothing can show that it is back.")
        nodes = seen.present(wave)
        undrained = [node.ref for node in nodes if not self._has_run(seen, node)]
        untouched = [node for node in nodes if not history.reached(node.ref, Milestone.CLEARED)]
        return (
            stop(pending_destroy_refusals(nodes))
            or self.conditions.give_up_wave(seen, nodes)
            or acquire_node_locks(seen, wave)
            or combine(self._record_state(seen, node) for node in nodes)
            or await_replicas_of_others(seen, untouched)
            or combine(await_recovery(seen, untouched))
            or _await_unhealthy_nodes(seen, untouched)
            or self.conditions.before_cordon(seen, cordon_and_check(seen, undrained))
            or evict_replicas(seen, undrained)
            or self._work_on_all(seen, nodes, undrained)
            or wait("the wave to end")
        )

    def _record_state(self, seen: ObservedState, node: NodeState) -> Pending | None:
        if any(state.node.id == node.ref.id for state in seen.history.since(WaveStarted, PreMaintenanceState)):
            return None
        state = PreMaintenanceState(node.ref, node.troubles, node.boot_id, node.booted_at, uptime=node.uptime)
        return stop(self._unseen_reboot_refusals([node])) or do(state)

    def _unseen_reboot_refusals(self, nodes: Sequence[NodeState]) -> list[str]:
        names = [node.ref.name for node in nodes if not (node.boot_id or node.booted_at)]
        if not (self.reboots and names):
            return []
        flag = ", and leave out --reboots" if self.said_to_reboot else ", which implies no --reboots"
        return [
            f"No boot ID or uptime is known for {listed(names)}, so a reboot could not be seen. If an agent is down, "
            f"start it. Otherwise run a script that reboots and returns only once the machine is up again{flag}."
        ]

    def _has_run(self, seen: ObservedState, node: NodeState) -> bool:
        """A reboot can cut off the command's answer, and must not be ordered twice for that."""
        history, key = seen.history, node.ref.id
        if history.done(RunCommand, key):
            return True
        if not (self._may_reboot and history.tried(RunCommand, key)):
            return False
        return node.agent.is_unresponsive or _has_rebooted(node, history.done(PreMaintenanceState, key)[-1])

    def _work_on_all(
        self, seen: ObservedState, nodes: Sequence[NodeState], undrained: Sequence[NodeRef]
    ) -> Pending | None:
        pending = combine(self._work_on(seen, node) for node in nodes)
        if not includes_step(pending, RunCommand):
            return pending
        # Another node may have gone down during the drain, as the last one does if its command reboots it late.
        if refusals := max_out_refusals_once_cordoned(seen, nodes):
            return wait(f"another node to come back: {refusals[0]}", polls=True)
        return stop_on_new_risks(seen, undrained) or pending

    def _work_on(self, seen: ObservedState, node: NodeState) -> Pending:
        ref, before = node.ref, seen.history.done(PreMaintenanceState, node.ref.id)[-1]
        has_rebooted = _has_rebooted(node, before)
        if not self._has_run(seen, node):
            # A boot during the drain must not pass for the one that the command brings about.
            if has_rebooted:
                return do(PreMaintenanceState(ref, before.troubles, node.boot_id, node.booted_at, uptime=node.uptime))
            may_be_going_down = self._may_reboot and seen.history.tried(RunCommand, ref.id)
            if may_be_going_down and seen.cluster.now < seen.started + _TIME_TO_GO_DOWN:
                return wait(f"a minute, to see whether the last try of the command reboots {ref.name}", polls=True)
            return do(RunCommand(ref, self.command), "It is cordoned and drained.")
        if self.reboots and not has_rebooted:
            return wait(f"{ref.name} to come back from a new boot", polls=True)
        if not has_rebooted and (unheard := self._await_heartbeat(seen, node, before)):
            return unheard
        troubles = [trouble for trouble in node.troubles if trouble not in before.troubles]
        if troubles or node.agent.is_unresponsive:
            return wait(f"{ref.name} to be healthy: {listed(troubles) or 'its agent is silent'}", polls=True)
        return (
            uncordon(node)
            or combine(await_replicas(seen, ref))
            or do(MilestoneReached(ref, Milestone.FINISHED), "It is back, and healthy.")
        )

    def _await_heartbeat(self, seen: ObservedState, node: NodeState, before: PreMaintenanceState) -> Pending | None:
        """An engine calls a node ready for a while after its machine has gone down. None once it has been heard."""
        ref = node.ref
        if before.last_heartbeat is None:
            return do(replace(before, last_heartbeat=node.heartbeat or ""), "The command has ended.")
        waited = seen.cluster.now - seen.history.entries(PreMaintenanceState, ref.id)[-1].at
        if self._reboot and waited < self._reboot.delay + 2 * _TIME_TO_GO_DOWN:
            return wait(f"a while, to see whether the command reboots {ref.name}", polls=True)
        if node.heartbeat:
            is_heard = node.heartbeat != before.last_heartbeat
        else:
            is_heard = node.answers or waited >= max(_HEARTBEAT_TIMEOUT, 2 * seen.cluster.heartbeat)
        return None if is_heard else wait(f"a heartbeat from {ref.name}, now that the command has ended", polls=True)


def _await_unhealthy_nodes(seen: ObservedState, nodes: Sequence[NodeState]) -> Pending | None:
    """A few missed heartbeats must not end hours of maintenance. A node that stays down stops it, by the limit."""
    if not nodes or any(node.cordoned is not Cordoned.NO for node in nodes):
        return None
    if seen.cluster.now >= seen.history.entries(WaveStarted)[-1].at + _TIME_TO_RECOVER:
        return None
    names, pools = [node.ref.name for node in nodes], pools_of(seen)
    out = (seen.cluster.node_named(name) for name in sorted({name for ours in names for name in pools[ours].out}))
    unhealthy = [node.ref.name for node in out if node and node.cordoned is Cordoned.NO and not node.lock]
    if max_out_refusals(seen, names) and not max_out_refusals(seen, names, as_if_in=unhealthy):
        return wait(f"{listed(unhealthy)} to be healthy, before more nodes are taken out", polls=True)
    return None


def _has_rebooted(node: NodeState, before: PreMaintenanceState) -> bool:
    if node.boot_id and before.boot_id:
        return node.boot_id != before.boot_id
    if not (node.booted_at and before.booted_at):
        return False
    if node.uptime is None or before.uptime is None:
        return node.booted_at > before.booted_at + _CLOCK_JITTER
    # Setting the clock moves the time of the boot too. A new boot lowers the uptime, or comes after it was last seen.
    last_seen = before.booted_at + timedelta(seconds=before.uptime)
    return node.uptime < before.uptime - _CLOCK_JITTER.total_seconds() or node.booted_at > last_seen + _CLOCK_JITTER
