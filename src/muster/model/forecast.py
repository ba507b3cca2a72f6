"""What a drain or a failure of nodes will do: to each replica, and as a whole."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import StrEnum

from msgspec import Struct

from muster.model.diagnosis import ExitCode, ObjectCounts
from muster.model.finding import FaultSummary, Severity, Unknown
from muster.model.spare import SpareNodes


class MoveOutcome(StrEnum):
    """In order, from worst to best."""

    BLOCKS = "blocks"
    """It keeps the drain from finishing, and nothing else becomes of it."""
    STRANDED = "stranded"
    """It goes, and its replacement does not start."""
    LOST = "lost"
    UNDECIDED = "undecided"
    WAITS = "waits"
    """Its turn never comes, behind one that blocks."""
    MOVES = "moves"
    ENDS = "ends"
    """It goes, and nothing need replace it."""
    STAYS = "stays"
    """It belongs to its node, as a DaemonSet's or a system job's does."""


class ReplicaMove(Struct, frozen=True):
    """What becomes of one replica."""

    workload: str
    outcome: MoveOutcome
    to: str | None = None
    """For one that moves, a node that the scheduler may choose. Very large drains name none."""
    holds_drain: bool = False
    """True of all that block it. Some also have another outcome, as when a deadline stops them in the end."""
    is_elsewhere: bool = False
    """It is on another node, and is preempted or goes with a replica that the drain stops."""


MAX_MOVES_WITH_DESTINATION = 500
"""Beyond this many replicas, those that are sure of a node are not given one."""


class Finishes(StrEnum):
    """Will the nodes become empty?"""

    YES = "yes"
    NO = "no"
    AT_DEADLINE = "at-deadline"
    UNKNOWN = "unknown"


class Verdict(StrEnum):
    """In order, from best to worst."""

    SAFE = "safe"
    UNKNOWN = "unknown"
    COSTLY = "costly"
    HANGS = "hangs"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)


class Shortfall(Struct, frozen=True):
    """Replicas of one workload that the drain takes away, and that will not come back."""

    subject: str
    count: int
    summary: str
    """Why not."""


class TemporaryShortfall(Shortfall, frozen=True):
    """Its replicas start again once their own nodes are given back, and enough others serve until then."""


class ForecastWarning(Struct, frozen=True):
    code: str
    subject: str
    summary: str
    severity: Severity = Severity.WARNING
    """A critical one makes the drain costly."""


class LocalVolume(Struct, frozen=True):
    """Data that stays on a node's machine, and is lost with it."""

    description: str
    name: str | None = None
    """What `disposable_volumes` is matched against: a volume's name, or a host path. None for what was not read."""
    is_untraced: bool = False
    """Once its replica has left, nothing in the cluster ties it to the node. The node lock then records it."""
    is_suspected: bool = False
    """It exists, and nothing shows whether this node is the one that holds it."""


class DataLeftWarning(ForecastWarning, frozen=True, kw_only=True):
    """The warning that a replica would start on another node, without its data."""

    node: str
    volume: str | None
    """As `LocalVolume.name`."""


def data_left_warning(code: str, subject: str, node: str, volume: LocalVolume) -> DataLeftWarning:
    summary = f"{subject} would start on another node without its data: {volume.description} stays on {node}."
    return DataLeftWarning(code, subject, summary, Severity.CRITICAL, node=node, volume=volume.name)


SERVICE_GAP = "service-gap"
"""The code of the warning that a workload will have no ready replica for a while."""
MAY_PASS_DEADLINE = "may-pass-deadline"
"""The code of the warning that a drain can take longer than its deadline."""
WEBHOOK_DEADLOCK = "webhook-deadlock"
"""The code of the fault that a webhook would have no pod left to admit its own. No operation goes that far."""
OUTAGE = "outage"
"""The code of the warning, and the name of the risk, that a workload loses its last ready replica."""
WAITS_FOR_NEW_NODE = "waits-for-new-node"
"""The code of the warning that replacements will have room only once an autoscaler has added a node."""
WAITS_FOR_OWN_NODE = "waits-for-own-node"
"""The code of the warning that replicas will be missing until their own nodes are given back."""
WAITS_FOR_BATCH = "waits-for-batch"
"""The code of the warning that an operation will wait for batch work to finish."""


def workloads_down(warnings: Iterable[ForecastWarning]) -> tuple[str, ...]:
    """Each workload that has no serving replica at some moment is warned of, whether or not one comes back."""
    return tuple(sorted({warning.subject for warning in warnings if warning.code == SERVICE_GAP}))


class Assumption(Struct, frozen=True):
    """What nobody can know in advance, and is taken to go as it has before."""

    subject: str
    summary: str


class Duration(Struct, frozen=True):
    """In seconds."""

    likely: int
    at_most: int

    def __add__(self, other: "Duration") -> "Duration":
        return Duration(self.likely + other.likely, self.at_most + other.at_most)

    def __mul__(self, times: int) -> "Duration":
        return Duration(self.likely * times, self.at_most * times)


NO_TIME = Duration(0, 0)


def longest(durations: Iterable[Duration]) -> Duration:
    """The time of things that happen side by side."""
    likely = at_most = 0
    for duration in durations:
        likely, at_most = max(likely, duration.likely), max(at_most, duration.at_most)
    return Duration(likely, at_most)


