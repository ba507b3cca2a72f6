"""`--html`: an answer as a page in a file."""

from collections.abc import Iterable
from pathlib import Path

import click

from muster.model.errors import InputError


def _a_file(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    if path == Path("-"):
        raise click.BadParameter("name a file. Standard output carries the usual answer.")
    return path


html_option = click.option(
    "--html",
    type=click.Path(path_type=Path, dir_okay=False, readable=False),
    callback=_a_file,
    metavar="FILE",
    help="Also write the answer as one self-contained page.",
)


def write_report(path: Path, page: str, inputs: Iterable[str | Path | None]) -> None:
    """A report may be kept in a folder that was read, and so replace an earlier one there."""
    from muster.transport.disk import is_inside, is_one_of

    read, is_page = [str(it) for it in inputs if it], path.suffix.lower() in (".html", ".htm")
    try:
        if path.is_file() and (is_one_of(path, read) or (is_inside(path, read) and not is_page)):
            raise InputError(f"Will not write the report over {path}, which was read for it. Give another file.")
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write the report to {path}: {error.strerror}.") from None
