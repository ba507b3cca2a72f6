"""Runs every `muster` command that an answer offers, as it is printed, and those that their answers offer in turn."""

import json
import re
import shlex

from click.testing import CliRunner

from muster.cli.main import main

_IN_SENTENCE = re.compile(r"`(muster \w+ [^`]+)`|: (muster \w+ .+)$", re.MULTILINE)
_KUBECTL = re.compile(r"`(kubectl [^`]+ [^`]+)`|(?:^|: )(kubectl .+)$", re.MULTILINE)


def run(command):
    return CliRunner().invoke(main, shlex.split(command)[1:], catch_exceptions=False)


def is_for_the_live_cluster(command):
    """Such a command is offered for what files cannot tell."""
    return bool(re.search(r"--engine|--probe|^muster snapshot", command))


def offered_in(value, key=""):
    if isinstance(value, dict):
        return [command for name, part in value.items() for command in offered_in(part, name)]
    if isinstance(value, list):
        return [command for part in value for command in offered_in(part)]
    if not isinstance(value, str):
        return []
    if key in ("command", "confirm"):
        return [value] if value.startswith("muster ") else []
    return [quoted or last for quoted, last in _IN_SENTENCE.findall(value)]


def kubectl_commands_in(value):
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [command for part in parts for command in kubectl_commands_in(part)]
    return [quoted or last for quoted, last in _KUBECTL.findall(value)] if isinstance(value, str) else []


def follow(*first):
    """Returns the commands that were offered. Each was understood, and found what it was offered for.

    One that sends a reader of files to the live cluster is only parsed.
    """
    waiting, offered = list(first), []
    while waiting:
        command = waiting.pop()
        result = run(f"{command} --json")
        assert result.exit_code in (0, 1, 3), f"{command}: {result.output}"
        assert "Found nothing" not in result.output, f"{command}: {result.output}"
        for found in dict.fromkeys(offered_in(json.loads(result.stdout))):
            if "--from" in command and is_for_the_live_cluster(found):
                verb, *words = shlex.split(found)[1:]
                main.commands[verb].make_context(verb, words)
            elif found not in offered:
                offered.append(found)
                waiting.append(found)
    return offered
