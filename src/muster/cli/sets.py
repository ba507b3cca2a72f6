"""`sets`, `scale` and `roll`."""

import sys
from functools import partial

import click

from muster.cli.cluster_options import ClusterSource, with_cluster_options
from muster.cli.node_operations import DRAIN_OPTIONS, plan_and_run
from muster.cli.operation_options import RunOptions, config_option, state_option, with_operation_options
from muster.cli.output import json_option, render_page, show, verbose_option


@click.command()
@with_cluster_options
@state_option
@config_option
@json_option
@verbose_option
def sets(source: ClusterSource, as_json: bool, verbose: bool) -> None:
    """List sets: instance, machine, node and workload."""
    from muster.app.offered_commands import unknowns_for
    from muster.cli.run_operation import open_runner
    from muster.model.sets import exit_code_of_sets
    from muster.report.as_json import sets_json
    from muster.report.sets import write_sets

    with open_runner(source, source.open_journal(), dry_run=False) as runner:
        states, cluster = runner.sets.states(), runner.environment.control.observe()
        unknowns = unknowns_for(source.options, [*cluster.unknowns, *cluster.unread_sets()])
        write = partial(write_sets, unknowns=unknowns)
        show(sets_json(cluster.snapshot, states, unknowns) if as_json else render_page(write, states, verbose=verbose))
        sys.exit(exit_code_of_sets(states, unknowns))


@click.command()
@click.argument("name", metavar="SET")
@click.argument("size", metavar="N", type=click.IntRange(0, 100_000))
@with_operation_options(*DRAIN_OPTIONS, "machine_is_off")
def scale(options: RunOptions, name: str, size: int) -> None:
    """Give a set N machines.

    Machines that must go are drained first, as by `retire`.
    """
    plan_and_run(options, lambda runner: runner.sets.scale_intent(name, size))


@click.command()
@click.argument("name", metavar="SET")
@click.option("--all", "everything", is_flag=True, help="Replace those that match the template too.")
@with_operation_options(*DRAIN_OPTIONS, "machine_is_off")
def roll(options: RunOptions, name: str, everything: bool) -> None:
    """Replace the machines that differ from the template.

    New ones come first. It halts by itself on a bad image or unhealthy workloads, and can be resumed.
    """
    plan_and_run(options, lambda runner: runner.sets.roll_intent(name, everything=everything))
