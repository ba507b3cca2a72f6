"""Each state's word and tone. A tone has a shape as well as a colour."""

from collections.abc import Iterable, Mapping
from enum import StrEnum

from msgspec import Struct

from muster.model.finding import Finding, Severity
from muster.model.finding_history import HistoryEvent, RecordedChange
from muster.model.forecast import MoveOutcome, Prediction, Verdict
from muster.model.journal import OperationStatus, StepOutcome
from muster.model.placement import PlacementStatus


class Tone(StrEnum):
    """In order, from worst to best."""

    BAD = "bad"
    WARN = "warn"
    UNKNOWN = "unknown"
    IDLE = "idle"
    INFO = "info"
    OK = "ok"


class Badge(Struct, frozen=True):
    tone: Tone
    word: str


HEALTH = {
    Tone.BAD: "Critical or down",
    Tone.WARN: "Warning",
    Tone.UNKNOWN: "Cannot tell",
    Tone.IDLE: "Cordoned",
    Tone.INFO: "Joining or leaving",
    Tone.OK: "No fault",
}
SEVERITIES = {
    Severity.CRITICAL: Badge(Tone.BAD, "Critical"),
    Severity.WARNING: Badge(Tone.WARN, "Warning"),
    Severity.INFO: Badge(Tone.INFO, "Risk"),
}
VERDICTS = {
    Verdict.HANGS: Badge(Tone.BAD, "Will hang"),
    Verdict.COSTLY: Badge(Tone.WARN, "Costly"),
    Verdict.UNKNOWN: Badge(Tone.UNKNOWN, "Cannot tell"),
    Verdict.SAFE: Badge(Tone.OK, "Safe"),
}
MOVE_OUTCOMES = {
    MoveOutcome.BLOCKS: Badge(Tone.BAD, "Blocks the drain"),
    MoveOutcome.STRANDED: Badge(Tone.WARN, "Stranded"),
    MoveOutcome.LOST: Badge(Tone.WARN, "Stopped for good"),
    MoveOutcome.UNDECIDED: Badge(Tone.UNKNOWN, "Cannot tell"),
    MoveOutcome.WAITS: Badge(Tone.IDLE, "Never gets its turn"),
    MoveOutcome.MOVES: Badge(Tone.INFO, "Moves"),
    MoveOutcome.ENDS: Badge(Tone.IDLE, "Ends"),
    MoveOutcome.STAYS: Badge(Tone.IDLE, "Belongs to the node"),
}
OUTLOOKS = {
    PlacementStatus.RUNS: Tone.OK,
    PlacementStatus.FITS: Tone.OK,
    PlacementStatus.SHORT: Tone.BAD,
    PlacementStatus.UNKNOWN: Tone.UNKNOWN,
}
STATUSES = {
    OperationStatus.RUNNING: Tone.INFO,
    OperationStatus.INTERRUPTED: Tone.WARN,
    OperationStatus.STOPPED: Tone.BAD,
    OperationStatus.DONE: Tone.OK,
    OperationStatus.CANCELLED: Tone.IDLE,
}
OUTCOMES: Mapping[StepOutcome, Tone] = {
    StepOutcome.UNKNOWN: Tone.UNKNOWN,
    StepOutcome.DONE: Tone.OK,
    StepOutcome.REFUSED: Tone.WARN,
    StepOutcome.FAILED: Tone.BAD,
}
RANKS = {tone: rank for rank, tone in enumerate(Tone)}


def history_badge(change: RecordedChange | None) -> Badge:
    """None stands for a gap."""
    if change is None:
        return Badge(Tone.UNKNOWN, "Gap")
    tone = Tone.OK if change.change is HistoryEvent.CLEARED else SEVERITIES[change.fault.severity].tone
    return Badge(tone, change.change.capitalize())


def worst_tone(tones: Iterable[Tone]) -> Tone:
    return min(tones, key=RANKS.__getitem__, default=Tone.OK)


def ranking_tone(prediction: Prediction) -> Tone:
    """That of its worst forecast, which is the last."""
    if any(forecast.verdict is not Verdict.SAFE for forecast in prediction.forecasts):
        return VERDICTS[prediction.forecasts[-1].verdict].tone
    return Tone.UNKNOWN if prediction.unknown else Tone.OK


def tone_of(findings: Iterable[Finding], *, has_unknowns: bool) -> Tone:
    alarms = [SEVERITIES[finding.severity].tone for finding in findings if finding.is_alarm]
    return worst_tone([*alarms, Tone.UNKNOWN if has_unknowns else Tone.OK])