class MoveTime(Struct, frozen=True):
    """How long one replica takes, counted from its eviction."""

    stop: Duration
    back: Duration = NO_TIME
    """Until its replacement is ready, if it gets one."""
    settle: int = 0
    """For how long the replacement must then stay ready to count as available."""
    start_in_turn: Duration | None = None
    """Where replacements start one after another, the time that each takes."""
    is_last: bool = False
    """It is stopped after all the others."""

    @property
    def whole(self) -> Duration:
        return longest((self.stop, self.back + Duration(self.settle, self.settle)))


class WayOut(Struct, frozen=True):
    summary: str
    verdict: Verdict
    """Of the same drain, forecast again with the change."""
    missing: int | None = None
    """After a failure, how many replicas would still not come back."""
    down: int | None = None
    """After a failure, how many workloads would still be down at some moment."""


class Disruption(StrEnum):
    """What happens to the nodes."""

    DRAIN = "drain"
    FAILURE = "failure"
    """They die at once, with no drain. The forecast tells the state `AFTER_FAILURE` later."""
    ROLLING = "rolling"
    """`maintain` drains them in waves, and gives each wave back before the next."""


AFTER_FAILURE = timedelta(minutes=30)


class Recovery(Struct, frozen=True):
    """Replicas of one workload that fail with their nodes, and come back elsewhere without anybody's help."""

    subject: str
    count: int
    duration: Duration
    """From the failure until they serve."""


class Quorum(Struct, frozen=True):
    """The voters of etcd, or of Nomad's servers."""

    voters: int
    left: int
    """Those that are up after the failure."""
    needed: int

    @property
    def holds(self) -> bool:
        return self.left >= self.needed


class Forecast(Struct, frozen=True, kw_only=True):
    nodes: tuple[str, ...]
    disruption: Disruption = Disruption.DRAIN
    group: str | None = None
    """What the nodes have in common, such as their zone, if they were grouped."""
    finishes: Finishes
    order_dependent: bool = False
    """The order of evictions or the scheduler's choice decides. The other fields then describe the worse outcome."""
    cut_short: bool = False
    """There were too many orders to try them all, and one that was not tried may end worse."""
    moves: int = 0
    """Replicas that start again on another node."""
    recovers: tuple[Recovery, ...] = ()
    """After a failure."""
    quorum: Quorum | None = None
    """After a failure, if the control plane's members are known."""
    stuck: tuple[FaultSummary, ...] = ()
    unplaced: tuple[Shortfall, ...] = ()
    lost: tuple[str, ...] = ()
    """Stopped for good: pods, or Nomad jobs."""
    down: tuple[str, ...] = ()
    """The workloads that have no serving replica at some moment."""
    duration: Duration | None = None
    """Until the nodes are empty and the replacements serve. None if that may never be."""
    warnings: tuple[ForecastWarning, ...] = ()
    assumes: tuple[Assumption, ...] = ()
    unknown: tuple[Unknown, ...] = ()
    """Missing facts that could change this forecast. With any, it is not safe."""
    ways_out: tuple[WayOut, ...] = ()

    @property
    def verdict(self) -> Verdict:
        if self.finishes is Finishes.NO:
            return Verdict.HANGS
        is_critical = any(warning.severity is Severity.CRITICAL for warning in self.warnings)
        if self.finishes is Finishes.AT_DEADLINE or self.unplaced or self.lost or is_critical:
            return Verdict.COSTLY
        if self.finishes is Finishes.UNKNOWN or self.unknown or self.order_dependent or self.cut_short:
            return Verdict.UNKNOWN
        return Verdict.SAFE

    @property
    def missing(self) -> int:
        """How many replicas do not come back."""
        return len(self.lost) + sum(shortfall.count for shortfall in self.unplaced)

    @property
    def service_gaps(self) -> frozenset[str]:
        return frozenset(warning.subject for warning in self.warnings if warning.code == SERVICE_GAP)


class Blocker(Struct, frozen=True, kw_only=True):
    """One cause that keeps `maintain` from getting through."""

    code: str
    subject: str
    summary: str
    nodes: tuple[str, ...]
    """Those that it holds."""
    way_out: str | None = None
    """A change that was confirmed to remove it."""


class WavePlan(Struct, frozen=True):
    """An order in which nodes can be drained without harm, each wave being given back before the next."""

    waves: tuple[tuple[str, ...], ...]
    held: tuple[Forecast, ...]
    """The nodes that no wave can take, each forecast alone."""
    unplanned: tuple[str, ...] = ()
    """Always empty, since every node is planned. Programs may still read it."""
    blockers: tuple[Blocker, ...] = ()
    """For a rolling forecast: why nodes are held, by cause."""
    command: str | None = None
    """For a rolling forecast: it maintains the nodes of the waves."""


class Prediction(Struct, frozen=True, kw_only=True):
    """The answer to `forecast`."""

    engine: str
    now: datetime | None
    read: ObjectCounts
    unknown: tuple[Unknown, ...]
    forecasts: tuple[Forecast, ...]
    """One, or one for each node or group with the safest first."""
    by: str | None = None
    """The key by which nodes were grouped."""
    order: WavePlan | None = None
    spare: SpareNodes | None = None
    """If spare nodes were asked for. The one forecast is then of their drain."""
    left_short: tuple[str, ...] = ()
    """The workloads that the files of `--with` leave short before any node goes. No verdict covers those."""

    @property
    def exit_code(self) -> ExitCode:
        verdicts = {forecast.verdict for forecast in self.forecasts}
        if self.left_short or verdicts & {Verdict.COSTLY, Verdict.HANGS}:
            return ExitCode.FAULT
        return ExitCode.COULD_NOT_TELL if Verdict.UNKNOWN in verdicts or self.unknown else ExitCode.FINE
