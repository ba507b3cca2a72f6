"""The command among shells, pipes and terminals, and under kubectl."""

import json
import os
import pty
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest

from tests.labs.programs import program
from tests.paths import ROOT

_BIN = Path(sys.executable).parent
_FLEET = ROOT / "src/muster/engines/nomad/examples/silent-system-job"
_WHY = f"muster why broker --from {_FLEET}"


def bash(line, stdout=subprocess.PIPE, **variables):
    inherited = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "COLUMNS")}
    environment = inherited | {"PATH": f"{_BIN}:{os.environ['PATH']}", "TERM": "xterm"} | variables
    done = subprocess.run(
        ["bash", "-c", line], env=environment, stdin=subprocess.DEVNULL, stdout=stdout, stderr=subprocess.PIPE
    )
    assert b"Traceback" not in done.stderr, done.stderr.decode()
    return done


@pytest.mark.parametrize(
    ("line", "code"),
    [
        (_WHY, 1),
        (f"muster snapshot - --from {_FLEET}", 0),
        ("muster check --from absent.json 2>&1", 2),
        ("muster demo", 0),
    ],
)
def test_a_reader_that_has_left_changes_no_exit_code(line, code):
    reading, writing = os.pipe()
    os.close(reading)
    done = bash(line, writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (code, b"")


def test_closed_streams_change_no_answer():
    assert json.loads(bash(f"{_WHY} --json <&- 2>&-").stdout)["placements"]


def test_an_answer_that_could_not_be_written_is_an_error():
    done = bash("muster explain >/dev/full")
    assert (done.returncode, done.stderr) == (2, b"muster: Cannot write to standard output: No space left on device.\n")


def test_an_ascii_locale_escapes_text_and_leaves_json_whole(tmp_path):
    for path in _FLEET.iterdir():
        (tmp_path / path.name).write_text(path.read_text().replace("queue-1", "kö-1"), encoding="utf-8")
    line = f"muster why broker --from {tmp_path}"
    done = bash(f"{line} >&2; {line} --json", LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert r"k\xf6-1" in done.stderr.decode("ascii")
    assert "kö-1" in json.loads(done.stdout)["placements"][0]["rejected"][0]["nodes"]


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)])
def test_a_terminal_gets_colour_unless_it_declines(variables, coloured):
    screen, terminal = pty.openpty()
    bash(_WHY, terminal, **variables)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as stream, suppress(OSError):
        while piece := stream.read(4096):
            shown += piece
    assert b"broker" in shown
    assert (b"\x1b[" in shown) == coloured


def test_only_a_command_overruns_a_narrow_terminal():
    lines = bash(_WHY, COLUMNS="44").stdout.decode().splitlines()
    assert [line.split()[0] for line in lines if len(line) > 44] == ["Confirm:"]


def test_help_imports_no_library_but_click():
    imports = bash("muster --help", PYTHONPROFILEIMPORTTIME="1").stderr.decode().splitlines()
    names = [line.rpartition("|")[2].strip() for line in imports]
    packages = {name.partition(".")[0] for name in names[names.index("site") + 1 :]}
    # Python 3.11's `copy` looks for Jython's `org`.
    assert packages - sys.stdlib_module_names - {"org"} == {"click", "muster"}


@pytest.mark.parametrize(
    ("words", "offer"), [("fore", "forecast"), ("check --engine n", "nomad"), ("explain cloned-i", "cloned-identity")]
)
def test_bash_completes(words, offer):
    typed = f"COMP_WORDS=(muster {words}); COMP_CWORD={len(words.split())}"
    line = f'eval "$(muster completion bash)"; {typed}; _muster_completion muster; echo "${{COMPREPLY[@]}}"'
    assert bash(line).stdout.decode().split() == [offer]


@pytest.mark.kubernetes
class TestAsAPlugin:
    @pytest.fixture
    def kubectl(self, tmp_path):
        for name in ("kubectl", "oc"):
            (tmp_path / name).symlink_to(program(name))
        scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
        for name in (name for name, entry in scripts.items() if entry == scripts["kubectl_complete-muster"]):
            (tmp_path / name).symlink_to(_BIN / "kubectl_complete-muster")
        (kubeconfig := tmp_path / "kubeconfig").write_text("{apiVersion: v1, kind: Config}")
        path = f"{tmp_path}:{_BIN}:{os.environ['PATH']}"
        return lambda line, **variables: bash(line, PATH=path, KUBECONFIG=str(kubeconfig), **variables)

    @pytest.mark.parametrize("host", ["kubectl", "oc"])
    def test_it_names_itself_as_it_was_called(self, kubectl, host):
        assert kubectl(f"{host} muster why").stderr.decode().startswith(f"Usage: {host} muster why ")

    def test_it_reads_files_of_any_engine(self, kubectl):
        assert json.loads(kubectl(f"kubectl {_WHY} --json").stdout)["engine"] == "nomad"

    def test_it_means_kubernetes_where_nomad_is_configured_too(self, kubectl, tmp_path):
        done = kubectl("kubectl muster check", NOMAD_ADDR=f"unix://{tmp_path}/absent.sock")
        assert str(tmp_path / "kubeconfig") in done.stderr.decode()

    @pytest.mark.parametrize(
        ("words", "offers"), [("check --engine k", ["kubernetes", ":4"]), ("check --from ''", [":0"])]
    )
    @pytest.mark.parametrize("host", ["kubectl", "oc"])
    def test_its_host_completes_it(self, kubectl, host, words, offers):
        assert kubectl(f"{host} __complete muster {words}").stdout.decode().split() == offers
