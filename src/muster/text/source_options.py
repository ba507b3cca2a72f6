"""Makes an offered command reach the cluster that the answer was about.

Rules and planners write a command bare, as `muster fix node/a` or `kubectl uncordon a`. Run like that after an answer
from files, or from another context, it would act on whichever cluster the shell points at. So the options that chose
the source are added when the answer is shown. Each command gets only those that it takes.
"""

import re
import shlex
from datetime import datetime
from functools import partial

from msgspec import Struct

from muster.text.secret_redaction import is_secret
from muster.text.wording import shell

_QUESTIONS = ("check", "why", "forecast", "diff", "snapshot")
_OWN_COMMAND = (
    r"muster (?:(?:check|sets|ops|resume)\b"
    r"|(?:why|forecast|diff|snapshot|fix|drain|undrain|maintain|retire|scale|roll|cancel) )[^`\n]*"
)
_ENGINE_COMMAND = r"(?:kubectl|oc|nomad) [a-z]+ [^`\n]*"
_COMMAND = rf"(?:{_OWN_COMMAND}|{_ENGINE_COMMAND})"
_IN_SENTENCE = re.compile(rf"(?<=`){_COMMAND}(?=`)|(?<=: ){_COMMAND}$", re.MULTILINE)
# A quoted name is matched too, only to be passed over.
_ENGINE_PROGRAM = re.compile(r"""'[^']*'|"'"|(?:^|(?<=\$\()|(?<=[&|;] ))(kubectl|oc|nomad)(?= )""")


class SourceOptions(Struct, frozen=True, kw_only=True):
    """The options of a command line that say what is read, as they were given."""

    paths: tuple[str, ...] = ()
    complete: bool = False
    now: datetime | None = None
    engine: str | None = None
    kubeconfig: str | None = None
    context: str | None = None
    region: str | None = None
    probe: bool = False
    var: tuple[str, ...] = ()
    var_file: tuple[str, ...] = ()
    with_files: tuple[str, ...] = ()
    state: str | None = None
    config: str | None = None

    def added_to(self, command: str) -> str:
        """An option that the command has already is not given again."""
        if not command.startswith("muster "):
            return _ENGINE_PROGRAM.sub(partial(self._engine_program, command), command)
        try:
            words = shlex.split(command)
        except ValueError:
            return command
        options = [word for option in self._options_for(words) if not _has(words, option) for word in option]
        if "--" in words:
            return shell(*words[: words.index("--")], *options, *words[words.index("--") :])
        return f"{command} {shell(*options)}".rstrip()

    def added_within(self, text: str) -> str:
        """A sentence offers a command in backticks, or after a colon at its end. `muster fix` alone is only a name."""
        return _IN_SENTENCE.sub(lambda found: self.added_to(found[0]), text)

    def _engine_program(self, command: str, found: re.Match[str]) -> str:
        if not (program := found[1]):
            return found[0]
        if program == "nomad":
            return f"NOMAD_REGION={shell(self.region)} nomad" if self.region else program
        given = (("--kubeconfig", self.kubeconfig), ("--context", self.context))
        lacking = ((name, value) for name, value in given if value and f" {name} " not in command)
        return shell(program, *(word for option in lacking for word in option))

    def _options_for(self, words: list[str]) -> list[tuple[str, ...]]:
        verb = words[1]
        # These are offered for what only the live cluster can tell.
        if self.paths and (verb == "snapshot" or "--probe" in words or "--engine" in words):
            return []
        # A live operation's evidence must be of the present.
        now = self.now if self.paths or verb in _QUESTIONS else None
        files = self.with_files if verb in ("check", "why", "forecast") else ()
        valued = (
            *(("--from", path) for path in self.paths),
            ("--now", now and now.isoformat().replace("+00:00", "Z")),
            ("--engine", self.engine),
            ("--kubeconfig", self.kubeconfig),
            ("--context", self.context),
            ("--region", self.region),
            *(("--with", path) for path in files),
            *(("--var", without_secret_value(given)) for given in self.var if files or verb == "why"),
            *(("--var-file", path) for path in self.var_file if self.paths or files or verb == "why"),
            ("--state", None if verb in ("forecast", "diff", "snapshot") else self.state),
            ("--config", None if verb == "snapshot" else self.config),
        )
        switches = (("--complete", self.complete), ("--probe", self.probe))
        return [*((name, value) for name, value in valued if value), *((name,) for name, is_on in switches if is_on)]


def _has(words: list[str], option: tuple[str, ...]) -> bool:
    if option[0] == "--var":
        return any(word.startswith(option[1].partition("=")[0] + "=") for word in words)
    return option[0] in words


def without_secret_value(assignment: str) -> str:
    name, _, value = assignment.partition("=")
    return f"{name}=VALUE" if is_secret(name, value) else assignment
