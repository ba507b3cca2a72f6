"""Where answers offer commands. Each gets the options of the answer's source: `text/source_options.py` says why."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING

from msgspec.structs import fields, replace

from muster.model.diagnosis import Diagnosis
from muster.model.drain_offer import DrainOffer
from muster.model.finding import Finding, Unknown
from muster.model.forecast import Forecast, Prediction, WavePlan
from muster.model.journal import OperationRecord
from muster.model.placement import Placement
from muster.model.what_if import WhatIf
from muster.text.source_options import SourceOptions
from muster.text.wording import muster_command

if TYPE_CHECKING:
    from muster.operations.runner import Proposal


def forecast_command(source: SourceOptions, what_if: WhatIf) -> str:
    """The command that asks this."""
    return source.added_to(muster_command("forecast", *_options_of(what_if), on=what_if.nodes))


def _options_of(what_if: WhatIf) -> Iterator[str]:
    """Each field but the nodes is an option of the same name."""
    for field in fields(what_if):
        if field.name == "nodes" or (value := getattr(what_if, field.name)) == field.default:
            continue
        yield "--" + field.name.replace("_", "-")
        if isinstance(value, timedelta):
            minutes, rest = divmod(value.total_seconds(), 60)
            yield f"{value.total_seconds():.10g}s" if rest else f"{minutes:.0f}m"
        elif value is not True:
            yield "none" if value is None else str(value)


def diagnosis_for(source: SourceOptions, diagnosis: Diagnosis) -> Diagnosis:
    return replace(
        diagnosis,
        findings=tuple(finding_for(source, finding) for finding in diagnosis.findings),
        placements=tuple(_placement(source, placement) for placement in diagnosis.placements),
        unknown=unknowns_for(source, diagnosis.unknown),
        notes=_sentences(source, diagnosis.notes),
    )


def prediction_for(source: SourceOptions, prediction: Prediction) -> Prediction:
    return replace(
        prediction,
        forecasts=tuple(forecast_for(source, forecast) for forecast in prediction.forecasts),
        order=prediction.order and _order(source, prediction.order),
        unknown=unknowns_for(source, prediction.unknown),
        spare=prediction.spare and replace(prediction.spare, command=_command(source, prediction.spare.command)),
    )


def forecast_for(source: SourceOptions, forecast: Forecast) -> Forecast:
    ways_out = tuple(replace(way, summary=source.added_within(way.summary)) for way in forecast.ways_out)
    return replace(forecast, unknown=unknowns_for(source, forecast.unknown), ways_out=ways_out)


def offer_for(source: SourceOptions, offer: DrainOffer) -> DrainOffer:
    commands = tuple(replace(offered, command=source.added_to(offered.command)) for offered in offer.commands)
    return DrainOffer(_sentences(source, offer.refusals), commands)


def proposal_for(source: SourceOptions, proposal: "Proposal") -> "Proposal":
    """To show, and not to begin: the journal keeps commands bare, since another host may resume the operation."""
    plan = proposal.plan
    forecast = plan.forecast and forecast_for(source, plan.forecast)
    return replace(
        proposal,
        plan=replace(
            plan, lines=_sentences(source, plan.lines), refusals=_sentences(source, plan.refusals), forecast=forecast
        ),
        unknowns=unknowns_for(source, proposal.unknowns),
    )


def record_for(source: SourceOptions, record: OperationRecord) -> OperationRecord:
    return replace(record, summary=source.added_within(record.summary))


def unknowns_for(source: SourceOptions, unknowns: Iterable[Unknown]) -> tuple[Unknown, ...]:
    return tuple(replace(unknown, command=source.added_to(unknown.command)) for unknown in unknowns)


def _order(source: SourceOptions, order: WavePlan) -> WavePlan:
    blockers = (
        replace(blocker, way_out=blocker.way_out and source.added_within(blocker.way_out)) for blocker in order.blockers
    )
    held = tuple(forecast_for(source, forecast) for forecast in order.held)
    return replace(order, held=held, blockers=tuple(blockers), command=_command(source, order.command))


def finding_for(source: SourceOptions, finding: Finding) -> Finding:
    remedy = replace(
        finding.remedy,
        summary=source.added_within(finding.remedy.summary),
        command=_command(source, finding.remedy.command),
        confirm=_command(source, finding.remedy.confirm),
    )
    return replace(finding, evidence=_sentences(source, finding.evidence), remedy=remedy)


def _placement(source: SourceOptions, placement: Placement) -> Placement:
    return replace(placement, notes=_sentences(source, placement.notes), confirm=_command(source, placement.confirm))


def _command(source: SourceOptions, command: str | None) -> str | None:
    return command and source.added_to(command)


def _sentences(source: SourceOptions, texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(source.added_within, texts))
