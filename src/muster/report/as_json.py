"""Answers as JSON, their JSON Schema, and serve's log lines. Keys are a contract: never rename or drop one."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import asdict

from muster.model.diagnosis import Diagnosis, ObjectCounts
from muster.model.difference import Difference
from muster.model.finding import Unknown
from muster.model.forecast import Forecast, Prediction, Verdict
from muster.model.journal import JournalEntry, OperationRecord
from muster.model.placement import PlacementStatus
from muster.model.serve_event import ServeEvent
from muster.model.sets import SetMachine, SetState
from muster.model.snapshot import Snapshot
from muster.report.differences import drain_reason
from muster.report.history import HistoryAnswer
from muster.report.operation_progress import progress_of
from muster.report.operations import REHEARSAL_END, OperationReport, kind_of, subjects_of
from muster.report.steps import describe_entry, describe_step, is_bookkeeping
from muster.text.escaping import CONTROL_CHARACTERS

SCHEMA = 1

# JSON allows these characters bare, but a terminal would act on them.
_UNSAFE_BUT_FOR_LINE_ENDS = re.compile(f"(?!\n){CONTROL_CHARACTERS.pattern}")


def diagnosis_json(diagnosis: Diagnosis) -> str:
    placements = [{**asdict(placement), "outlook": placement.outlook} for placement in diagnosis.placements]
    return _encode({**asdict(diagnosis), "placements": placements})


def prediction_json(prediction: Prediction) -> str:
    order = prediction.order and {**asdict(prediction.order), "held": list(map(_forecast, prediction.order.held))}
    return _encode({**asdict(prediction), "forecasts": list(map(_forecast, prediction.forecasts)), "order": order})


def difference_json(difference: Difference) -> str:
    drains = [
        {
            **asdict(drain),
            "verdict": drain.verdict,
            "reason": drain_reason(drain),
            "forecast": _forecast(drain.forecast),
        }
        for drain in difference.drains
    ]
    return _encode({**asdict(difference), "drains": drains})


def history_json(history: HistoryAnswer) -> str:
    return _encode(asdict(history))


def operation_report_json(report: OperationReport) -> str:
    proposal, forecast = report.proposal, report.proposal.plan.forecast
    operation = _operation(report.ended or proposal.record, report.entries)
    if report.is_rehearsal:
        operation |= {"rehearsal": True, "summary": f"{operation['summary']}\n{REHEARSAL_END}".lstrip()}
    if report.ended is None:
        operation |= {"id": None, "status": "declined" if proposal.may_begin else "refused"}
    return _encode(
        {
            "engine": proposal.record.engine,
            "now": proposal.record.asked_at,
            "read": report.read,
            "unknown": proposal.unknowns or (forecast.unknown if forecast else ()),
            "rehearsal": report.is_rehearsal,
            "refusals": proposal.plan.refusals,
            "forecasts": [_forecast(forecast)] if forecast else [],
            "operations": [operation],
        }
    )


def records_json(
    records: Sequence[tuple[OperationRecord, Sequence[JournalEntry]]], *, is_rehearsal: bool = False
) -> str:
    """The operations are the real journal's, even where a rehearsal found nothing to do about them."""
    operations = [_operation(record, entries) for record, entries in records]
    header = {"engine": None, "now": None, "read": ObjectCounts(), "unknown": (), "rehearsal": is_rehearsal}
    return _encode({**header, "operations": operations})


def sets_json(snapshot: Snapshot, sets: Sequence[SetState], unknowns: Sequence[Unknown]) -> str:
    listed = [
        {
            "name": state.policy.name,
            **{key: getattr(state, key) for key in ("wanted", "size", "unreadable", "operation")},
            "machines": list(map(_machine, state.machines)),
        }
        for state in sets
    ]
    header = {"engine": snapshot.engine, "now": snapshot.now, "read": snapshot.read, "unknown": unknowns}
    return _encode({**header, "sets": listed})


def _machine(machine: SetMachine) -> dict[str, object]:
    member = machine.member
    return {
        "name": member.name,
        "instance": member.id,
        "power": member.power,
        "phase": machine.phase,
        "node": machine.node.ref.name if machine.node else None,
        "replicas": machine.replicas,
        "trouble": machine.trouble,
        "overdue": machine.is_overdue,
        "outdated": member.is_outdated,
        "marked": member.is_marked,
    }


def _operation(record: OperationRecord, entries: Sequence[JournalEntry]) -> dict[str, object]:
    """The journal's own form is not shown: it can change with a migration, and these keys cannot."""
    progress = progress_of(record, entries)
    return {
        "id": record.id,
        "kind": kind_of(record),
        "subjects": subjects_of(record),
        **{
            key: getattr(record, key)
            for key in ("status", "summary", "asked_by", "asked_at", "engine", "cluster", "plan")
        },
        "rehearsal": False,
        "accepted": record.terms.acceptances,
        "progress": progress.how_far,
        "waiting_for": progress.awaited,
        "resumed": [{"by": resumption.by, "at": resumption.at} for resumption in record.resumed],
        "steps": [
            {
                "summary": describe_step(shown.entry.act),
                **{key: getattr(shown.entry, key) for key in ("at", "outcome", "detail", "evidence")},
                "in_progress": shown.is_in_flight,
            }
            for shown in progress.entries
        ],
    }


def _forecast(forecast: Forecast) -> dict[str, object]:
    return {"verdict": forecast.verdict, **asdict(forecast)}


def _encode(answer: dict[str, object]) -> str:
    if isinstance(read := answer.get("read"), ObjectCounts):
        answer["read"] = {key: count for key, count in asdict(read).items() if key != "finished"}
    text = msgspec.json.format(msgspec.json.encode({"schema": SCHEMA, **answer}), indent=2).decode()
    if text.isascii() and "\x7f" not in text:
        return text
    return _UNSAFE_BUT_FOR_LINE_ENDS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


class Refusal(msgspec.Struct):
    """What the server gives with any status but 200."""

    error: str


def answers_schema() -> dict[str, Any]:
    """It allows other keys, since later versions add some."""
    answers = Diagnosis, Prediction, Difference, HistoryAnswer, Refusal
    (outlook, verdict, *roots), types = msgspec.json.schema_components((PlacementStatus, Verdict, *answers))
    types["Placement"]["properties"]["outlook"] = outlook
    types["Forecast"]["properties"]["verdict"] = verdict
    types["DrainChange"]["properties"] |= {"verdict": verdict, "reason": {"type": ["string", "null"]}}
    del types["ObjectCounts"]["properties"]["finished"]
    for answer in answers:
        types[answer.__name__]["properties"]["schema"] = {"const": SCHEMA}
    for definition in types.values():
        # An answer spells out every key, even one that has its default.
        if "properties" in definition:
            definition["required"] = list(definition["properties"])
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "The answers of muster check, why, forecast and diff, and the history of findings",
        "anyOf": roots,
        "$defs": types,
    }


def event_line(event: ServeEvent, now: datetime) -> str | None:
    """Printable ASCII, whatever the cluster calls its objects. None for a bookkeeping step."""
    message = event.message
    if not isinstance(message, str) and is_bookkeeping(message):
        return None
    fields = {
        "time": now.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "level": event.level,
        "event": event.name,
        "subject": event.subject,
        "operation": event.operation,
        "message": message if isinstance(message, str) else describe_entry(message),
    }
    return json.dumps({key: value for key, value in fields.items() if value is not None})
