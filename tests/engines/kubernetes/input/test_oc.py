"""The real `oc` runs the plugin, and what `oc adm inspect` writes is not taken for more than it holds.

No pod is scheduled, because `oc adm inspect` would have the API server fetch its logs from the node's address.
"""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.command import muster
from tests.labs.kubernetes import incidents, machines
from tests.labs.kubernetes.lab import Lab
from tests.labs.programs import program

pytestmark = pytest.mark.kubernetes

MACHINES = ("machines,machinesets", "-n", machines.NAMESPACE)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """The Machine of b is being deleted, and its Node still exists."""
    with Lab(tmp_path_factory.mktemp("lab"), openshift=True, scheduler=False, controllers=False) as lab:
        incidents.add_machine_set(lab, "workers", ["a", "b"])
        incidents.add_machine_set(lab, "others", ["c"])
        lab.api.delete(incidents.machine_of(lab, "b"))
        yield lab


@pytest.fixture
def oc(lab, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    environment = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}", "HOME": str(home)}

    def run(*words):
        command = [program("oc"), *words, "--kubeconfig", lab.kubeconfig]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def inspect(oc, folder, *selections):
    for selection in selections:
        oc("adm", "inspect", *selection, "--dest-dir", folder)
    return "--from", str(folder), "--json"


def tomorrow():
    return "--now", f"{datetime.now(UTC) + timedelta(days=1):%Y-%m-%dT%H:%M:%SZ}"


def test_the_plugin_sees_the_sets_that_an_inspection_shows(oc, tmp_path):
    def members(answer):
        return [[(machine["name"], machine["phase"]) for machine in found["machines"]] for found in answer["sets"]]

    live = members(json.loads(oc("muster", "sets", "--json")))
    assert live == [[("demo-c", "running")], [("demo-a", "running"), ("demo-b", "deleting")]]
    assert members(muster("sets", *inspect(oc, tmp_path, ["nodes"], MACHINES)).json) == live


def test_a_node_that_was_not_inspected_is_not_gone(oc, tmp_path):
    source = inspect(oc, tmp_path, ["node/a", "node/c", f"ns/{machines.NAMESPACE}"], MACHINES)
    answer = muster("check", *source, *tomorrow()).json
    assert answer["findings"] == []
    assert "nodes" in [unknown["needs"] for unknown in answer["unknown"]]


def test_machines_inspected_without_their_nodes_are_not_overdue(oc, tmp_path):
    source = inspect(oc, tmp_path, ["machine/demo-c", "machineset/others", "-n", machines.NAMESPACE])
    assert muster("sets", *source, *tomorrow()).exit_code == 3
