"""The pages of a real cluster, through a rollout and the death of a node."""

from contextlib import closing, contextmanager

import pytest

from muster.engines.kubernetes import engine as kubernetes
from muster.engines.nomad import engine as nomad
from muster.model.engine import ConnectionOptions
from tests.labs.kubernetes import objects
from tests.labs.kubernetes.lab import Lab as KubernetesLab
from tests.labs.nomad import jobs
from tests.labs.nomad.lab import QUICK_HEARTBEATS
from tests.labs.nomad.lab import Lab as NomadLab
from tests.labs.processes import wait_for
from tests.serve.web.serving import new_cache, served
from tests.serve.web.test_pages import text


@contextmanager
def following(watcher):
    """Gives a function that reads the cluster again, and returns a page's text."""
    with closing(watcher), served(cache=(cache := new_cache(is_live=True))) as visitor:

        def page(path, *, again=True):
            if again:
                cache.publish(watcher.observe(), cache.clock())
            return text(visitor, path)

        yield page


@pytest.mark.kubernetes
def test_on_kubernetes_a_rollout_is_calm_and_a_silent_node_is_not(tmp_path):
    with KubernetesLab(tmp_path) as lab:
        lab.add_nodes(objects.node("a"), objects.node("b"))
        lab.create(objects.workload("Deployment", "web", replicas=4))
        lab.wait_until_ready("web", 4)
        old = {pod["metadata"]["name"] for pod in lab.pods("web")}
        connection = ConnectionOptions(environ={}, kubeconfig=str(lab.users["admin"].kubeconfig))
        with following(kubernetes.watcher(connection)) as page:
            wait_for(lambda: "4 of 4 ready" in page("/workloads"), "the pods")
            lab.kubectl("rollout", "restart", "deployment/web")

            def has_rolled():
                assert page("/").startswith("No fault found")
                return not any(name in page("/why?subject=deployment/default/web", again=False) for name in old)

            wait_for(has_rolled, "the rollout")
            wait_for(lambda: "RegisteredNode Node a event" in page("/node?name=a"), "the node controller's event")
            lab.kubelets.kill("b")
            lab.kubelets.backdate_lease("b", 30)
            wait_for(lambda: "1 node is down" in page("/").partition(" · ")[0], "the headline")


@pytest.mark.nomad
def test_on_nomad_a_job_counts_against_its_count_and_a_dead_client_is_in_the_headline():
    with NomadLab(heartbeats=QUICK_HEARTBEATS) as lab:
        client = lab.add_client("a")
        lab.wait_until_ready(client)
        lab.run(jobs.job("agent", jobs.group("main", jobs.task()), Type="system"))
        with following(nomad.watcher(ConnectionOptions(environ=lab.environment))) as page:
            wait_for(lambda: "agent 1 of 1 ready" in page("/workloads"), "the system job")
            assert page("/").startswith("No fault found")
            assert all(words in page("/node?name=a") for words in ("raw_exec healthy", "Node registered"))
            lab.submit(jobs.job("web", jobs.group("main", jobs.task(memory=800), count=5)))
            wait_for(lambda: "web 2 of 5 ready" in page("/workloads"), "the job that does not fit")
            client.kill()
            wait_for(lambda: "1 node is down" in page("/").partition(" · ")[0], "the headline")
            assert "Node heartbeat missed" in page("/node?name=a")
            wait_for(lambda: page("/node?name=a").count("lost job/default/web") == 2, "what ran there")
            lost = next(word for word in page("/node?name=a").split() if word.startswith("allocation/"))
            assert page(f"/why?subject={lost}").startswith(lost)
