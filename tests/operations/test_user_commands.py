import itertools
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest

from muster.model.errors import StepFailedError, StepRefusedError
from muster.model.step import NodeRef, RunCommand, RunGates, RunHook
from muster.operations.user_commands import run_command
from muster.providers.process.local_machine import live_process
from tests.labs.processes import wait_for

NODE = NodeRef("web-1", "id-1", "process://h/m/1")
IN_A_WORKER = """
import signal, sys
from concurrent.futures import ThreadPoolExecutor
from muster.model.step import NodeRef, RunCommand
from muster.operations.user_commands import run_command
signal.signal(signal.SIGINT, signal.default_int_handler)
ThreadPoolExecutor().submit(run_command, RunCommand(NodeRef("n", "1"), sys.argv[1])).result()
"""
CHATTY_DAEMON = "setsid sh -c 'echo up; until [ -e go ]; do sleep 0.02; done; head -c 999999 /dev/zero && touch done' &"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))


def test_the_name_is_an_argument_and_a_variable_and_never_shell_text(capsys):
    name = "a'; $(echo b) \"c"
    command = 'cat; echo "$1"; echo "$MUSTER_NODE" >&2; printf "$MUSTER_NODE_ID $MUSTER_INSTANCE\\033"'
    run_command(RunCommand(NodeRef(name, "7", "i-1"), command))
    assert capsys.readouterr() == ("", f"{name} | {name}\n" * 2 + f"{name} | 7 i-1\\x1b\n")


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        ("echo secret; exit 3", "exited with status 3"),
        ("kill -9 $$", "was ended by signal 9"),
        ("\0", "could not be run: embedded null byte"),
    ],
)
def test_a_failure_names_the_node_and_the_status_but_not_the_output(command, ending):
    with pytest.raises(StepFailedError) as caught:
        run_command(RunCommand(NODE, command))
    assert str(caught.value) == f"The command for web-1 {ending}."


def test_the_timeout_ends_the_whole_group(monkeypatch, tmp_path):
    make_late_once_it_exists(monkeypatch, tmp_path / "late")
    with pytest.raises(StepFailedError, match="web-1 was ended after 65 min"):
        run_command(RunCommand(NODE, "sleep 99 & echo $! > pid; sleep 0.1; touch late; wait"), timedelta(minutes=5))
    wait_for(lambda: not live_process(int((tmp_path / "pid").read_text())), "the child to end", timeout=20)


def test_a_daemon_that_holds_the_pipe_neither_delays_the_step_nor_blocks(tmp_path):
    run_command(RunCommand(NODE, CHATTY_DAEMON))
    (tmp_path / "go").touch()
    wait_for((tmp_path / "done").exists, "the daemon to write", timeout=20)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_command_dies_with_muster_and_its_daemon_does_not(tmp_path, number):
    command = f"sleep 99 & echo $!; {CHATTY_DAEMON} wait"
    with subprocess.Popen([sys.executable, "-c", IN_A_WORKER, command], stderr=subprocess.PIPE, text=True) as muster:
        child = int(muster.stderr.readline().split()[-1])
        assert muster.stderr.readline() == "n | up\n"
        os.kill(muster.pid, number)
        muster.communicate(timeout=20)
    wait_for(lambda: not live_process(child), "the command to end", timeout=20)
    (tmp_path / "go").touch()
    wait_for((tmp_path / "done").exists, "the daemon to write", timeout=20)


UPGRADE = """
trap 'touch warned; until [ -e go ]; do echo tidying; sleep 0.02; done; touch tidied; exit 0' TERM
touch begun
while :; do sleep 0.02; done
"""


@pytest.fixture
def upgrade(tmp_path):
    """A command whose shell dies of SIGTERM at once, and whose child then tidies up until the file `go` exists."""
    (tmp_path / "upgrade").write_text(UPGRADE)
    yield "sh upgrade; true"
    (tmp_path / "go").touch()


