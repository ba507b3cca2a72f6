"""The command on a real API server, with the read-only role and no other."""

import json
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from msgspec import structs

from muster import api
from muster.engines.kubernetes import engine
from muster.model.engine import ConnectionOptions, no_progress
from muster.model.errors import ClusterError
from muster.model.thresholds import Thresholds
from tests.command import muster
from tests.labs.kubernetes import objects
from tests.labs.kubernetes.intercepting_proxy import InterceptingProxy
from tests.labs.kubernetes.lab import Lab
from tests.labs.processes import wait_for
from tests.paths import ROOT
from tests.serve.web.serving import serve_process

pytestmark = pytest.mark.kubernetes

ROLE = ROOT / "deploy" / "kubernetes" / "read-only.yaml"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    users = ["reader", "lister"]
    with Lab(tmp_path_factory.mktemp("lab"), controllers=False, scheduler=False, token_users=users) as lab:
        lab.kubectl("apply", "-f", ROLE)
        lab.kubectl("create", "clusterrole", "listing", "--verb=list", "--resource=*.*")
        lab.create(objects.binding("listing", "User", "lister"), objects.binding("muster-read-only", "User", "reader"))
        lab.add_nodes(objects.node("a"), objects.node("b"))
        wait_for(
            lambda: not any(lab.kubectl("get", "pods", user=user, check=False).returncode for user in users), "roles"
        )
        yield lab


@pytest.fixture
def follow():
    feeds = []

    def opened(kubeconfig):
        feeds.append(engine.watcher(ConnectionOptions(environ={}, kubeconfig=str(kubeconfig))))
        return feeds[-1]

    yield opened
    for feed in feeds:
        feed.close()


def pods(feed):
    return {pod.metadata.name for pod in feed.observe().cluster.pods}


def losses(server):
    """By the snapshot's own forecast. The metrics tell the latest, which may be ahead of it or minutes behind."""
    reply = server.get("/api/v1/forecast?each")
    return sum(len(forecast["lost"]) for forecast in reply.json()["forecasts"]) if reply.status == 200 else None


def timeless(answer):
    return {**answer, "now": None}


def test_it_gives_the_commands_answers_and_outlives_the_api_server(lab, tmp_path):
    flags = "--kubeconfig", lab.users["reader"].kubeconfig
    with serve_process(tmp_path / "log", *flags, "--state", tmp_path / "db") as server:
        server.wait_until_ready()
        lab.create(objects.pod("bare", nodeName="a"))
        wait_for(lambda: losses(server) == 1, "the new pod")

        def agree():
            logged = muster("forecast", "--each", *flags, "--json").json
            return timeless(server.get("/api/v1/forecast?each").json()) == timeless(logged)

        # The kubelet may start the pod between the two readings.
        wait_for(agree, "the command's answer")

        lab.kubelets.server_is_away = True
        with lab.control_plane.without_api_server():
            wait_for(lambda: server.get("/readyz").status == 503, "the outage to show")
            assert (server.findings(), server.get("/healthz").status) == (None, 200)
            before, after = server.metrics(), server.metrics()
            assert after["muster_snapshot_fresh"] == 0
            assert after["muster_snapshot_age_seconds"] > before["muster_snapshot_age_seconds"]
        lab.kubelets.server_is_away = False
        lab.create(objects.pod("later", nodeName="b"))
        wait_for(lambda: losses(server) == 2, "the later pod")
        # A snapshot is shown before the log tells of it.
        wait_for(lambda: {"unreadable", "readable"} <= {event["event"] for event in server.events()}, "both events")
    assert sorted(path.name.rsplit(".", 2)[-2:] for path in tmp_path.iterdir()) == [["history", "json"], ["log"]]


