"""Whether an allocation serves. Forecasts, rehearsals and operations all ask here.

Nomad records an allocation's health once, soon after it starts, and never again. An allocation that was marked healthy
may since have begun to crash or to fail its checks, and a healthy canary takes none of the service's traffic until it
is promoted. So an allocation serves only if it runs, is not a canary, has not restarted recently, and passes whichever
of its checks were asked for. Checks that were asked for and could not be read do not pass. Where none were asked for,
as in files, Nomad's own health result is used instead.

A task's start time is by its client's clock, which may be minutes off. It is only ever subtracted from another time by
that same clock. Otherwise the task's age is counted from when the servers last changed the allocation, which is never
before they heard of the start. Each is a lower bound, so a wrong clock cannot make an allocation count early, and the
second grows whatever the client's clock says, so it cannot hold one back for long.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from math import inf

from muster.engines.nomad.controllers.migrate import awaits_health_result, migrate_limits_of
from muster.engines.nomad.objects.allocation import Allocation, CheckResults, TaskState
from muster.engines.nomad.objects.job import Job, TaskGroup
from muster.engines.nomad.objects.probe import Probe
from muster.engines.nomad.objects.timestamps import NANOSECONDS, exact_seconds
from muster.text.wording import counted

_QUIET_PER_RESTART = 60
_LONGEST_QUIET = 600
"""A task that crashed is relied on again once it has run for a minute for each of its restarts, or for ten minutes."""
_TIME_TO_SCHEDULE = 60
"""Even a change of count makes a new version, which the allocations take on only when the scheduler gets to it."""
_CHECK_GRACE = 30
"""Seconds for which a check may fail before that is a fault. The allocation does not serve meanwhile."""


class VersionHealth(Enum):
    """What is known of the version of a job that would replace an allocation."""

    WORKS = auto()
    """It is the allocation's own, or another allocation of it serves."""
    STARTING = auto()
    """Its first allocations are about to be placed, or to get a health result."""
    UNTRIED = auto()
    FAILS = auto()


def is_staying(allocation: Allocation) -> bool:
    """`alloc stop` flags an allocation at once. The scheduler tells it to stop a moment later."""
    return allocation.is_wanted and not allocation.is_migrating


def is_up(allocation: Allocation) -> bool:
    return is_staying(allocation) and _is_running(allocation)


def is_plainly_ready(allocation: Allocation, checks: CheckResults | None) -> bool:
    """A quick test for an allocation that is ready whatever its job says and whatever the time."""
    is_plain = allocation.health is True and not allocation.is_canary and (checks is None or checks.are_passing)
    return is_plain and allocation.client_status == "running" and is_staying(allocation) and not _restarted(allocation)


