"""`sets`, `scale` and `roll`."""

import sys
from functools import partial
from pathlib import Path

import click

from muster.cli.operate import OF_A_DRAIN, carry_out
from muster.cli.output import json_option, show, verbose_option, written
from muster.cli.source import Source, reads_a_cluster
from muster.cli.writing import Allowances, Manner, config_option, state_option, writes


@click.command()
@reads_a_cluster
@state_option
@config_option
@json_option
@verbose_option
def sets(source: Source, state: Path | None, config: Path | None, as_json: bool, verbose: bool) -> None:
    """List sets: instance, machine, node and workload."""
    from muster.cli.conduct import desk_for
    from muster.model.roster import exit_code_of
    from muster.report.as_json import sets_json
    from muster.report.sets import write_sets

    manner = Manner(yes=False, dry_run=False, state=state, config=config, as_json=as_json, verbose=verbose)
    with desk_for(source, manner, source.site(state, config).open_journal(to_write=False)) as desk:
        states, cluster = desk.sets(), desk.world.control.look()
        write = partial(write_sets, doubts=cluster.doubts)
        show(sets_json(cluster, states) if as_json else written(write, states, verbose=verbose))
        sys.exit(exit_code_of(states, cluster.doubts))


@click.command()
@click.argument("name", metavar="SET")
@click.argument("size", metavar="N", type=click.IntRange(0, 100_000))
@reads_a_cluster
@writes(*OF_A_DRAIN, "machine_is_off")
def scale(source: Source, name: str, size: int, manner: Manner, allowed: Allowances) -> None:
    """Give a set N machines.

    Machines that must go are drained first, as by `retire`.
    """
    carry_out(source, manner, allowed, lambda desk: desk.scaling(name, size))


@click.command()
@click.argument("name", metavar="SET")
@click.option("--all", "everything", is_flag=True, help="Replace those that match the template too.")
@reads_a_cluster
@writes(*OF_A_DRAIN, "machine_is_off")
def roll(source: Source, name: str, everything: bool, manner: Manner, allowed: Allowances) -> None:
    """Replace the machines that differ from the template.

    New ones come first. It halts by itself on a bad image or unhealthy workloads, and can be resumed.
    """
    carry_out(source, manner, allowed, lambda desk: desk.rolling(name, everything=everything))
