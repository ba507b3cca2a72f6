"""The headline, the tab, the list of workloads, a node's page and the sets: well only when all is well."""

import re
from datetime import timedelta
from html import unescape

import pytest
from msgspec.structs import replace

from muster.engines.nomad.cluster import Cluster
from muster.engines.nomad.snapshot import Snapshot
from muster.model.diagnosis import IgnoreRule
from muster.model.sets import SetPolicy, SetState
from muster.model.thresholds import Thresholds
from muster.serve.snapshot_cache import JournalAndSetPoller
from tests.engines.kubernetes.builders import of, terminating
from tests.engines.kubernetes.forecast.fleets import app, bare
from tests.engines.kubernetes.kubectl_json import NOW, ago, lease, machine, node, with_meta
from tests.engines.kubernetes.rehearsal.test_machine_owners import fleet as owned_fleet
from tests.engines.nomad import builders as nomad
from tests.labs.kubernetes.objects import manifest
from tests.serve.web.crawler import crawl
from tests.serve.web.fleets import fleet, show, watched
from tests.serve.web.serving import new_cache, served
from tests.serve.web.test_pages import fill_books, text

WELL = "No fault found", "icon.svg"


def glance(visitor):
    """The tab's title and icon. The headline must say the same."""
    page = visitor.get("/").data.decode()
    title = unescape(re.search("<title>(.*) · muster", page)[1])
    assert title in unescape(re.search("<h1>.*</h1>", page)[0])
    return title, re.search(r'rel="icon" href="./static/(.*)"', page)[1]


def web(*pods, kind="ReplicaSet", ready="w1 w2", wants=3):
    return [*fleet()[:6], *app("web", ready, kind, spec={"replicas": wants}), *(of(kind, "web", pod) for pod in pods)]


def unready(age, since=None, **status):
    """Its times are minutes ago."""
    conditions = [
        {"type": "Initialized", "status": "True", "lastTransitionTime": ago(age)},
        {"type": "Ready", "status": "False", "lastTransitionTime": ago(age if since is None else since)},
    ]
    made = with_meta(bare("web-9", "w3", "web"), creationTimestamp=ago(age))
    return made | {"status": {"phase": "Running", "conditions": conditions, **status}}


def waiting(reason):
    return [{"name": "main", "state": {"waiting": {"reason": reason}}}]


def test_a_node_that_has_just_died_is_in_the_headline_and_every_tab_with_its_time():
    with watched([*fleet(), node("w4", ready="Unknown", since=1), lease("w4", 2)]) as (visitor, _):
        assert visitor.findings() == []
        assert glance(visitor) == ("1 node is down", "icon-bad.svg")
        assert "node/w4 kubelet is silent since 2025-03-01 11:58 UTC (2 min)" in text(visitor, "/")
        assert b"icon-bad.svg" in visitor.get("/workloads").data
        assert "No fault" not in text(visitor, "/why?subject=node/w4")
        assert visitor.get("/static/icon-bad.svg").status == 200


REMOVED = [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]


@pytest.mark.parametrize(
    ("fields", "renewed", "headline"),
    [
        ({"ready": "False", "since": 1, "age": 1}, 0, "No fault found"),
        ({"ready": "Unknown", "since": 1, "taints": REMOVED}, 2, "No fault found"),
        ({"unschedulable": True}, 0, "No fault found"),
        ({"ready": "False", "since": 1, "age": 3}, 0, "1 node is down"),
        ({"ready": "Unknown", "since": 1, "age": 2}, 2, "1 node is down"),
        ({}, 1, "1 node is down"),
    ],
    ids=["joins", "scaled-in", "cordoned", "was-ready", "new-and-silent", "stale-lease"],
)
def test_only_a_node_that_is_coming_or_going_may_be_unready(fields, renewed, headline):
    with watched([*fleet(), node("w4", **fields), lease("w4", renewed)]) as (visitor, _):
        assert glance(visitor)[0] == headline
        assert (b'class="tile bad"' in visitor.get("/").data) == (headline != WELL[0])


@pytest.mark.parametrize(
    ("items", "is_short"),
    [
        (web(unready(1, containerStatuses=waiting("ContainerCreating"))), False),
        (web(terminating(unready(900)), kind="StatefulSet"), False),
        (web(unready(1), wants=2), False),
        (web(), True),
        (web(unready(900, since=1)), True),
        (web(unready(2, since=1)), True),
        (web(unready(6)), True),
    ],
    ids=["starting", "ending", "surge", "missing", "was-ready", "new-and-was-ready", "slow"],
)
def test_a_workload_is_short_unless_it_is_only_changing(items, is_short):
    with watched(items) as (visitor, _):
        assert glance(visitor) == (("1 workload is short", "icon-warn.svg") if is_short else WELL)
        assert (b'class="verdict warn"' in visitor.get("/why?subject=web").data) == is_short


def test_a_failing_pod_is_told_although_the_old_ones_still_serve():
    crashed = [{"name": "main", "state": {"terminated": {"exitCode": 1}}}]
    with watched(web(unready(0, containerStatuses=crashed), wants=2)) as (visitor, _):
        assert glance(visitor)[0] == "1 workload has a failing replica"