@dataclass(frozen=True)
class GroupHealth:
    """The health of one task group's allocations at one moment."""

    job: Job
    group: TaskGroup
    now: datetime | None
    """By the servers' clock."""
    checks: Mapping[str, CheckResults]
    """By allocation ID."""
    probes: Mapping[str, Probe]
    """By node ID. They give the time by the clients' clocks."""

    def serves(self, allocation: Allocation) -> bool:
        checks = self.checks.get(allocation.id)
        if is_plainly_ready(allocation, checks):
            return True
        if not self.may_serve(allocation) or (checks and checks.unread):
            return False
        return not (self._has_just_crashed(allocation) or self._has_just_restarted(allocation))

    def may_serve(self, allocation: Allocation) -> bool:
        """Nothing shows that it is out of service at this moment, though it may not be one to rely on."""
        if allocation.is_canary or not _is_running(allocation):
            return False
        checks = self.checks.get(allocation.id)
        # One that started too slowly is called unhealthy for good, and only its checks can show that it has recovered.
        return not (checks and checks.failing) and (allocation.health is not False or bool(checks))

    def is_ready(self, allocation: Allocation) -> bool:
        """It serves, has done so for as long as its group asks, and is not leaving."""
        if not (is_staying(allocation) and self.serves(allocation)):
            return False
        if allocation.health is not None:
            return True
        if awaits_health_result(allocation, self.job, self.group, self.now):
            return False
        # Outside a deployment, a client reports health even without an update block. Checks may take that long.
        limits, is_unchecked = migrate_limits_of(self.group), self.group.has_checks and allocation.id not in self.checks
        needed = limits.healthy_deadline if is_unchecked else limits.min_healthy_time
        return self._age(allocation, _tasks(allocation)) >= needed

    def is_starting(self, allocation: Allocation) -> bool:
        """Its client is about to report its health, and nothing has gone wrong so far."""
        is_awaited = allocation.is_wanted and awaits_health_result(allocation, self.job, self.group, self.now)
        return is_awaited and not self.failure(allocation)

    def failure(self, allocation: Allocation) -> str | None:
        """What is wrong with one that will not become ready by waiting a moment."""
        if allocation.is_migrating:
            return None
        if allocation.client_status == "failed":
            return "has failed"
        if not allocation.is_wanted:
            return None
        if self._has_just_crashed(allocation) and not self._is_still_preparing(allocation):
            return f"has restarted {counted(sum(task.restarts or 0 for task in _restarted(allocation)), 'time')}"
        checks = self.checks.get(allocation.id)
        if allocation.health is False and not (checks and checks.are_passing):
            return "was marked unhealthy"
        return "fails a service check" if checks and self.keeps_failing(allocation, checks) else None

    def next_version(self, allocations: Collection[Allocation]) -> tuple[int | None, VersionHealth]:
        """The version that Nomad would place for one of these that is stopped, unless that is a canary.

        It places the job's latest, even while the deployment of that is paused or has failed. Only where canaries
        have to be promoted first does it keep to the last version that was.
        """
        number = self.job.version
        if {allocation.version for allocation in allocations} <= {None, number}:
            return number, VersionHealth.WORKS
        own = [allocation for allocation in allocations if allocation.version is not None and not allocation.is_canary]
        if self.group.update and self.group.update.canary:
            number = max((allocation.version or 0 for allocation in own), default=number)
        newest = [allocation for allocation in own if allocation.version == number]
        if (
            number is None
            or len(newest) == len(own)
            or not any(alloc.is_wanted and alloc.version != number for alloc in own)
        ):
            return number, VersionHealth.WORKS
        if any(alloc.is_wanted and self.serves(alloc) and not self.is_starting(alloc) for alloc in newest):
            return number, VersionHealth.WORKS
        if any(allocation.health is False or self.failure(allocation) for allocation in newest):
            return number, VersionHealth.FAILS
        is_new = not newest and self._since((self.job.submit_time or 0) / NANOSECONDS) < _TIME_TO_SCHEDULE
        return number, VersionHealth.STARTING if is_new or any(map(self.is_starting, newest)) else VersionHealth.UNTRIED

    def _has_just_crashed(self, allocation: Allocation) -> bool:
        return any(
            task.state == "pending"
            or self._age(allocation, [task]) < min(_QUIET_PER_RESTART * (task.restarts or 0), _LONGEST_QUIET)
            for task in _restarted(allocation)
            if task.has_crashed
        )

    def _is_still_preparing(self, allocation: Allocation) -> bool:
        """A task that runs once, such as to wait for a database, may need several tries. The client sets the limit."""
        tasks = self.group.tasks or ()
        once = {task.name for task in tasks if task.lifecycle and task.lifecycle.hook and not task.lifecycle.sidecar}
        crashed = {name for name, state in (allocation.task_states or {}).items() if state and state.has_crashed}
        return crashed <= once and awaits_health_result(allocation, self.job, self.group, self.now)

    def keeps_failing(self, allocation: Allocation, checks: CheckResults) -> bool:
        """A task that has just started, or restarted, has until the healthy_deadline to pass."""
        if not checks.failing or self._since(checks.failing_since) < _CHECK_GRACE:
            return False
        starting = _restarted(allocation) if allocation.health else _tasks(allocation)
        is_early = bool(starting) and self._age(allocation, starting) < migrate_limits_of(self.group).healthy_deadline
        return not (is_early or awaits_health_result(allocation, self.job, self.group, self.now))

    def _has_just_restarted(self, allocation: Allocation) -> bool:
        """A restart that was asked for, as by a changed template, is not a failure but still interrupts service."""
        tasks = _restarted(allocation)
        return bool(tasks) and self._age(allocation, tasks) < migrate_limits_of(self.group).min_healthy_time

    def _age(self, allocation: Allocation, tasks: Iterable[TaskState]) -> float:
        """For how many seconds, at the least, all these tasks have run."""
        unchanged_for = self._since(max(allocation.modify_time, allocation.create_time) / NANOSECONDS)
        if not (started := max((exact_seconds(task.started_at) for task in tasks), default=0)):
            return unchanged_for
        reported = exact_seconds(allocation.deployment_status.timestamp) if allocation.deployment_status else 0
        # A person can set the health too, and a server then gives the time.
        if self.group.update and self.group.update.health_check == "manual":
            reported = 0
        probe = self.probes.get(allocation.node_id)
        probed = max((sample.collected or 0 for sample in probe.samples), default=0) if probe else 0
        return max(unchanged_for + max(0, reported - started), probed - started)

    def _since(self, moment: float) -> float:
        return self.now.timestamp() - moment if self.now else inf


def _is_running(allocation: Allocation) -> bool:
    """An allocation is still called running while one of its tasks waits to restart."""
    return allocation.client_status == "running" and not any(task.state == "pending" for task in _restarted(allocation))


def _tasks(allocation: Allocation) -> list[TaskState]:
    return [task for task in (allocation.task_states or {}).values() if task]


def _restarted(allocation: Allocation) -> list[TaskState]:
    """Without the tasks that have ended, such as one that prepares for the others and needed several tries."""
    return [task for task in (allocation.task_states or {}).values() if task and task.restarts and task.state != "dead"]
