"""Prints an answer on standard output."""

import io
import os
import shutil
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import click

from muster.model.errors import InputError

if TYPE_CHECKING:
    from muster.report.page import Page

Answer = TypeVar("Answer")

_WIDTH_OF_A_PIPE = 100
_WIDEST = 140

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
verbose_option = click.option("-v", "--verbose", is_flag=True, help="Show every node, check and finding.")


def new_page(*, verbose: bool = False) -> "Page":
    from muster.report.page import Page

    screen = shutil.get_terminal_size((0, 0)).columns
    return Page(min(screen or _WIDTH_OF_A_PIPE, _WIDEST), verbose=verbose, is_screen=bool(screen))


def written(write: "Callable[[Page, Answer], None]", answer: Answer, *, verbose: bool) -> "Page":
    page = new_page(verbose=verbose)
    write(page, answer)
    return page


def mend_streams() -> None:
    """Python has None for a stream that was closed, and the next file to be opened would take its number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))


def show(answer: "Page | str | bytes", *, aside: bool = False) -> None:
    """Prints a page, escaped text or a file; aside, on standard error. A reader that leaves early changes nothing."""
    stream = sys.stderr if aside else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(encoding="utf-8" if isinstance(answer, str) else None, errors="backslashreplace")
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    try:
        if isinstance(answer, bytes):
            click.echo(answer, stream, nl=False)
        else:
            click.echo(str(answer), stream, color=False if is_plain else None)
    except OSError as error:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not (aside or isinstance(error, BrokenPipeError)):
            raise InputError(f"Cannot write to standard output: {error.strerror}.") from None
