import errno
import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from muster.model.errors import ProviderError, StepFailedError
from muster.model.provider import PowerState
from muster.providers.process import local_machine
from muster.providers.process.provider import ProcessProvider
from muster.providers.process.settings import ProcessTemplate
from muster.providers.registry import node_groups_of, providers_of
from tests.config.loading import load_config
from tests.labs.nomad.lab import QUICK_HEARTBEATS, Lab
from tests.labs.nomad.machines import Machines
from tests.labs.processes import wait_for
from tests.providers.contract import FIRST, Contract, Faults, Protection, launched

# The agent exits at once, and leaves a task with no parent, session or variable of its own.
AGENT = ProcessTemplate(
    argv=("sh", "-c", "env -i setsid sleep 99 & echo $! >> tasks"),
    files={"etc/facts": "{{name}} {{id}} {{port.a}} {{port.b}} {{port.a}}"},
)


class Rig:
    calls = (
        (local_machine, "write_atomically"),
        (local_machine.subprocess, "Popen"),
        (local_machine, "kill"),
        (local_machine.shutil, "rmtree"),
    )

    def __init__(self, folder):
        self.folder = folder

    def provider(self):
        return ProcessProvider(self.folder)

    def node_group(self, name, cluster, edition):
        return self.provider().node_group(name, ProcessTemplate(argv=("sleep", f"9{edition}")), cluster)

    def mark(self, instance):
        (self.folder / instance.rpartition("/")[2] / "delete").touch()

    def protect(self, instance):
        (self.folder / instance.rpartition("/")[2] / "protected").touch()

    def lose_reply(self, call):
        call()
        raise OSError(errno.EIO, "Input/output error")

    def throttle(self, call):
        raise OSError(errno.EAGAIN, "Resource temporarily unavailable")

    def restart(self):
        """The provider keeps nothing."""

    def machine_count(self):
        scope = self.provider().scope
        return sum(
            (directory / "disk").exists() or bool(local_machine.processes_of(f"{scope}/{directory.name}", None))
            for directory in self.folder.iterdir()
        )

    @contextmanager
    def unreachable(self):
        moved = self.folder.rename(self.folder.with_name("away"))
        try:
            yield
        finally:
            moved.rename(self.folder)


@pytest.fixture
def harness(tmp_path):
    harness = Rig(tmp_path / "machines")
    harness.folder.mkdir()
    yield harness
    for directory in harness.folder.iterdir():
        harness.provider().stop(f"{harness.provider().scope}/{directory.name}")


class TestContract(Contract, Protection, Faults):
    pass


@pytest.fixture
def provider(tmp_path):
    return ProcessProvider(tmp_path)


@pytest.fixture
def machine(provider, tmp_path):
    with ThreadPoolExecutor() as threads:
        [instance] = set(threads.map(lambda _: provider.launch(AGENT, "m1", "token").id, range(3)))
    directory = tmp_path / instance.rpartition("/")[2]
    tasks = directory / "disk/tasks"
    task = local_machine.live_process(int(wait_for(lambda: tasks.exists() and tasks.read_text(), "the task")))
    yield instance, directory, task
    local_machine.kill(task)


def test_a_machine_is_on_while_a_task_is_and_ends_as_a_tombstone(provider, machine):
    instance, directory, task = machine
    name, own_id, a, b, a_again = (directory / "disk/etc/facts").read_text().split()
    assert (name, own_id, a) == ("m1", instance, a_again)
    assert a != b
    assert provider.find(instance).power is PowerState.RUNNING
    provider.stop(instance)
    assert not local_machine.live_process(task.pid)
    assert provider.launch(AGENT, "m1", "token").power is PowerState.STOPPED
    for _ in range(2):
        provider.destroy(instance)
        assert provider.launch(AGENT, "m1", "token").power is PowerState.TERMINATED
    assert not (directory / "disk").exists()


def test_a_reused_pid_is_not_signalled(provider, machine):
    instance, directory, _ = machine
    provider.stop(instance)
    record = json.loads((directory / "machine.json").read_text())
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        record["keeper"]["pid"] = stranger.pid
        (directory / "machine.json").write_text(json.dumps(record))
        assert provider.find(instance).power is PowerState.STOPPED
        provider.destroy(instance)
    assert stranger.returncode == 0


def test_what_cannot_be_read_is_not_gone(provider, machine, tmp_path):
    instance, directory, _ = machine
    assert provider.find(f"{provider.scope}/{'0' * 16}") is None
    (directory / "machine.json").write_text("{")
    with pytest.raises(ProviderError, match="damaged"):
        provider.find(instance)
    shutil.rmtree(directory)
    assert provider.find(instance).power is PowerState.RUNNING
    tmp_path.rmdir()
    with pytest.raises(ProviderError, match="No such file"):
        provider.find(instance)


def test_it_owns_only_the_machines_of_its_folder(provider):
    for instance in (f"{provider.scope}/..", f"{provider.scope}/a/{'0' * 16}", "aws:///us-east-1a/i-0abc"):
        assert not provider.owns(instance)
        with pytest.raises(ProviderError, match="is not a machine of"):
            provider.destroy(instance)


def test_an_agent_that_did_not_start_is_a_failed_member_until_its_template_is_fixed(harness):
    broken = harness.provider().node_group("web", ProcessTemplate(argv=("./absent",)), "c")
    with pytest.raises(StepFailedError, match="web-1: No such file"):
        broken.launch([FIRST], None)
    assert [member.failure for member in broken.group_state().members] == ["its agent did not start"]
    mended = harness.provider().node_group("web", ProcessTemplate(argv=("sleep", "{{port.new}}")), "c")
    mended.launch([FIRST], None)
    assert [(member.power, member.failure, member.is_outdated) for member in mended.group_state().members] == [
        (PowerState.RUNNING, None, False)
    ]


@pytest.mark.nomad
def test_a_real_client_of_a_set_is_found_stopped_with_its_tasks_and_destroyed():
    with Lab(heartbeats=QUICK_HEARTBEATS) as lab, Machines(lab) as machines:
        machines.declare("web", size=1, health={"join_within": "1m"})
        instance = launched(node_groups_of(load_config(machines.config), "lab")["web"])
        node_id, disk = machines.node_id(instance), machines.directory(instance) / "disk"
        command = {"command": "/bin/sh", "args": ["-c", f"echo $$ > {disk}/task; exec sleep 99"]}
        group = {"Name": "g", "Tasks": [{"Name": "t", "Driver": "raw_exec", "Config": command}]}
        lab.run({"ID": "web", "Namespace": "default", "Datacenters": ["dc1"], "TaskGroups": [group]})
        task = int(wait_for(lambda: (disk / "task").exists() and (disk / "task").read_text(), "the task"))
        [provider] = providers_of(load_config(machines.config))
        assert provider.find(instance).power is PowerState.RUNNING

        provider.stop(instance)
        assert provider.find(instance).power is PowerState.STOPPED
        assert not local_machine.live_process(task)
        lab.wait_for_status(node_id, "down")

        provider.destroy(instance)
        assert provider.find(instance).power is PowerState.TERMINATED
        assert not disk.exists()


def test_a_machine_whose_agent_has_ended_names_its_log_which_outlives_it(harness):
    node_group = harness.provider().node_group("web", ProcessTemplate(argv=("echo", "bad flag")), "c")
    node_group.launch([FIRST], None)
    [member] = wait_for(
        lambda: [member for member in node_group.group_state().members if member.failure], "the agent to end"
    )
    harness.provider().destroy(member.id)
    assert Path(member.failure.partition("See ")[2]).read_text() == "bad flag\n"
