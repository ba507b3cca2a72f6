"""A node dies and returns on a real engine, while the processes that watch it come and go."""

from contextlib import ExitStack

import pytest

from tests.labs.kubernetes import objects
from tests.labs.kubernetes.lab import Lab as KubernetesLab
from tests.labs.nomad import jobs
from tests.labs.nomad.lab import QUICK_HEARTBEATS
from tests.labs.nomad.lab import Lab as NomadLab
from tests.labs.processes import wait_for
from tests.labs.receivers import SECRET, webhook
from tests.labs.toml import write_toml
from tests.serve.web.serving import serve_process

SOON = {"value": "2s", "reason": "a test"}


class Replicas:
    """Each has a state folder of its own, as a pod has, so they share only the cluster's store."""

    def __init__(self, folder, hook, arguments, environment):
        receiver = {"url_env": "HOOK", "settle": "2s"}
        thresholds = {"node_down": SOON, "pod_terminating": SOON}
        settings = {"journal": "cluster", "serve": {"interval": "1s"}, "notify": {"team": receiver}}
        write_toml(folder / "muster.toml", {"version": 1, **settings, "thresholds": thresholds})
        self._folder, self._arguments = folder, (*arguments, "--config", folder / "muster.toml")
        self._environment, self.running = environment | {"HOOK": hook.url}, {}

    def start(self, name):
        stack = self.running[name] = ExitStack()
        environment = self._environment | {"XDG_STATE_HOME": str(self._folder / name)}
        server = stack.enter_context(
            serve_process(self._folder / f"{name}.log", *self._arguments, environment=environment)
        )
        wait_for(lambda: role(server), f"{name} to take a role")
        return server

    def stop(self, name):
        self.running.pop(name).close()
        log = (self._folder / f"{name}.log").read_text()
        assert SECRET not in log
        assert '"leading"' not in log
        assert not (self._folder / name).exists()

    def close(self):
        for stack in self.running.values():
            stack.close()


def role(server):
    return next((event["message"] for event in server.events()[::-1] if event["event"] == "notifying"), "")


def history(server):
    return server.get("/api/v1/history").json()


def changes(server, code):
    return [(change["change"], change["subject"]) for change in history(server)["changes"] if change["code"] == code]


def let_news_settle(server):
    """Until the history has gone on for longer than a message is held back."""
    seen = set()
    wait_for(lambda: seen.add(history(server)["read_at"]) or len(seen) > 3, "four more readings")


def tell_of_death_and_return(replicas, hook, kill, revive, has_later_effect):
    first, second = replicas.start("first"), replicas.start("second")
    assert (role(first).split()[0], role(second).split()[0]) == ("This", "Another")
    kill()
    wait_for(lambda: hook.received, "the news of the death")
    wait_for(lambda: changes(first, "node-down"), "the finding")
    since = {found["code"]: found["since"] for found in history(first)["findings"]}["node-down"]

    replicas.stop("first")
    wait_for(lambda: role(second).startswith("This"), "the second to take over")
    wait_for(lambda: has_later_effect(second.findings()), "the effects")
    let_news_settle(second)
    assert {found["code"]: found["since"] for found in history(second)["findings"]}["node-down"] == since
    assert [message["title"].partition(": ")[2] for message in hook.attempts] == ["node-down appeared on node/b"]

    replicas.stop("second")
    revive()
    third = replicas.start("third")
    wait_for(lambda: hook.received[1:], "the news of the return")
    let_news_settle(third)
    assert [message["title"].partition(": ")[2] for message in hook.attempts[1:]] == ["node-down cleared on node/b"]
    assert [change for change in changes(third, "node-down") if change[0] != "worsened"] == [
        ("appeared", "node/b"),
        ("cleared", "node/b"),
    ]
    replicas.stop("third")


@pytest.mark.kubernetes
def test_a_kubelets_death_and_return_are_one_message_each(tmp_path):
    with (
        KubernetesLab(tmp_path / "lab", node_grace=4, default_toleration=5) as lab,
        webhook() as hook,
        ExitStack() as stack,
    ):
        lab.add_namespace("muster")
        lab.add_nodes(objects.node("a"), objects.node("b"))
        apart = objects.one_per_host("web")
        lab.create(objects.workload("Deployment", "web", replicas=2, affinity=apart, terminationGracePeriodSeconds=1))
        lab.wait_until_ready("web", 2)
        stack.callback((replicas := Replicas(tmp_path, hook, ("--kubeconfig", lab.kubeconfig), {})).close)
        tell_of_death_and_return(
            replicas,
            hook,
            lambda: lab.kubelets.kill("b"),
            lambda: lab.kubelets.revive("b"),
            lambda findings: any("terminating-on-dead-node" in str(finding["chain"]) for finding in findings),
        )


@pytest.mark.nomad
@pytest.mark.nomad_with("variables")
def test_a_clients_death_and_return_are_one_message_each(tmp_path):
    def revive():
        client.start()
        lab.wait_until_ready(client)

    with NomadLab(heartbeats=QUICK_HEARTBEATS) as lab, webhook() as hook, ExitStack() as stack:
        client = lab.add_client("b")
        lab.run(jobs.job("web", jobs.group("main", jobs.task())))
        stack.callback((replicas := Replicas(tmp_path, hook, (), lab.environment)).close)
        tell_of_death_and_return(replicas, hook, client.kill, revive, lambda findings: len(findings) > 1)
