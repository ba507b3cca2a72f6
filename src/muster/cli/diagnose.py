"""`check`, `why` and `explain`."""

import sys
from functools import partial
from pathlib import Path

import click

from muster.cli.cluster_options import ClusterSource, with_cluster_options, with_files_option
from muster.cli.completion import PATH
from muster.cli.operation_options import config_option, state_option
from muster.cli.output import html_option, json_option, render_page, show, verbose_option, write_html_report
from muster.cli.progress import progress_bar

_SEVERITIES = ("critical", "warning", "info")


def _complete_code(_context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    from muster.app.engine_registry import catalogue

    return [code for code in catalogue() if code.startswith(start)]


class _Check(click.Command):
    allow_extra_args = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if (extra := super().parse_args(ctx, args)) and not ctx.resilient_parsing:
            ctx.fail("check takes no argument. Give a file with --from, or ask `muster why` about one subject.")
        return extra


@click.command(cls=_Check)
@click.option("-n", "--namespace", "namespaces", multiple=True, metavar="NAME", help="Only findings that touch it.")
@click.option("-l", "--selector", metavar="LABELS", help="Only findings that touch these nodes, as in zone=a.")
@click.option(
    "--code",
    "codes",
    multiple=True,
    metavar="CODE",
    shell_complete=_complete_code,
    help="Only findings with this root or effect.",
)
@click.option("--severity", type=click.Choice(_SEVERITIES), default="info", help="Only findings this bad or worse.")
@click.option(
    "--fail-on",
    type=click.Choice((*_SEVERITIES, "never")),
    default="warning",
    help="The mildest finding that gives exit code 1; warning by default.",
)
@with_files_option
@click.option("--only-new", is_flag=True, help="Only findings that the files of --with bring or make worse.")
@with_cluster_options
@state_option
@config_option
@html_option
@json_option
@verbose_option
def check(
    source: ClusterSource,
    namespaces: tuple[str, ...],
    selector: str | None,
    codes: tuple[str, ...],
    severity: str,
    fail_on: str,
    only_new: bool,
    html: Path | None,
    as_json: bool,
    verbose: bool,
) -> None:
    """What is wrong in this fleet?

    Filters keep or leave out a finding whole, with its cause and effects. Repeat --namespace or --code to give several.
    """
    from muster.app.finding_filters import filter_findings
    from muster.app.queries import build_filters, with_node_selector
    from muster.app.supposed_cluster import without_old_findings
    from muster.model.finding import Severity
    from muster.report.as_json import diagnosis_json
    from muster.report.diagnosis import write_check

    filters = build_filters(namespaces, codes, Severity(severity))
    if only_new and not source.with_files:
        raise click.UsageError("--only-new goes with --with.")
    supposed = source.suppose(for_forecasts=False)
    snapshot = supposed.snapshot
    filters = with_node_selector(filters, snapshot, selector)
    app_context = source.app_context()
    with progress_bar() as progress:
        unfiltered = supposed.check(partial(app_context.audit, progress=progress), app_context.apply_ignores)
    shown = without_old_findings(unfiltered) if only_new else unfiltered
    diagnosis = filter_findings(shown, filters, lambda: snapshot.cluster_view(app_context.thresholds).workloads)
    if html:
        from muster.report.html.question import CheckOptions, check_question
        from muster.report.html.reports import check_report

        options = CheckOptions(
            namespaces=namespaces, selector=selector, codes=codes, severity=Severity(severity), only_new=only_new
        )
        question = check_question(app_context, options, diagnosis)
        page = check_report(question, diagnosis, unfiltered, snapshot.cluster_view(app_context.thresholds))
        write_html_report(html, page, source.inputs)
    write = partial(write_check, with_risks=bool(codes) or fail_on == "info")
    show(diagnosis_json(diagnosis) if as_json else render_page(write, diagnosis, verbose=verbose))
    sys.exit(0 if fail_on == "never" else diagnosis.failing_on(Severity(fail_on)))


@click.command()
@click.argument("targets", nargs=-1, required=True, type=PATH, metavar="TARGET...")
@with_files_option
@with_cluster_options
@state_option
@config_option
@json_option
@verbose_option
def why(source: ClusterSource, targets: tuple[str, ...], as_json: bool, verbose: bool) -> None:
    """Why is this not running, or stuck?

    TARGET is a subject such as job/default/nats or node/worker-1, a bare name if it is unique, or a file that holds a
    job or manifests not yet submitted. Each target is judged alone. `upgrade` follows an upgrade down to what holds it.
    """
    from muster.app.queries import resolve_targets
    from muster.report.as_json import diagnosis_json
    from muster.report.diagnosis import write_why

    app_context, supposed = source.app_context(), source.suppose(targets, for_forecasts=False)
    with progress_bar() as progress, resolve_targets(targets, source.variables) as resolved:
        diagnosis = supposed.explained(app_context.why(supposed.snapshot, resolved, progress))
    show(diagnosis_json(diagnosis) if as_json else render_page(write_why, diagnosis, verbose=verbose))
    sys.exit(diagnosis.exit_code)


@click.command()
@click.argument("code", required=False, shell_complete=_complete_code)
@click.option("--markdown", is_flag=True, help="Print the manual's page of all findings.")
def explain(code: str | None, markdown: bool) -> None:
    """What does this finding's code mean?

    Without CODE it lists them all. It reads no cluster.
    """
    from muster.app.engine_registry import catalogue, require_known_code
    from muster.report.finding_codes import manual_page, write_code, write_codes

    if code is None:
        show(manual_page(catalogue()) if markdown else render_page(write_codes, catalogue()))
    elif markdown:
        raise click.UsageError("--markdown prints every code. Leave CODE out.")
    else:
        show(render_page(write_code, catalogue()[require_known_code(code)]))
