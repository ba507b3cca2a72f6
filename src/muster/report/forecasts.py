"""The answer to `forecast` as text, verdict first."""

from collections.abc import Iterator, Sequence
from operator import attrgetter

from muster.grouping import group_by
from muster.model.drain_offer import DrainOffer
from muster.model.finding import FaultSummary, Severity
from muster.model.forecast import (
    MAY_PASS_DEADLINE,
    SERVICE_GAP,
    Assumption,
    DataLeftWarning,
    Disruption,
    Finishes,
    Forecast,
    ForecastWarning,
    Prediction,
    Recovery,
    Verdict,
    WavePlan,
    WayOut,
)
from muster.report.findings import write_unknown
from muster.report.terminal_page import TerminalPage
from muster.text.wording import counted, listed, seconds_in_words

VERDICT_COLOURS = {Verdict.SAFE: "green", Verdict.UNKNOWN: "yellow", Verdict.COSTLY: "red", Verdict.HANGS: "red"}
_WORDS = {Verdict.SAFE: "safe", Verdict.UNKNOWN: "unknown", Verdict.COSTLY: "costly", Verdict.HANGS: "will hang"}
_WAY_OUT_OUTCOMES = {
    Verdict.SAFE: "Then it is safe.",
    Verdict.COSTLY: "Then it finishes, at a lower cost.",
    Verdict.HANGS: "It still hangs then, on less.",
}
_LINES_PER_KIND = 4
_ROWS_PER_VERDICT = 10
_WAVES = 8


def write_together(page: TerminalPage, prediction: Prediction, offer: DrainOffer | None = None) -> None:
    (forecast,) = prediction.forecasts
    _write_forecast(page, forecast)
    if prediction.order:
        _write_order(page, prediction.order)
    if offer:
        _write_offer(page, offer)
    write_unknown(page, prediction.unknown)


def _write_offer(page: TerminalPage, offer: DrainOffer) -> None:
    page.gap()
    if offer.refusals:
        page.paragraph("`muster drain` would refuse this:", bold=True)
        page.first_few(offer.refusals, _LINES_PER_KIND, "  - ")
    for offered in offer.commands:
        if offered.purpose:
            page.paragraph(offered.purpose)
        page.command(offered.command, f"  {offered.label}:".ljust(12))


def _write_forecast(page: TerminalPage, forecast: Forecast) -> None:
    page.paragraph(headline(forecast), colour=VERDICT_COLOURS[forecast.verdict], bold=True)
    for sentence in filter(None, (order_note(forecast), time_taken(forecast), quorum_note(forecast))):
        page.paragraph(sentence)
    page.gap()
    if forecast.disruption is Disruption.FAILURE and forecast.down:
        page.paragraph(page.listed(forecast.down, 3), "  Down:    ")
    page.first_few(list(map(_recovery, forecast.recovers)), _LINES_PER_KIND, "  Back:    ")
    page.first_few(_by_code(page, forecast.stuck), _LINES_PER_KIND, "  Stuck:   ")
    lines = [f"{short.subject} by {counted(short.count, 'replica')}: {short.summary}" for short in forecast.unplaced]
    page.first_few(lines, _LINES_PER_KIND, "  Short:   ")
    if forecast.lost:
        page.paragraph(page.listed(forecast.lost, 3), "  Lost:    ")
    write_remarks(page, warnings_to_show(forecast), forecast.assumes)
    page.gap()
    for rank, way in enumerate(forecast.ways_out):
        label = "Or:      " if rank else "Way out: "
        page.paragraph(f"{way.summary.rstrip('.')}. {way_out_outcome(forecast, way)}", label)


def write_remarks(page: TerminalPage, warnings: Sequence[ForecastWarning], assumes: Sequence[Assumption]) -> None:
    warnings = sorted(warnings, key=lambda warning: -warning.severity.rank)
    serious = [warning for warning in warnings if warning.severity is not Severity.INFO]
    page.first_few(_by_code(page, serious), _LINES_PER_KIND, "  Warning: ")
    page.first_few(_by_code(page, warnings[len(serious) :]), _LINES_PER_KIND, "  Note:    ")
    page.first_few([assumption.summary for assumption in assumes], _LINES_PER_KIND, "  Assumes: ")


def _recovery(recovery: Recovery) -> str:
    after = seconds_in_words(recovery.duration.likely)
    return f"{recovery.subject}: {counted(recovery.count, 'replica')}, after about {after}"


def warnings_to_show(forecast: Forecast) -> Sequence[ForecastWarning]:
    """After a failure, the gaps in service are shown as what is down."""
    is_failure = forecast.disruption is Disruption.FAILURE
    return [warning for warning in forecast.warnings if not (is_failure and warning.code == SERVICE_GAP)]


