"""A real drain, seen from the terminal, the pages and the metrics while it runs."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest

from muster import api
from tests.command import muster
from tests.labs.kubernetes import objects
from tests.labs.kubernetes.drains import FLAGS
from tests.labs.kubernetes.lab import Lab as KubernetesLab
from tests.labs.nomad import jobs
from tests.labs.nomad.lab import Lab as NomadLab
from tests.labs.processes import wait_for
from tests.serve.web.serving import serve_process
from tests.serve.web.test_pages import text

SECOND = 10**9


@contextmanager
def running(*arguments, environment=None):
    command = [sys.executable, "-m", "muster.cli", *map(str, arguments), "--yes"]
    with subprocess.Popen(command, env=os.environ | (environment or {}), stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_words(server, path, words):
    return wait_for(lambda: re.search(words, text(server, path)), f"{path} to say {words}")


def verdicts(flags):
    forecasts = muster("forecast", "--each", "--json", *flags).json["forecasts"]
    return {forecast["nodes"][0]: forecast["verdict"] for forecast in forecasts}


@pytest.mark.kubernetes
def test_on_kubernetes_it_hangs_only_while_its_replacement_fails(tmp_path):
    def is_replacement(pod):
        return pod["spec"]["nodeName"] != "w1"

    def have_replacements_started():
        pods = (*lab.pods("web"), *lab.pods("db"))
        return sum(pod["status"]["phase"] == "Running" and is_replacement(pod) for pod in pods) == 2

    with KubernetesLab(tmp_path) as lab:
        flags, state = ("--kubeconfig", lab.kubeconfig), ("--state", tmp_path / "journal.db")
        lab.add_nodes(objects.node("w1"))
        for kind, name in (("Deployment", "web"), ("StatefulSet", "db")):
            lab.create(objects.workload(kind, name, replicas=2), objects.budget(name, maxUnavailable=1))
            lab.wait_until_ready(name, 2)
        lab.add_nodes(objects.node("w2"), objects.node("w3"))
        lab.kubelets.stays_unready = is_replacement
        with serve_process(tmp_path / "log", *flags, *state) as server:
            with running("drain", "w1", *flags, *state):
                wait_for(have_replacements_started, "the first replacements")
                assert verdicts(flags) == dict.fromkeys(("w1", "w2", "w3"), "safe")
                for path in ("/node?name=w1", "/forecast?node=w1"):
                    found = wait_for_words(server, path, r"w1 by muster is under way.*Operation (\w+):.*Waiting for")
                    assert f"./operation?id={found[1]}" in server.get(path).data.decode()
                    assert not re.search("will hang|Way out|muster drain", found.string)
                for path in ("/", "/upgrade"):
                    wait_for_words(server, path, f"muster is at work.*Operation {found[1]}: drain node/w1")
                assert re.search(r"Waiting since .* for:\n +- ", muster("ops", found[1], *state).stdout)
            wait_for_words(server, "/operations", f"Interrupted.*It was waiting for.*{re.escape(str(state[1]))}")

            with lab.running_kubectl("drain", "w1", *FLAGS) as kubectl:
                lab.kubelets.crashes = is_replacement
                lab.api.delete(next(filter(is_replacement, lab.pods("web"))))
                wait_for_words(server, "/forecast?node=w1", "will hang")
                assert kubectl.poll() is None
                lab.kubelets.crashes = lab.kubelets.stays_unready = lambda _: False
                lab.kubelets.sync()
                assert kubectl.wait(120) == 0
            assert muster("resume", "--yes", *flags, *state).exit_code == 0
            wait_for_words(server, f"/operation?id={found[1]}", r"Done.*1 of 1 node.*Resumed by \S+@")


@pytest.mark.nomad
def test_on_nomad_no_moment_of_a_healthy_drain_looks_stalled(tmp_path, monkeypatch):
    def has_ended():
        snapshot = api.connect("nomad")
        seen.update(forecast.stuck for forecast in api.forecast(snapshot, each=True).forecasts)
        pages.append(text(server, "/node?name=a"))
        first_pages.append(text(server, "/"))
        return not lab.get(f"/v1/node/{first.node_id}")["Drain"]

    with NomadLab() as lab, serve_process(tmp_path / "log", environment=lab.environment) as server:
        for name, value in lab.environment.items():
            monkeypatch.setenv(name, value)
        first, seen, pages, first_pages = lab.add_client("a"), set(), [], []
        migrate = {"MaxParallel": 1, "HealthCheck": "task_states", "MinHealthyTime": 2 * SECOND}
        job = jobs.job(
            "web", jobs.group("main", jobs.task(ShutdownDelay=SECOND), count=2, Migrate=migrate, Update=migrate)
        )
        lab.run(job)
        lab.wait_until_ready(*[lab.add_client(name, wait=False) for name in "bc"])
        wait_for(lambda: all(found["DeploymentStatus"] for found in lab.allocations(job)), "health results")
        lab.put(f"/v1/node/{first.node_id}/drain", {"DrainSpec": {"Deadline": 3600 * SECOND}})
        wait_for(has_ended, "the drain to end")
    assert seen == {()}
    for shown in (pages, first_pages):
        assert any("A drain of a by Nomad is under way" in page for page in shown)
