"""`diff`."""

import sys
from pathlib import Path

import click

from muster.cli.cluster_options import ClusterSource, with_cluster_options
from muster.cli.completion import PATH
from muster.cli.operation_options import config_option
from muster.cli.output import html_option, json_option, render_page, show, verbose_option, write_html_report
from muster.cli.progress import progress_bar


@click.command(short_help="What changed between two snapshots, or since one?")
@click.argument("old", type=PATH)
@click.argument("new", type=PATH, required=False)
@with_cluster_options
@config_option
@html_option
@json_option
@verbose_option
def diff(source: ClusterSource, old: str, new: str | None, html: Path | None, as_json: bool, verbose: bool) -> None:
    """Which findings came or went, which nodes joined, left or changed, and which drains have another verdict?

    OLD and NEW are saved snapshots, or anything else that --from reads. Without NEW or --from, the live cluster is
    read. --complete applies to both sides, and --now to NEW. The exit code is 1 if something got worse.
    """
    if new is not None:
        if source.paths or source.kubeconfig or source.context or source.region or source.probe:
            raise click.UsageError("NEW cannot go with --from, --kubeconfig, --context, --region or --probe.")
        source = source._replace(paths=(new,))
    if old == "-" and "-" in source.paths:
        raise click.UsageError("Only one side can be read from standard input.")
    from muster.forecast.difference import require_same_engine
    from muster.report.as_json import difference_json
    from muster.report.differences import write_difference

    before = source._replace(paths=(old,), now=None).read_before_targets()
    require_same_engine(before, source.engine or before.engine)
    source = source._replace(engine=None if source.paths else before.engine)
    after = source.read()
    with progress_bar("Forecasting") as progress:
        difference = source.app_context().diff(before, after, progress)
    if html:
        from muster.report.html.question import diff_question
        from muster.report.html.reports import diff_report

        question = diff_question(source.app_context(), difference.engine, old)
        write_html_report(html, diff_report(question, difference), [old, *source.inputs])
    show(difference_json(difference) if as_json else render_page(write_difference, difference, verbose=verbose))
    sys.exit(difference.exit_code)
