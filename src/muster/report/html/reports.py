"""The answers of `--html`: each is one page that needs no server, to attach to a ticket."""

from collections.abc import Sequence

from muster.model.cluster_view import ClusterView
from muster.model.diagnosis import Diagnosis
from muster.model.difference import Difference
from muster.model.drain_offer import DrainOffer
from muster.model.forecast import Disruption, Prediction, ReplicaMove, Verdict
from muster.report import differences
from muster.report.forecasts import verdict_reasons
from muster.report.html.drain_diagram import drain_diagram_of
from muster.report.html.fleet_health import cluster_troubles, fleet_health
from muster.report.html.navigation import Freshness
from muster.report.html.node_map import MapQuery, drain_tiles, health_tiles, node_map
from muster.report.html.question import Question
from muster.report.html.rendering import render
from muster.report.html.workload_list import findings_by_workload, workload_rows


def check_report(question: Question, shown: Diagnosis, unfiltered: Diagnosis, view: ClusterView) -> str:
    """The map shows the `unfiltered` findings: a filter must not make a node look healthy."""
    nodes = node_map(health_tiles(view.nodes, unfiltered), MapQuery())
    workloads = workload_rows(view, findings_by_workload(view, shown.findings))
    health = fleet_health(shown, cluster_troubles(shown, view, workloads))
    return _report("check_report", question, shown, diagnosis=shown, health=health, map=nodes)


def drain_report(
    question: Question, prediction: Prediction, moves: Sequence[ReplicaMove], supposing: str, offer: DrainOffer | None
) -> str:
    diagram = drain_diagram_of(moves) if prediction.forecasts[0].disruption is Disruption.DRAIN else None
    return _report(
        "drain_report", question, prediction, prediction=prediction, diagram=diagram, supposing=supposing, offer=offer
    )


def rolling_report(question: Question, prediction: Prediction, supposing: str) -> str:
    return _report("rolling_report", question, prediction, prediction=prediction, supposing=supposing)


def spare_report(question: Question, prediction: Prediction, supposing: str) -> str:
    return _report("spare_report", question, prediction, prediction=prediction, supposing=supposing)


def each_report(question: Question, prediction: Prediction, view: ClusterView, supposing: str) -> str:
    forecast_nodes = {name: view.nodes[name] for forecast in prediction.forecasts for name in forecast.nodes}
    tiles = drain_tiles(forecast_nodes, prediction.forecasts)
    values = {"map": node_map(tiles, MapQuery(colour="drain")), "tiles": tiles, "safe": _safe_nodes(prediction)}
    return _report("each_report", question, prediction, prediction=prediction, supposing=supposing, **values)


def _safe_nodes(prediction: Prediction) -> dict[str, list[str]]:
    """By their group, or else by what there is to remark of them, such as a gap in service."""
    nodes: dict[str, list[str]] = {}
    for forecast in prediction.forecasts:
        if forecast.verdict is Verdict.SAFE:
            nodes.setdefault(forecast.group or next(verdict_reasons(forecast), ""), []).extend(forecast.nodes)
    return {remark: sorted(names) for remark, names in sorted(nodes.items())}


def diff_report(question: Question, difference: Difference) -> str:
    return _report("diff_report", question, difference, difference=difference, wording=differences)


def _report(template: str, question: Question, answer: Diagnosis | Prediction | Difference, **values: object) -> str:
    values |= {"question": question, "unknown": answer.unknown}
    return render(template, Freshness(engine=answer.engine, now=answer.now), values, stands_alone=True)
