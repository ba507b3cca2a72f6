"""The lab and its simulated kubelets act as the tests that rest on them assume."""

import pytest

from tests.labs.kubernetes import objects, signing_requests
from tests.labs.kubernetes.lab import Lab
from tests.labs.processes import Processes, wait_for

pytestmark = pytest.mark.kubernetes


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab"), openshift=True, token_users=["guest"]) as lab:
        yield lab


@pytest.fixture
def lab(running):
    running.reset()
    running.add_nodes(objects.node("worker-1"))
    running.kubelets.ready_after = 0.2
    running.create(objects.workload("Deployment", "web", replicas=2))
    running.wait_until_ready("web", 2)
    return running


def test_a_drain_ends_only_once_the_kubelet_is_revived(lab):
    lab.add_nodes(objects.node("worker-2"))
    lab.kubelets.kill("worker-1")
    assert lab.kubectl("drain", "worker-1", "--timeout=1s", check=False).returncode == 1
    lab.kubelets.revive("worker-1")
    lab.kubectl("drain", "worker-1", "--timeout=60s")
    assert [pod["spec"]["nodeName"] for pod in lab.pods("web")] == ["worker-2", "worker-2"]


def test_chosen_pods_run_unready(lab):
    chosen = lab.pods("web")[0]["metadata"]["name"]
    lab.kubelets.stays_unready = lambda pod: pod["metadata"]["name"] == chosen
    lab.kubelets.sync()
    wait_for(lambda: not objects.is_ready(lab.api.get("Pod", chosen)), "the pod to be unready")
    assert sorted(map(objects.is_ready, lab.pods("web"))) == [False, True]


def test_a_reset_waits_for_no_finalizer(lab):
    lab.api.patch(lab.pods("web")[0], {"metadata": {"finalizers": ["example.com/held"]}})
    lab.reset()
    assert [lab.api.list(kind) for kind in ("Node", "Pod", "ReplicaSet", "Deployment")] == [[]] * 4


def test_users_act_under_their_own_names(lab):
    client = lab.bootstrapper().api.create(signing_requests.client("client", "worker-2"))
    serving = lab.node_user("worker-1").api.create(signing_requests.serving("serving", "worker-1"))
    lab.approve(serving)
    assert client["spec"]["username"].endswith(":node-bootstrapper")
    assert serving["spec"]["username"] == "system:node:worker-1"
    assert 'User "guest" cannot list' in lab.kubectl("get", "nodes", user="guest", check=False).stderr


def test_a_kubelet_repeats_the_writes_that_an_outage_cut_off(tmp_path, monkeypatch):
    with Lab(tmp_path, controllers=False, scheduler=False) as lab:
        lab.add_nodes(objects.node("worker"))
        call, cut_off = lab.api.call, set()

        def failing_once(method, target, *rest):
            if "/pods/" in target and method != "GET" and (write := repr((method, rest[0].keys()))) not in cut_off:
                cut_off.add(write)
                raise ConnectionResetError
            return call(method, target, *rest)

        lab.kubelets.server_is_away = True
        monkeypatch.setattr(lab.api, "call", failing_once)
        containers = [{"name": "web", "image": "web"}]
        lab.create(
            {**objects.manifest("Pod", "web", "default"), "spec": {"nodeName": "worker", "containers": containers}}
        )
        wait_for(lambda: objects.is_ready(lab.api.get("Pod", "web")), "the pod to start", timeout=20)
        lab.kubectl("delete", "pod", "web", "--wait=false")
        wait_for(lambda: not lab.api.get("Pod", "web"), "the pod to go", timeout=20)
        assert len(cut_off) == 2


def end_api_servers(monkeypatch, count):
    start, ended = Processes.start, []

    def start_and_end(self, name, *rest):
        process = start(self, name, *rest)
        if name == "kube-apiserver" and len(ended) < count:
            process.kill()
            ended.append(process)
        return process

    monkeypatch.setattr(Processes, "start", start_and_end)
    return ended


def test_an_api_server_that_ends_as_it_starts_is_started_again(tmp_path, monkeypatch):
    ended = end_api_servers(monkeypatch, 2)
    with Lab(tmp_path, controllers=False, scheduler=False) as lab:
        assert (len(ended), lab.api.list("Node")) == (2, [])


def test_an_api_server_that_keeps_ending_fails_the_lab(tmp_path, monkeypatch):
    end_api_servers(monkeypatch, 3)
    with pytest.raises(RuntimeError, match="the API server ended"):
        Lab(tmp_path)
