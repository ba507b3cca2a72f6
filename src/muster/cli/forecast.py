"""`forecast`."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from muster.cli.cluster_options import ClusterSource, with_cluster_options, with_files_option
from muster.cli.operation_options import config_option, deadline_option
from muster.cli.output import html_option, json_option, render_page, show, verbose_option, write_html_report
from muster.cli.progress import progress_bar

selector_option = click.option("-l", "--selector", metavar="LABELS", help="Pick nodes by label, as in zone=a,tier!=db.")


@click.command(short_help="Will this drain finish, and what will it cost?")
@click.argument("nodes", nargs=-1, metavar="[NODE]...")
@selector_option
@click.option("--each", is_flag=True, help="Forecast every node alone, or every one that is picked, and rank them.")
@click.option("--by", metavar="KEY", help="With --each: each zone, datacenter, pool or label value. Or one: zone=a.")
@click.option("--fail", is_flag=True, help="Suppose that the nodes die, with no drain.")
@click.option("--rolling", is_flag=True, help="Would `maintain` get through these nodes, or all, wave by wave?")
@click.option("--spare", is_flag=True, help="Which of these nodes, or of all, could be removed for good?")
@click.option("--add-nodes", type=click.IntRange(1, 5000), metavar="N", help="Suppose that there were N more nodes.")
@click.option("--like", metavar="NODE", help="The node that --add-nodes copies.")
@deadline_option(default="1h", help="Warn if it can take longer. Nomad then kills the rest; 1h by default.")
@click.option("--ignore-system", is_flag=True, help="Nomad: leave system jobs running.")
@with_files_option
@with_cluster_options
@config_option
@html_option
@json_option
@verbose_option
def forecast(source: ClusterSource, html: Path | None, as_json: bool, verbose: bool, **options: Any) -> None:
    """Will draining these nodes together finish, and what will it cost?

    It answers for `kubectl drain --ignore-daemonsets --delete-emptydir-data --force`, or for
    `nomad node drain -enable`, and changes nothing.
    """
    is_of_fleet = options["rolling"] or options["spare"]
    if options["spare"] and any(options[name] for name in ("each", "fail", "rolling", "add_nodes", "ignore_system")):
        raise click.UsageError("--spare cannot go with --each, --fail, --rolling, --add-nodes or --ignore-system.")
    if not (options["nodes"] or options["each"] or is_of_fleet or options["by"] or options["selector"] is not None):
        raise click.UsageError("Name the nodes, or give --selector or --each.")
    if options["rolling"] and (options["each"] or options["fail"] or options["ignore_system"]):
        raise click.UsageError("--rolling cannot go with --each, --fail or --ignore-system.")
    if options["fail"] and options["ignore_system"]:
        raise click.UsageError("--fail cannot go with --ignore-system, which is an option of a drain.")
    if options["by"] is not None and options["each"] == ("=" in options["by"]):
        raise click.UsageError("--by goes with --each. Without --each, give it one group, as in --by zone=a.")
    if (options["add_nodes"] is None) != (options["like"] is None):
        raise click.UsageError("--add-nodes and --like go together.")
    from muster.forecast.prediction import predict_moves
    from muster.model.forecast import Verdict
    from muster.model.what_if import WhatIf
    from muster.report.as_json import prediction_json
    from muster.report.forecasts import write_each, write_together
    from muster.report.rolling import write_rolling
    from muster.report.spare import write_spare

    app_context = source.app_context()
    thresholds = app_context.thresholds
    supposed = source.suppose(draining=options["nodes"] if options["selector"] is None and not is_of_fleet else ())
    snapshot = supposed.snapshot
    options["add_nodes"] = options["add_nodes"] or 0
    what_if = WhatIf(**options)
    with progress_bar("Forecasting") as progress:
        prediction = supposed.predicted(app_context.forecast(snapshot, what_if, progress))
    # The terminal has said what stands in the way of a drain that is not safe, and JSON has no commands.
    is_safe_in_words = not as_json and all(one.verdict is Verdict.SAFE for one in prediction.forecasts)
    offer = None
    if (html or is_safe_in_words) and what_if.is_plain_drain and not supposed.applied:
        selector = None if what_if.nodes else what_if.selector
        offer = app_context.drain_offer(app_context.before_drain(snapshot), prediction.forecasts[0].nodes, selector)
    if html:
        from muster.report.html.question import forecast_question
        from muster.report.html.reports import drain_report, each_report, rolling_report, spare_report

        question = forecast_question(app_context, what_if, prediction)
        caption = f"{supposed.caption} {what_if.caption}".strip()
        if prediction.spare:
            page = spare_report(question, prediction, caption)
        elif what_if.each:
            page = each_report(question, prediction, snapshot.cluster_view(thresholds), caption)
        elif what_if.rolling:
            page = rolling_report(question, prediction, caption)
        else:
            moves = () if what_if.fail else predict_moves(snapshot, what_if, thresholds)
            page = drain_report(question, prediction, moves, caption, offer)
        write_html_report(html, page, source.inputs)
    writers = ((what_if.each, write_each), (what_if.rolling, write_rolling), (what_if.spare, write_spare))
    together = partial(write_together, offer=offer if is_safe_in_words else None)
    write = next((writer for is_asked, writer in writers if is_asked), together)
    show(prediction_json(prediction) if as_json else render_page(write, prediction, verbose=verbose))
    sys.exit(prediction.exit_code)
