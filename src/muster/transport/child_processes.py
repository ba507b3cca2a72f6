"""Runs a user's program so that it cannot carry on without muster, and has time to stop when it is told to.

The program leads a process group of its own, out of reach of the terminal's Ctrl-C. Beside it runs a guard: a small
shell script that reads a pipe from muster. A line on that pipe says that the program has ended by itself. If the pipe
closes first, because muster closed it or because muster died, the guard sends SIGTERM to the group, waits out the grace
period, and sends SIGKILL to whatever is left. So a program is ended in one way, whether or not muster is still there.

The grace period is the whole group's. A shell dies of SIGTERM at once, while the package manager that it started may
need minutes to reach a state in which it can stop.
"""

import os
import select
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import thread as _pools  # noqa: F401 (its exit hook must be older than ours)
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import BinaryIO

from muster.text.wording import format_duration

# `kill -s 0` also finds zombies, which last for ever in a container whose first process reaps no orphans.
_GUARD = """
read group && [ "$group" ] || exit
read finished && exit
has() { grep -qs ") $1 [0-9]* $group " /proc/[0-9]*/stat; }
lives() { kill -s 0 -- "-$group" && { has '[^Z]' || ! has Z; }; }
left=$1
kill -s TERM -- "-$group"
while [ "$left" -gt 0 ] && lives; do sleep 1; left=$((left - 1)); done
kill -s KILL -- "-$group"
"""
# Its "output" is the reading end of the program's pipe, which it keeps empty once muster no longer does. A daemon that
# inherited the pipe, or a program in its grace period, would otherwise block on it or die of SIGPIPE.
_DISCARD = "read closed; exec cat <&1 >/dev/null"
# The program names its own group to the guard, so there is no moment at which it runs unguarded.
_ANNOUNCE = 'echo $$ >&0 && exec "$@" </dev/null'
_POLL_SECONDS = 0.05
_PIPE_BYTES = 1 << 20

_exiting = threading.Event()
# After Ctrl-C, Python waits for worker threads before it runs `atexit`. Only this hook comes sooner.
threading._register_atexit(_exiting.set)  # type: ignore[attr-defined]


class ProgramError(Exception):
    """The message ends a sentence about the program, as in "exited with status 3"."""


@dataclass(frozen=True)
class Termination:
    """How a program is ended."""

    grace: timedelta = timedelta(0)
    """The time from SIGTERM to SIGKILL."""
    requested: threading.Event | None = None
    """Setting it ends the program, as its timeout would."""
    lock: BinaryIO | None = None
    """A file that stays open until the program has ended, even if muster dies first."""
    ends_children: bool = False
    """Whether its process group is ended even when the program exits by itself."""


_AT_ONCE = Termination()


def run_program(
    argv: Sequence[str],
    variables: Mapping[str, str],
    show: Callable[[str], None],
    timeout: timedelta | None,
    termination: Termination = _AT_ONCE,
) -> None:
    """Raises `ProgramError` unless it exits 0. It has no input and no terminal, and `show` gets each line of output.

    Its process group is ended at the timeout, or if muster ends first. What it leaves behind on exiting lives on,
    unless `termination` says otherwise.
    """
    try:
        with _guarded(argv, variables, termination) as run:
            for line in _lines(_output_of(run, timeout, termination.requested)):
                show(line.decode(errors="replace"))
    except (OSError, ValueError) as error:
        raise ProgramError(f"could not be run: {error}") from error
    if run.program.returncode < 0:
        raise ProgramError(f"was ended by signal {-run.program.returncode}")
    if run.program.returncode:
        raise ProgramError(f"exited with status {run.program.returncode}")


@dataclass(frozen=True)
class _Run:
    program: subprocess.Popen[bytes]
    output: BinaryIO
    guard: subprocess.Popen[bytes]
    to_guard: BinaryIO


@contextmanager
def _guarded(argv: Sequence[str], variables: Mapping[str, str], termination: Termination) -> Iterator[_Run]:
    with ExitStack() as pipes:
        (for_guard, to_guard), (for_discard, _), (output, to_output) = (_pipe(pipes) for _ in range(3))
        _start_script([_DISCARD], for_discard, output)
        seconds = str(int(termination.grace.total_seconds()))
        guard = _start_script([_GUARD, "muster", seconds], for_guard, None, termination.lock)
        program = subprocess.Popen(
            ["/bin/sh", "-c", _ANNOUNCE, "muster", *argv],
            stdin=to_guard,
            stdout=to_output,
            stderr=to_output,
            env={**os.environ, **variables},
            start_new_session=True,
        )
        try:
            yield _Run(program, output, guard, to_guard)
        finally:
            if program.returncode is not None and not (to_guard.closed or termination.ends_children):
                to_guard.write(b"\n")
            pipes.close()
            # The guard needs no help, so a muster that is on its way out does not wait for the grace period.
            if not (termination.grace and (_exiting.is_set() or program.returncode is None)):
                guard.wait()
            threading.Thread(target=program.wait, daemon=True).start()


def _start_script(
    words: Sequence[str], stdin: BinaryIO, stdout: BinaryIO | None, kept_open: BinaryIO | None = None
) -> subprocess.Popen[bytes]:
    script = subprocess.Popen(
        ["/bin/sh", "-c", *words],
        stdin=stdin,
        stdout=stdout or subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[kept_open.fileno()] if kept_open else [],
        env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
        cwd="/",
        start_new_session=True,
    )
    threading.Thread(target=script.wait, daemon=True).start()
    return script


def _pipe(stack: ExitStack) -> tuple[BinaryIO, BinaryIO]:
    reading, writing = os.pipe()
    return stack.enter_context(os.fdopen(reading, "rb", 0)), stack.enter_context(os.fdopen(writing, "wb", 0))


def _output_of(run: _Run, timeout: timedelta | None, requested: threading.Event | None) -> Iterator[bytes]:
    """It ends with the program and not with the pipe, which a daemon may hold for ever.

    A program that got SIGTERM has failed whatever its status, since one that only tidies up may well exit 0.
    """
    started, failure = time.monotonic(), None
    readable = select.poll()
    readable.register(run.output, select.POLLIN)
    while run.program.poll() is None or (failure and run.guard.poll() is None):
        if _exiting.is_set():
            raise ProgramError("was ended with muster")
        if not failure:
            if requested and requested.is_set():
                failure = "was ended at the operator's request"
            elif timeout is not None and time.monotonic() - started > timeout.total_seconds():
                failure = f"was ended after {format_duration(timeout)}"
            if failure:
                run.to_guard.close()
        elif run.guard.poll() is not None:
            # It may run as another user, out of reach of any signal.
            break
        if readable.poll(_POLL_SECONDS * 1000):
            yield run.output.read(_PIPE_BYTES)
    if readable.poll(0):
        yield run.output.read(_PIPE_BYTES)
    if failure:
        raise ProgramError(failure)


def _lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from (line.removesuffix(b"\r") for line in lines)
        if len(rest) > _PIPE_BYTES:
            yield rest
            rest = b""
    if rest:
        yield rest
