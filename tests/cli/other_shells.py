"""Completion in the real zsh and fish, which `make test-shells` needs."""

import subprocess
import sys
from pathlib import Path

import pytest

_CASES = [("fore", "forecast"), ("check --engine n", "nomad"), ("check --from clu", "cluster.yaml")]
# zsh completes only at a terminal. The line is typed after an `echo`, which is put there once Tab has done its work.
_ZSH = r"""
zmodload zsh/zpty
zpty inner zsh -f
zpty -w inner 'bindkey -e; autoload -U compinit; compinit -u; eval "$(muster completion zsh)"; PS1=ready$((6*7))'
zpty -r inner shown '*ready42*'
zpty -w inner "muster $1"$'\t\C-a''echo $((6*8)) '$'\C-e'' $((6*9)).'
zpty -r inner shown '*48 muster*54.*'
print -r -- ${${shown##*48 muster}%54.*}
"""


@pytest.fixture
def shell(tmp_path):
    (tmp_path / "cluster.yaml").touch()
    variables = {"PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin", "HOME": str(tmp_path)}
    return lambda *command: subprocess.check_output(command, cwd=tmp_path, env=variables, text=True, timeout=120)


def fish_offers(shell, words):
    return shell("fish", "-c", f"muster completion fish | source; complete -C 'muster {words}'").strip().split("\t")


@pytest.mark.parametrize(("words", "offer"), _CASES)
def test_zsh_completes(shell, words, offer):
    assert shell("zsh", "-fc", _ZSH, "zsh", words).split()[-1] == offer


@pytest.mark.parametrize(("words", "offer"), _CASES)
def test_fish_completes(shell, words, offer):
    assert fish_offers(shell, words)[0] == offer


def test_fish_shows_a_description_past_its_first_comma(shell):
    assert fish_offers(shell, "wh") == ["why", "Why is this not running, or stuck?"]
