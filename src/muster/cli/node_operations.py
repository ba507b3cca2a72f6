"""`drain`, `undrain`, `maintain`, `retire` and `fix`."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from muster.cli.forecast import selector_option
from muster.cli.operation_options import RunOptions, with_operation_options
from muster.model.errors import InputError

if TYPE_CHECKING:
    from muster.model.intent import Intent
    from muster.model.window import Window
    from muster.operations.runner import OperationRunner

_nodes_argument = click.argument("nodes", nargs=-1, metavar="[NODE]...")
DRAIN_OPTIONS = ("accept", "surge", "deadline", "max_out")


def plan_and_run(options: RunOptions, make_intent: "Callable[[OperationRunner], Intent]") -> None:
    from muster.cli.run_operation import confirm_and_run, open_runner, terms_with
    from muster.model.intent import OperationOptions

    with open_runner(options.source, dry_run=options.dry_run) as runner:
        intent = make_intent(runner)
        proposal = runner.propose(intent, terms_with(options, OperationOptions(), runner, intent))
        sys.exit(confirm_and_run(runner, proposal, options).exit_code)


def _require_nodes(nodes: tuple[str, ...], selector: str | None) -> None:
    if not nodes and selector is None:
        raise click.UsageError("Name the nodes, or give --selector.")


@click.command()
@_nodes_argument
@selector_option
@with_operation_options(*DRAIN_OPTIONS)
def drain(options: RunOptions, nodes: tuple[str, ...], selector: str | None) -> None:
    """Empty nodes, and wait until the replacements are healthy.

    The drain is forecast first, and refused if it would hang, leave a workload short or lose one.
    """
    from muster.model.intent import DrainIntent

    _require_nodes(nodes, selector)
    plan_and_run(options, lambda runner: DrainIntent(runner.nodes(nodes, selector)))


@click.command()
@_nodes_argument
@selector_option
@with_operation_options("deadline")
def undrain(options: RunOptions, nodes: tuple[str, ...], selector: str | None) -> None:
    """Give back nodes that muster drained.

    A node that a person cordoned stays cordoned.
    """
    from muster.model.intent import UndrainIntent

    _require_nodes(nodes, selector)
    plan_and_run(options, lambda runner: UndrainIntent(runner.nodes(nodes, selector)))


def _parse_windows(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> "tuple[Window, ...]":
    from muster.text.windows import parse_window

    try:
        return tuple(dict.fromkeys(map(parse_window, texts)))
    except InputError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@_nodes_argument
@selector_option
@click.option("--exec", "command", required=True, metavar="CMD", help='A shell command. The node is "$MUSTER_NODE".')
@click.option("--reboots", is_flag=True, help="A node is back only after a new boot.")
@click.option(
    "--window",
    "windows",
    multiple=True,
    callback=_parse_windows,
    metavar="WHEN",
    help="Begin waves only then, as in 'Mon-Fri 22:00-06:00 Europe/Berlin'. Repeatable.",
)
@click.option(
    "--gate",
    "gates",
    multiple=True,
    metavar="CMD",
    help='Must succeed before each wave, of "$MUSTER_NODES". Repeatable.',
)
@with_operation_options(*DRAIN_OPTIONS)
def maintain(
    options: RunOptions,
    nodes: tuple[str, ...],
    selector: str | None,
    *,
    command: str,
    reboots: bool,
    windows: "tuple[Window, ...]",
    gates: tuple[str, ...],
) -> None:
    """Drain, run a command, and give back, wave by wave.

    It halts on the first failure, and leaves that node cordoned.
    """
    from muster.model.intent import MaintainIntent

    _require_nodes(nodes, selector)
    if not command.strip():
        raise click.UsageError("--exec is empty.")
    if not all(gate.strip() for gate in gates):
        raise click.UsageError("--gate is empty.")
    plan_and_run(
        options, lambda runner: MaintainIntent(runner.nodes(nodes, selector), command, reboots, windows, gates)
    )


@click.command()
@_nodes_argument
@selector_option
@with_operation_options(*DRAIN_OPTIONS, "machine_is_off")
def retire(options: RunOptions, nodes: tuple[str, ...], selector: str | None) -> None:
    """Drain nodes, destroy their machines, remove the records.

    Without a provider or an OpenShift Machine, it waits for you to turn each machine off.
    """
    from muster.model.intent import RetireIntent

    _require_nodes(nodes, selector)
    plan_and_run(options, lambda runner: RetireIntent(runner.nodes_to_retire(nodes, selector)))


@click.command()
@click.argument("subjects", nargs=-1, required=True, metavar="SUBJECT...")
@with_operation_options("deadline", "machine_is_off")
def fix(options: RunOptions, subjects: tuple[str, ...]) -> None:
    """Apply the remedy of a subject's finding.

    The evidence is read again first. Where no remedy is safe, it says what a person must do.
    """
    from muster.model.intent import FixIntent

    plan_and_run(options, lambda runner: FixIntent(runner.fix_targets(subjects)))