@pytest.mark.parametrize(
    ("statuses", "headline"),
    [([], "1 replica is not ready"), ([{"name": "step", "state": {"terminated": {"exitCode": 0}}}], "No fault found")],
)
def test_a_pod_of_no_workload_that_stops_serving_is_told_unless_its_work_is_ending(statuses, headline):
    with watched([*fleet(), unready(900, since=1, containerStatuses=statuses)]) as (visitor, _):
        assert glance(visitor)[0] == headline


def test_ready_replicas_are_counted_against_those_that_are_wanted():
    with watched(web(ready="w1 w2 w3", wants=5)) as (visitor, _):
        assert all("3 of 5 ready" in text(visitor, path) for path in ("/", "/workloads", "/why?subject=web"))


def test_a_workload_shows_the_finding_that_names_only_its_pod():
    stuck = with_meta(unready(900), deletionTimestamp=ago(60), finalizers=["example.com/hold"])
    with watched(web(stuck, wants=2)) as (visitor, _):
        (finding,) = visitor.findings()
        assert finding["subject"].startswith("pod/")
        assert all(finding["code"] in text(visitor, path) for path in ("/workloads", "/why?subject=web"))


def test_what_the_settings_ignore_is_neither_green_nor_an_alarm():
    with watched(fleet()) as (visitor, cache):
        ignores = (IgnoreRule(subject="node/w3", reason="It is being rebuilt."),)
        object.__setattr__(cache.app_context, "settings", replace(cache.app_context.settings, ignore=ignores))
        show(cache, fleet(down=["w3"]))
        assert glance(visitor) == ("1 node is down, which muster.toml ignores", "icon.svg")


def test_a_short_set_and_an_operation_that_left_a_node_cordoned_are_in_the_headline():
    with watched([*fleet(), node("w4", unschedulable=True), lease("w4")]) as (visitor, cache):
        fill_books(cache, "w1")
        assert glance(visitor) == ("Cannot tell whether all is well", "icon-unknown.svg")
        fill_books(cache, "w4")
        cache.sets.publish([SetState(policy=SetPolicy(name="workers"), wanted=2)], cache.clock())
        assert glance(visitor)[0] == "1 set is not well, 1 operation is unfinished"


def test_while_the_cluster_cannot_be_read_no_page_says_no_fault():
    with watched(fleet()) as (visitor, cache):
        cache.snapshots.fail("connection refused")
        pages = {path: page.html for path, page in crawl(visitor).pages.items() if page.html}
        show(cache, fleet(70))
        cache.snapshots.fail("connection refused")
        pages["large"] = visitor.get("/").data.decode()
    assert [path for path, page in pages.items() if "No fault" in page or "icon-unknown" not in page] == []


def test_a_nodes_page_has_its_conditions_and_events_without_secrets():
    items = fleet()
    full = {"type": "DiskPressure", "status": "True", "message": "disk is full", "lastTransitionTime": ago(3)}
    items[0]["status"]["conditions"].append(full)
    for name, kind, age in (("Rebooted", "Node", 9), ("ImageGCFailed", "Node", 2), ("OfAPod", "Pod", 1)):
        about = {"involvedObject": {"kind": kind, "name": "w1"}, "lastTimestamp": ago(age)}
        items.append(manifest("Event", name, "default", reason=name, message="password=hunter2hunter2", **about))
    with watched(items) as (visitor, _):
        page = text(visitor, "/node?name=w1")
        assert b'href="./why?subject=node/w1"' in visitor.get("/node?name=w1").data
    assert "DiskPressure True 2025-03-01 11:57 UTC disk is full" in page
    assert re.search("11:58 UTC ImageGCFailed.*11:51 UTC Rebooted", page)
    assert not re.search("hunter2|OfAPod", page)


def seconds(minutes_ago):
    return int((NOW - timedelta(minutes=minutes_ago)).timestamp())


def third(age=1, status="pending", **fields):
    return nomad.allocation("a", index=2, ClientStatus=status, CreateTime=seconds(age) * 10**9, **fields)


def down(**fields):
    return nomad.node("b", Status="down", StatusUpdatedAt=seconds(1), **fields)


def broken(driver):
    drivers = {"exec": {"Detected": True, "Healthy": True}, driver: {"Detected": True, "Healthy": False}}
    return nomad.node("b", Drivers=drivers)


SCALED_IN = {"SchedulingEligibility": "ineligible", "LastDrain": {"Meta": {"drained_by": "nomad-autoscaler"}}}


