"""The programs that are installed: `muster`, the plugin for `kubectl` and `oc`, and the plugin's completion."""

import atexit
import gc
import os
import sys

# The last line of a plugin's completions tells the shell whether to offer files.
_FILES, _NO_FILES = ":0", ":4"


def muster() -> None:
    _run("muster", None)


def plugin() -> None:
    # Both programs replace themselves with the plugin, and leave only what the shell noted of the command.
    host = "oc" if os.path.basename(os.environ.get("_", "")) == "oc" else "kubectl"
    _run(f"{host} muster", "kubernetes")


def complete_plugin() -> None:
    """kubectl gives it the words after `muster`, of which the last is unfinished."""
    from click.shell_completion import ShellComplete

    from muster.cli.main import main
    from muster.cli.output import show

    *words, unfinished = sys.argv[1:] or [""]
    offers = ShellComplete(main, {}, "muster", "").get_completions(words, unfinished)
    plain = [f"{offer.value}\t{offer.help}" if offer.help else offer.value for offer in offers if offer.type == "plain"]
    show("\n".join([*plain, _NO_FILES if len(plain) == len(offers) else _FILES]))


def _run(name: str, default_engine: str | None) -> None:
    # Modules and snapshots are very many objects that last, which the collector would walk again and again.
    gc.set_threshold(4_000_000, 50, 50)
    # Nor need it free them one by one on the way out.
    atexit.register(gc.freeze)
    from muster.cli.main import main
    from muster.cli.output import reopen_closed_streams

    reopen_closed_streams()
    try:
        main(prog_name=name, obj=default_engine)
    except SystemExit as ending:
        # Freeing a large snapshot would delay the exit. The traceback refers to it, and this cycle keeps that alive.
        vars(ending)["itself"] = ending
        raise
