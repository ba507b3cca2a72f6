"""Runs the command of `maintain --exec`, or a set's hook, for one node, and the gates for a wave.

Interrupting a package upgrade can do more harm than finishing it, so a command may run for `COMMAND_OVERTIME` past the
deadline. Only then, or when the operator insists or muster dies, does it get SIGTERM, and SIGKILL
`SIGTERM_GRACE` later. A gate only looks, so it is ended at once. So is what it leaves running, which would pile up
with each try.
"""

import fcntl
import hashlib
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import BinaryIO

from muster.config.loading import state_folder
from muster.model.errors import StepFailedError, StepRefusedError
from muster.model.step import NodeRef, RunCommand, RunGates, RunHook, UserCommand
from muster.text.escaping import escape_controls
from muster.transport.child_processes import ProgramError, Termination, run_program

COMMAND_OVERTIME = timedelta(hours=1)
SIGTERM_GRACE = timedelta(minutes=10)
_GATE_TIMEOUT = timedelta(minutes=5)

_one_line_at_a_time = threading.Lock()
_requests: set[threading.Event] = set()


class Terminated(KeyboardInterrupt):
    """muster got SIGTERM. Its sender will not ask twice, so a running command gets the signal at once."""


def run_command(step: UserCommand, time_left: timedelta | None = None, *, region: str | None = None) -> None:
    """`time_left` is until the deadline. The output may hold secrets, so it stays out of the journalled error."""
    variables = {"NOMAD_REGION": region} if region else {}
    _requests.add(request := threading.Event())
    try:
        if isinstance(step, RunGates):
            _run_gates(step, variables, time_left, request)
        else:
            _run_for_node(step, variables, time_left, request)
    finally:
        _requests.discard(request)


def _run_gates(
    step: RunGates, variables: dict[str, str], time_left: timedelta | None, request: threading.Event
) -> None:
    names, began = [node.name for node in step.nodes], time.monotonic()
    variables = {**variables, "MUSTER_NODES": " ".join(names)}
    for number, command in enumerate(step.commands, 1):
        left = _GATE_TIMEOUT if time_left is None else time_left - timedelta(seconds=time.monotonic() - began)
        argv, show = ("/bin/sh", "-c", command, "muster", *names), partial(_show, f"gate {number}")
        try:
            run_program(
                argv, variables, show, min(left, _GATE_TIMEOUT), Termination(requested=request, ends_children=True)
            )
        except ProgramError as error:
            raise StepRefusedError(f"Gate {number} {error}.") from error


def _run_for_node(
    step: RunCommand | RunHook, variables: dict[str, str], time_left: timedelta | None, request: threading.Event
) -> None:
    node = step.node
    variables = {
        **variables,
        "MUSTER_NODE": node.name,
        "MUSTER_NODE_ID": node.id,
        "MUSTER_INSTANCE": node.instance or "",
    }
    if isinstance(step, RunHook):
        what, argv = f"{step.hook} command", step.argv
    else:
        what, argv = "command", ("/bin/sh", "-c", step.command, "muster", node.name)
    timeout = None if time_left is None else time_left + COMMAND_OVERTIME
    try:
        with _only_run_for(node) as lock:
            termination = Termination(SIGTERM_GRACE, request, lock)
            run_program(argv, variables, partial(_show, node.name), timeout, termination)
    except ProgramError as error:
        raise StepFailedError(f"The {what} for {node.name} {error}.") from error


def terminate_commands() -> None:
    """Sends SIGTERM to every command that this process is running."""
    for request in _requests.copy():
        request.set()


@contextmanager
def _only_run_for(node: NodeRef) -> Iterator[BinaryIO | None]:
    """The command of a muster that was killed may still be in its grace period when the operation is resumed."""
    path = state_folder() / "commands" / hashlib.sha256(node.id.encode()).hexdigest()[:32]
    lock = None
    # An account without a home, whose journal is elsewhere, can still run commands.
    with suppress(OSError):
        if path.is_absolute():
            path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            lock = path.open("wb")
    if lock is None:
        yield None
        return
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StepRefusedError(f"An earlier command for {node.name} has not ended yet.") from None
        except OSError:
            pass  # Some network file systems have no locks.
        yield lock
        path.unlink(missing_ok=True)


def _show(source: str, line: str) -> None:
    text = "\t".join(map(escape_controls, f"{source} | {line}".split("\t")))
    # Losing the reader of the output is no reason to interrupt an upgrade.
    with _one_line_at_a_time, suppress(OSError):
        sys.stderr.write(text + "\n")
        sys.stderr.flush()