@pytest.mark.parametrize(
    ("nodes", "allocations", "headline", "count"),
    [
        ([], [third()], "No fault found", "2 of 3"),
        ([down(**SCALED_IN)], [third(status="running")], "No fault found", "3 of 3"),
        ([down()], [third(status="running")], "1 node is down", "3 of 3"),
        ([], [third(status="running", DeploymentStatus={"Healthy": False})], "1 workload is short", "2 of 3"),
        ([], [], "1 workload is short", "2 of 3"),
        ([broken("docker")], [nomad.allocation("b", index=2)], "No fault found", "3 of 3"),
    ],
    ids=["starting", "scaled-in", "down", "unhealthy", "missing", "unused-driver"],
)
def test_nomads_headline_and_counts(nodes, allocations, headline, count):
    running = (nomad.allocation("a", index=index) for index in range(2))
    jobs = (nomad.job(nomad.group(Count=3), Status="running"),)
    cluster = Cluster(
        nodes=(nomad.node("a", memory=9000), *nodes), jobs=jobs, allocations=(*running, *allocations), now=NOW
    )
    with served(cache=(cache := new_cache(is_live=True))) as visitor:
        cache.publish(Snapshot(cluster), cache.clock())
        assert glance(visitor)[0] == headline
        assert f"job/default/web {count} ready" in text(visitor, "/workloads")


def test_a_nomad_node_ails_while_a_driver_that_it_runs_work_with_is_unhealthy():
    cluster = Cluster(nodes=(broken("exec"),), jobs=(nomad.job(),), allocations=(nomad.allocation("b"),), now=NOW)
    assert Snapshot(cluster).cluster_view(Thresholds()).nodes["b"].state == "ready, exec unhealthy"


def sets_page(items):
    with served(cache=(cache := new_cache())) as visitor:
        show(cache, items)
        JournalAndSetPoller(cache, print).read_sets(cache.cached_state().cached_snapshot)
        return text(visitor, "/sets")


@pytest.mark.parametrize(
    ("deleted", "left"),
    [
        ("", []),
        ("md", ["md-1: 3"]),
        ("md md-1", ["md-1: 3"]),
        ("pool", ["general: 1"]),
        ("pool md md-1 a b c", ["general: 1"]),
    ],
)
def test_machines_of_cluster_api_and_karpenter_outlive_their_set(deleted, left):
    page = sets_page([item for name, item in owned_fleet().items() if name not in deleted.split()])
    assert (
        re.findall(r"(\S+: \d) machines?, \d in service. It is left alone: these machines have outlived", page) == left
    )
    assert "general-x" in page


def test_openshifts_machines_outlive_their_set_whether_or_not_they_were_orphaned():
    orphan = machine("m-2", "w2", labels={"machine.openshift.io/cluster-api-machineset": "ssd"})
    page = sets_page([*fleet(), of("MachineSet", "ssd", machine("m-1", "w1")), orphan, machine("master", "w3")])
    assert re.search("ssd: 2 machines.*outlived their set.*m-1.*m-2", page)
    assert "master" not in page


@pytest.mark.parametrize(
    ("path", "headers", "status", "home"),
    [
        ("/node?name=w1", {}, 401, "./"),
        ("/a/b/c", {"Authorization": f"Bearer {'t' * 16}"}, 404, "../../"),
        ("/", {"Authorization": f"Bearer {'t' * 16}", "Sec-Fetch-Site": "cross-site"}, 403, "./"),
    ],
)
def test_a_refusal_is_a_page_for_a_browser_and_json_for_a_program(path, headers, status, home):
    with served(cache=(cache := new_cache(is_live=True)), token="t" * 16) as visitor:
        show(cache, fleet(down=["w1"]))
        program, browser = (visitor.get(path, headers=headers | {"Accept": kind}) for kind in ("*/*", "text/html,*/*"))
    assert program.status == browser.status == status
    assert program.json()["error"] in unescape(page := browser.data.decode())
    assert f'<p><a href="{home}">' in page
    assert not re.search("w1|Kubernetes|icon-", page)
    assert ("WWW-Authenticate" in browser.headers) == (status == 401)


def just_died(*names):
    nodes = [node(name, ready="Unknown", since=1) for name in names]
    return [*fleet()[:6], *nodes, *(lease(name, 2) for name in names), *app("web", " ".join(("w1", *names, *names)))]


@pytest.mark.parametrize(
    ("names", "cause"),
    [(["w4"], "2 replicas are on w4, which is down."), (["w4", "w5"], "4 replicas are on w4 and w5, which are down.")],
)
def test_a_workload_that_is_short_for_a_dead_node_names_it(names, cause):
    with watched(just_died(*names)) as (visitor, _):
        for path in ("/", "/workloads", "/why?subject=web"):
            assert cause in text(visitor, path)
        assert not re.search("No fault|may only be starting", text(visitor, "/why?subject=web"))


def test_a_dead_nodes_page_begins_with_what_ran_there_and_leads_to_what_comes_back():
    with watched(just_died("w4")) as (visitor, _):
        dead, living = (visitor.get(f"/node?name={name}").data.decode() for name in ("w4", "w1"))
        assert dead.index('id="replicas"') < dead.index('id="facts"')
        assert living.index('id="facts"') < living.index('id="replicas"')
        assert '"./fail?node=w4">what if it stays down?' in dead
        assert '"./fail?node=w1">what if it fails?' in living