def way_out_outcome(forecast: Forecast, way: WayOut) -> str:
    if forecast.disruption is Disruption.DRAIN:
        return _WAY_OUT_OUTCOMES[way.verdict]
    ending = (
        f"Then {counted(way.missing, 'replica')} would stay missing" if way.missing else "Then everything comes back"
    )
    if way.down and not way.missing:
        ending += f", after a gap in service for {counted(way.down, 'workload')}"
    elif way.down or forecast.down:
        ending += f", and {counted(way.down, 'workload') if way.down else 'no workload'} would be down"
    if way.verdict is Verdict.COSTLY and not way.missing:
        return f"{ending}, but other harm remains."
    return f"{ending}, as far as can be told." if way.verdict is Verdict.UNKNOWN else f"{ending}."


def order_note(forecast: Forecast) -> str:
    if forecast.order_dependent:
        return "That depends on the order of evictions or the scheduler's choice. This is the worse outcome."
    if forecast.cut_short and forecast.verdict is Verdict.UNKNOWN:
        return "Every order that was tried ends well, but room is so short that another may not."
    return ""


def quorum_note(forecast: Forecast) -> str:
    if (quorum := forecast.quorum) is None:
        return ""
    members = f"{quorum.left} of {counted(quorum.voters, 'member')}, and needs {quorum.needed}"
    return f"The control plane {'keeps' if quorum.holds else 'loses'} its quorum: it has {members}."


def write_each(page: TerminalPage, prediction: Prediction) -> None:
    if prediction.forecasts:
        _write_ranking(page, prediction)
    else:
        page.paragraph(
            "Cannot tell: no node was read." if prediction.unknown else "The cluster has no node.", bold=True
        )
    write_unknown(page, prediction.unknown)


def _write_ranking(page: TerminalPage, prediction: Prediction) -> None:
    by_verdict = group_by(prediction.forecasts, attrgetter("verdict"))
    parts = [f"{len(alike):,} {_WORDS[verdict]}" for verdict, alike in by_verdict.items()]
    page.paragraph(f"Of {what_was_ranked(prediction)}: {', '.join(parts)}.", bold=True)
    page.gap()
    rows = [_headings(prediction)]
    for verdict, alike in by_verdict.items():
        shown = alike[: page.most(_ROWS_PER_VERDICT)]
        rows += map(_row, shown)
        if hidden := len(alike) - len(shown):
            rows.append([f"+{hidden:,} with -v", _WORDS[verdict], *[""] * (len(rows[0]) - 2)])
    page.columns(rows)
    everywhere = [assumption for assumption in prediction.forecasts[0].assumes if assumption.subject == "cluster"]
    page.first_few([assumption.summary for assumption in everywhere], _LINES_PER_KIND, "Assumes: ")
    if by_verdict.keys() != {Verdict.SAFE}:
        page.gap()
        how = f"Give --by {prediction.by}=NAME" if prediction.by else "Name a node"
        page.paragraph(f"{how} instead of --each to see its forecast in full, with the way out.")


def what_was_ranked(prediction: Prediction) -> str:
    """`3 zones, each failing alone`."""
    count, by = len(prediction.forecasts), prediction.by or "node"
    what = counted(count, by) if by in ("node", "zone", "datacenter", "pool") else f"{counted(count, 'value')} of {by}"
    is_failure = any(forecast.disruption is Disruption.FAILURE for forecast in prediction.forecasts[:1])
    return f"{what}, each {'failing' if is_failure else 'drained'} alone"


def _headings(prediction: Prediction) -> list[str]:
    disruption = prediction.forecasts[0].disruption
    counts = ("DOWN", "BACK", "MISSING") if disruption is Disruption.FAILURE else ("MOVES",)
    return [(prediction.by or "node").upper(), disruption.upper(), *["NODES"] * bool(prediction.by), *counts, "WHY"]


def _row(forecast: Forecast) -> list[str]:
    is_failure = forecast.disruption is Disruption.FAILURE
    counts = [len(forecast.down), forecast.moves, forecast.missing] if is_failure else [forecast.moves]
    if forecast.group is not None:
        counts.insert(0, len(forecast.nodes))
    name = forecast.group or forecast.nodes[0]
    return [name, _WORDS[forecast.verdict], *map(str, counts), next(verdict_reasons(forecast), "")]


def counts_of(forecast: Forecast) -> str:
    """A row of the ranking, as a sentence."""
    if forecast.disruption is not Disruption.FAILURE:
        return f"{counted(forecast.moves, 'replica moves', 'replicas move')}."
    last = max((recovery.duration.likely for recovery in forecast.recovers), default=0)
    when = f" after about {seconds_in_words(last)}" if last and not time_taken(forecast) else ""
    counts = (
        (len(forecast.down), "workload", "down"),
        (forecast.moves, "replica", f"back{when}"),
        (forecast.missing, "replica", "still missing after half an hour"),
    )
    parts = [f"{counted(count, noun)} {fate}" for count, noun, fate in counts if count]
    return f"{', '.join(parts)}." if parts else ""


def headline(forecast: Forecast) -> str:
    return _failure_headline(forecast) if forecast.disruption is Disruption.FAILURE else _drain_headline(forecast)