def test_a_command_may_finish_after_the_deadline(tmp_path):
    run_command(RunCommand(NODE, "sleep 0.3; touch done"), timedelta(0))
    run_command(RunHook(NODE, "before_drain", ("sh", "-c", "sleep 0.3; rm done")), timedelta(0))


def make_late_once_it_exists(monkeypatch, path):
    """The first reading is the command's start. On a busy machine the file may be there by then."""
    readings = itertools.count()
    clock = type("Clock", (), {"monotonic": lambda: 9999 * (next(readings) > 0 and path.exists())})
    monkeypatch.setattr("muster.transport.child_processes.time", clock)


def test_long_after_the_deadline_the_whole_group_gets_time_to_tidy_up(monkeypatch, tmp_path, upgrade):
    make_late_once_it_exists(monkeypatch, tmp_path / "begun")
    with ThreadPoolExecutor() as threads:
        running = threads.submit(run_command, RunCommand(NODE, upgrade), timedelta(0))
        wait_for((tmp_path / "warned").exists, "SIGTERM", timeout=20)
        was_waited_for = not running.done()
        (tmp_path / "go").touch()
    assert (was_waited_for, (tmp_path / "tidied").exists()) == (True, True)
    assert "was ended after" in str(running.exception())


def test_a_command_that_ignores_sigterm_is_killed_after_the_grace_period(monkeypatch, tmp_path):
    make_late_once_it_exists(monkeypatch, tmp_path / "late")
    monkeypatch.setattr("muster.operations.user_commands.SIGTERM_GRACE", timedelta(seconds=1))
    with pytest.raises(StepFailedError, match="was ended after"):
        run_command(
            RunCommand(NODE, "trap '' TERM; sleep 999 & echo $! > pid; sleep 0.1; touch late; wait"), timedelta(0)
        )
    wait_for(lambda: not live_process(int((tmp_path / "pid").read_text())), "the child to end", timeout=20)


def test_when_muster_is_killed_the_command_tidies_up_and_is_not_run_again_meanwhile(tmp_path, upgrade):
    def runs_again():
        with suppress(StepRefusedError):
            run_command(RunCommand(NodeRef("n", "1"), "test -e tidied"))
            return True

    with subprocess.Popen([sys.executable, "-c", IN_A_WORKER, upgrade]) as muster:
        wait_for((tmp_path / "begun").exists, "the command", timeout=60)
        muster.kill()
    wait_for((tmp_path / "warned").exists, "SIGTERM", timeout=20)
    assert not runs_again()
    (tmp_path / "go").touch()
    wait_for(runs_again, "the first run to end", timeout=20)


def test_gates_run_in_turn_until_one_fails_and_are_told_the_nodes(capsys):
    gates = ('echo "$MUSTER_NODES" $# "$2"', "echo HEALTH_WARN; exit 3 # s3cret", "echo never")
    with pytest.raises(StepRefusedError, match=r"^Gate 2 exited with status 3\.$"):
        run_command(RunGates((NODE, NodeRef("$(b)", "2")), gates))
    assert capsys.readouterr().err == "gate 1 | web-1 $(b) 2 $(b)\ngate 2 | HEALTH_WARN\n"


@pytest.mark.parametrize(
    ("gate", "seconds", "ending"),
    [("trap '' TERM; sleep 600", 0.1, "was ended"), ("./absent", 60, "status 127"), ("\0", 60, "could not be run")],
)
def test_a_gate_that_hangs_or_cannot_be_run_fails(gate, seconds, ending):
    with pytest.raises(StepRefusedError, match=ending):
        run_command(RunGates((NODE,), (gate,)), timedelta(seconds=seconds))


@pytest.mark.parametrize("status", [0, 1])
def test_what_a_gate_leaves_running_is_ended(tmp_path, status):
    with suppress(StepRefusedError):
        run_command(RunGates((NODE,), (f"sleep 99 & echo $! > pid; exit {status}",)))
    wait_for(lambda: not live_process(int((tmp_path / "pid").read_text())), "the child to end", timeout=10)
