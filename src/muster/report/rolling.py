"""The answer to `forecast --rolling` as text."""

from collections.abc import Sequence
from operator import attrgetter

from msgspec.structs import replace

from muster.grouping import group_by
from muster.model.finding import Severity
from muster.model.forecast import Blocker, Forecast, Prediction, Verdict, WavePlan
from muster.report.findings import write_unknown
from muster.report.forecasts import VERDICT_COLOURS, order_note, write_remarks, write_waves
from muster.report.terminal_page import TerminalPage
from muster.text.wording import counted, seconds_in_words

_BLOCKERS_PER_CODE = 5


def write_rolling(page: TerminalPage, prediction: Prediction) -> None:
    (forecast,), order = prediction.forecasts, prediction.order
    assert order is not None
    page.paragraph(rolling_headline(forecast, order), colour=VERDICT_COLOURS[forecast.verdict], bold=True)
    for sentence in rolling_notes(forecast, order):
        page.paragraph(sentence)
    for alike in group_by(order.blockers, attrgetter("code")).values():
        _write_blockers(page, alike)
    page.gap()
    write_remarks(page, without_blockers(forecast).warnings, forecast.assumes)
    if order.waves:
        page.gap()
        page.paragraph(waves_heading(order) + ":", bold=True)
        write_waves(page, order.waves)
    if order.command:
        page.gap()
        page.command(order.command, "To run:  ")
    write_unknown(page, prediction.unknown)


def _write_blockers(page: TerminalPage, blockers: Sequence[Blocker]) -> None:
    shown = blockers[: page.most(_BLOCKERS_PER_CODE)]
    for blocker in shown:
        page.gap()
        page.paragraph(f"{blocker_summary(blocker).rstrip('.')} ({blocker.code}).", "  Blocker: ")
        page.paragraph(page.listed(blocker.nodes, 6), "  Holds:   ")
        if blocker.way_out:
            page.paragraph(f"{blocker.way_out.rstrip('.')}.", "  Way out: ")
    if rest := blockers[len(shown) :]:
        nodes = {node for blocker in rest for node in blocker.nodes}
        subjects = page.listed([blocker.subject for blocker in rest], 3)
        page.gap()
        page.paragraph(f"{subjects} ({rest[0].code}), on {counted(len(nodes), 'node')}. -v shows each.", "  Also:    ")


def without_blockers(forecast: Forecast) -> Forecast:
    """What is left to say once the blockers are shown."""
    warnings = tuple(warning for warning in forecast.warnings if warning.severity is Severity.WARNING)
    return replace(forecast, stuck=(), unplaced=(), lost=(), warnings=warnings)


def blocker_summary(blocker: Blocker) -> str:
    is_named = blocker.subject == "cluster" or blocker.subject.removeprefix("node/") in blocker.summary
    return blocker.summary if is_named else f"{blocker.subject}: {blocker.summary}"


def rolling_headline(forecast: Forecast, order: WavePlan) -> str:
    if not forecast.nodes and forecast.verdict is Verdict.SAFE:
        return "The cluster has no node."
    upgrade = f"rolling upgrade of {counted(len(forecast.nodes), 'node')}"
    if forecast.verdict is Verdict.SAFE:
        gaps = f", and {counted(len(forecast.down), 'workload')} will have a gap in service" if forecast.down else ""
        return f"A {upgrade} gets through in {counted(len(order.waves), 'wave')}{gaps}."
    if forecast.verdict is Verdict.UNKNOWN:
        return f"Cannot tell whether a {upgrade} gets through."
    count = len(order.blockers)
    holding = f"{counted(count, 'blocker')} {'holds' if count == 1 else 'hold'} {counted(len(order.held), 'node')}"
    return f"A {upgrade} does not get through{' without harm' * (forecast.verdict is Verdict.COSTLY)}: {holding}."


def rolling_notes(forecast: Forecast, order: WavePlan) -> list[str]:
    notes = [order_note(forecast)]
    if forecast.duration and order.waves:
        about = seconds_in_words(forecast.duration.likely)
        limit = seconds_in_words(forecast.duration.at_most, round_up=True)
        notes.append(f"It takes about {about}, and at most {limit}, besides your own command in each wave.")
    return list(filter(None, notes))


def waves_heading(order: WavePlan) -> str:
    if not order.held:
        return "Each wave is given back before the next"
    return f"The other {counted(sum(map(len, order.waves)), 'node')} can go, in {counted(len(order.waves), 'wave')}"