def _failure_headline(forecast: Forecast) -> str:
    failure = f"the failure of {forecast.group or listed(forecast.nodes)}"
    if forecast.verdict is Verdict.UNKNOWN:
        return f"Cannot tell whether the cluster recovers from {failure}."
    if forecast.verdict is Verdict.SAFE:
        gaps = f", and {counted(len(forecast.down), 'workload')} will be down until then" if forecast.down else ""
        return f"The cluster recovers from {failure}: {counted(forecast.moves, 'replica')} will come back{gaps}."
    costs = ["cost the control plane its quorum"] if forecast.quorum and not forecast.quorum.holds else []
    return f"T{failure[1:]} will {listed([*costs, *_costs(forecast)], 4) or 'do harm'}."


def _drain_headline(forecast: Forecast) -> str:
    together = " together" if len(forecast.nodes) > 1 else ""
    drain = f"drain of {forecast.group or listed(forecast.nodes) + together}"
    if forecast.verdict is Verdict.SAFE:
        gaps = (
            f", and {counted(len(forecast.service_gaps), 'workload')} will have a gap in service"
            if forecast.service_gaps
            else ""
        )
        return f"The {drain} is safe: {counted(forecast.moves, 'replica')} will move{gaps}."
    if forecast.verdict is Verdict.HANGS:
        return f"The {drain} will hang."
    if forecast.verdict is Verdict.UNKNOWN:
        return f"Cannot tell whether the {drain} is safe."
    costs = _costs(forecast)
    if forecast.finishes is Finishes.AT_DEADLINE:
        return f"The {drain} will {listed(['run to its deadline', *costs])}."
    ends = "will finish" if forecast.finishes is Finishes.YES else "may finish"
    return f"The {drain} {ends}, but will {listed(costs) or 'do harm'}."


def _costs(forecast: Forecast) -> list[str]:
    costs = []
    if missing := sum(shortfall.count for shortfall in forecast.unplaced):
        costs.append(f"leave {counted(missing, 'replica')} missing")
    if forecast.lost:
        costs.append(f"stop {counted(len(forecast.lost), 'workload')} for good")
    if left := {warning.subject for warning in forecast.warnings if isinstance(warning, DataLeftWarning)}:
        costs.append(f"leave the data of {counted(len(left), 'workload')} behind")
    return costs


def time_taken(forecast: Forecast) -> str:
    if forecast.duration is None or not forecast.duration.at_most:
        return ""
    about = seconds_in_words(forecast.duration.likely)
    limit = seconds_in_words(forecast.duration.at_most, round_up=True)
    return (
        f"{'Recovery' if forecast.disruption is Disruption.FAILURE else 'It'} takes about {about}, and at most {limit}."
    )


def verdict_reasons(forecast: Forecast) -> Iterator[str]:
    """Worst first."""
    if forecast.quorum and not forecast.quorum.holds:
        yield "the control plane loses its quorum"
    yield from (f"{stuck.code}: {stuck.subject}" for stuck in forecast.stuck)
    yield from (f"{short.subject} ends {short.count} short" for short in forecast.unplaced)
    yield from (f"{subject} is lost" for subject in forecast.lost)
    yield from (
        f"{warning.code}: {warning.subject}" for warning in forecast.warnings if warning.severity is Severity.CRITICAL
    )
    yield from (f"needs {unknown.needs}" for unknown in forecast.unknown)
    if forecast.order_dependent:
        yield "depends on the order"
    if forecast.cut_short:
        yield "too little room to be sure"
    for warning in forecast.warnings:
        if warning.code == MAY_PASS_DEADLINE:
            yield f"{warning.code}: {warning.subject}"
    if forecast.service_gaps:
        yield f"gap in {listed(sorted(forecast.service_gaps), 1)}"


def _by_code(page: TerminalPage, remarks: Sequence[FaultSummary | ForecastWarning]) -> list[str]:
    """One line for each code, which names the other subjects that have it."""
    groups = [[remark] for remark in remarks] if page.verbose else group_by(remarks, attrgetter("code")).values()
    lines = []
    for first, *rest in groups:
        named = first.summary if first.subject in first.summary else f"{first.subject}: {first.summary}"
        others = f" Also {listed([other.subject for other in rest], 2)}." if rest else ""
        lines.append(f"{named.rstrip('.')} ({first.code}).{others}")
    return lines


def _write_order(page: TerminalPage, order: WavePlan) -> None:
    page.gap()
    if order.waves:
        page.paragraph(
            f"Without harm, in {counted(len(order.waves), 'wave')}, each given back before the next:", bold=True
        )
    write_waves(page, order.waves)
    at_limit = "too much of its pool is out already"
    lines = [f"{held.nodes[0]} ({why_in_no_wave(held) or at_limit})" for held in order.held]
    page.first_few(lines, _LINES_PER_KIND, "In no wave: ")


def write_waves(page: TerminalPage, waves: Sequence[Sequence[str]]) -> None:
    shown = waves[: page.most(_WAVES)]
    for number, wave in enumerate(shown, 1):
        page.paragraph(page.listed(wave, 6), f"  {number}. ")
    page.note_omitted(len(waves) - len(shown), "  ")


def why_in_no_wave(forecast: Forecast) -> str | None:
    return None if forecast.verdict is Verdict.SAFE else next(verdict_reasons(forecast), _WORDS[forecast.verdict])
