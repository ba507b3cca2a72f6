"""The manual's page on the Python API is true."""

import doctest
import inspect
import re
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from click.testing import CliRunner

from muster import api
from muster.cli.main import main

_ROOT = Path(__file__).parents[2]
_PAGE = _ROOT / "docs/python.md"
_FLEET = _ROOT / "src/muster/nomad/examples/ghost-node"


def test_the_examples_print_what_the_page_shows(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    CliRunner().invoke(main, ["demo", "--save", "examples"])
    failed, tried = doctest.testfile(str(_PAGE), module_relative=False, encoding="utf-8")
    assert tried
    assert not failed


def test_every_exported_name_is_on_the_page():
    assert not [name for name in api.__all__ if not re.search(rf"[`.]{name}\b", _PAGE.read_text())]


def test_each_function_takes_the_arguments_that_the_page_lists():
    rows = re.findall(r"^\| `(\w+)\((.*)\)` \|", _PAGE.read_text(), re.MULTILINE)
    functions = {name: it for name in api.__all__ if inspect.isfunction(it := getattr(api, name))}
    # `variables` is how the commands hand on `--var`. Its type is not exported, so it is not promised.
    taken = {name: [it for it in inspect.signature(f).parameters if it != "variables"] for name, f in functions.items()}
    assert {name: re.findall(r"\w+", arguments) for name, arguments in rows} == taken


def test_every_listed_field_exists():
    rows = re.findall(r"^\| `([A-Z]\w+)`.*\| (.*) \|$", _PAGE.read_text(), re.MULTILINE)
    fields = [(kind, name) for kind, names in rows for name in re.findall(r"\w+", names)]
    assert fields
    assert [it for it in fields if not hasattr(getattr(api, it[0]), it[1])] == []


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (api.load, "nothing to read"),
        (lambda: api.why(api.load(_FLEET)), "nothing to explain"),
        (lambda: api.load(_FLEET, now=datetime.fromisoformat("2026-01-01T00:00")), "no zone"),
    ],
)
def test_a_call_that_means_nothing_is_refused(call, words):
    with pytest.raises(api.MusterError, match=words):
        call()


def test_a_time_in_another_zone_is_told_in_utc():
    noon = datetime(2026, 1, 1, 12, tzinfo=timezone(timedelta(hours=2)))
    assert api.check(api.load(_FLEET, now=noon)).now.isoformat() == "2026-01-01T10:00:00+00:00"