def test_a_change_is_seen_without_a_list_and_a_finding_matures_by_the_servers_clock(lab, follow):
    with InterceptingProxy(lab, "reader") as relay:
        feed, asked = follow(relay.kubeconfig), []
        relay.before = lambda request: asked.append(request.path)
        lab.create(objects.pod("watched", requests={"cpu": "999"}))
        wait_for(lambda: feed.has_changes and "watched" in pods(feed), "the pod")
        sooner = api.check(feed.observe())
        relay.clock = lambda: datetime.now(UTC) + timedelta(hours=1)
        later = api.check(feed.observe())
    assert [
        request for request in asked if ("/pods" in request or "/nodes" in request) and "watch=" not in request
    ] == []
    alarms = [
        [finding for finding in snapshot.findings if finding.is_alarm and finding.concerns("pod/default/watched")]
        for snapshot in (sooner, later)
    ]
    assert list(map(len, alarms)) == [0, 1]


def test_an_expired_watch_misses_nothing(lab, follow):
    doomed, asked = lab.create(objects.pod("doomed")), []
    # A server knows of no change from before it started.
    lab.restart_api_server()

    def from_long_ago(request):
        """Every watch until a list: a server that has just started may put one off before it calls one expired."""
        if "/pods?" not in request.path or "list" in asked:
            return
        if "watch=" in request.path:
            if not asked:
                lab.api.delete(doomed)
                lab.create(objects.pod("meanwhile", nodeName="a"))
            asked.append("watch")
            request.path = "/api/v1/pods?watch=1&resourceVersion=1"
        elif asked:
            asked.append("list")

    with InterceptingProxy(lab, "reader") as relay:
        feed = follow(relay.kubeconfig)
        relay.before = from_long_ago
        wait_for(lambda: relay.cut_watches() or asked, "a new watch", interval=1)
        wait_for(lambda: pods(feed) & {"doomed", "meanwhile"} == {"meanwhile"}, "a new list")
    assert asked[-1] == "list"


def test_a_role_that_may_only_list_still_sees_changes(lab, follow):
    feed = follow(lab.users["lister"].kubeconfig)
    lab.create(objects.pod("listed", nodeName="a"))
    assert "listed" in pods(feed)


def test_a_kind_that_can_be_neither_watched_nor_listed_fails_the_refresh(lab, follow):
    with InterceptingProxy(lab, "lister") as relay:
        feed = follow(relay.kubeconfig)
        relay.before = lambda request: "/pods?" in request.path
        with pytest.raises(ClusterError, match="Cannot read the pods"):
            feed.observe()


def test_it_holds_the_same_objects_as_a_new_reading(lab, follow):
    kubeconfig = lab.users["reader"].kubeconfig
    feed = follow(kubeconfig)
    waiting = lab.create(objects.pod("waiting"))
    about = {"kind": "Pod", **{key: waiting["metadata"][key] for key in ("name", "namespace", "uid")}}
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "coming"}, "involvedObject": about}
    lab.kubectl("create", "-f", "-", stdin=json.dumps(event | {"reason": "TriggeredScaleUp"}))
    wait_for(lambda: "waiting" in pods(feed), "the pod")

    def agree():
        held, read = feed.observe().cluster, api.connect(kubeconfig=str(kubeconfig)).cluster
        # A watch cannot tell whether a policy will need a pod's text, and a list keeps it only if one does.
        held_pods = tuple(structs.replace(pod, spec=structs.replace(pod.spec, source=None)) for pod in held.pods)
        return (held_pods, held.events, held.missing_kinds) == (read.pods, read.events, read.missing_kinds)

    # The kubelets may still be starting pods, and a watch tells of that a moment after a list.
    wait_for(agree, "the two readings to agree")
    assert len(feed.observe().cluster.events) == 1


def test_a_watcher_names_its_cluster_as_operations_do(lab, follow):
    kubeconfig = lab.users["reader"].kubeconfig
    connection = ConnectionOptions(environ={}, kubeconfig=str(kubeconfig))
    with closing(engine.control(connection, no_progress, Thresholds())) as control:
        assert follow(kubeconfig).identity == control.identity
