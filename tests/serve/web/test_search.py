import re
from html import unescape
from urllib.parse import quote

import pytest

from muster.model.provider import GroupMember, PowerState
from muster.model.sets import MachinePhase, SetMachine, SetPolicy, SetState
from muster.model.step import NodeRef
from tests.engines.kubernetes.forecast.fleets import app
from tests.engines.kubernetes.kubectl_json import lease, machine, node, with_meta
from tests.engines.nomad import api_json
from tests.serve.web.fleets import fleet, watched
from tests.serve.web.serving import new_cache, served
from tests.serve.web.test_pages import fill_books, text

ALLOCATION, CLIENT = api_json.id_of("shop-0"), api_json.id_of("c1")


def host(name, address, labels, **fields):
    made = with_meta(node(name, labels=labels, providerID=f"aws:///a/i-0{name}ff", **fields), uid=f"uid-{name}")
    made["status"]["addresses"] = [{"type": "InternalIP", "address": address}]
    return made


@pytest.fixture(scope="module")
def kubernetes():
    zone, role = "topology.kubernetes.io/zone", "node-role.kubernetes.io/ingress"
    items = [
        host("w1", "10.0.0.10", {zone: "a", "disk": "ssd", "owner": "walrus"}),
        host("w2", "10.0.0.1", {zone: "ab", "disk": "hdd", role: "", "join-token": "narwhal"}),
        host("w3", "10.0.9.9", {zone: "b"}, ready="Unknown"),
        *(lease("w1"), lease("w2"), lease("w3", 60)),
        machine("metal-7", "w1"),
        *app("shop", "w1", nodeSelector={"disk": "ssd"}),
    ]
    with watched(items) as (visitor, cache):
        fill_books(cache, "w1")
        member = GroupMember(id="gce://p/z/vm-9", name="vm-9", power=PowerState.RUNNING, launched_at=None)
        unjoined = {"lasted": None, "is_overdue": False, "trouble": None, "node": None}
        own = SetMachine(member=member, phase=MachinePhase.PROVISIONED, ref=NodeRef(id="9", name="vm-9"), **unjoined)
        cache.sets.publish([SetState(policy=SetPolicy(name="workers"), machines=(own,))], cache.clock())
        yield visitor


@pytest.fixture(scope="module")
def nomad():
    first = {
        "Meta": {"rack": "r1", "owner": "walrus", "token": "narwhal"},
        "Attributes": {"kernel.name": "linux", "pin": "walrus"},
    }
    nodes = [
        api_json.node("c1", HTTPAddr="10.0.0.1:4646", NodeClass="storage", **first),
        api_json.node("c2", Datacenter="dc2", Meta={"rack": "r2"}),
    ]
    job = api_json.job("web", Constraints=[{"LTarget": "${meta.rack}", "Operand": "=", "RTarget": "r1"}])
    allocations = [api_json.allocation("shop-0", "c1", Name="web.shop[0]")]
    with served(cache=(cache := new_cache(is_live=True))) as visitor:
        cache.publish(api_json.read(nodes=nodes, jobs=[job], allocations=allocations, complete=True), cache.clock())
        yield visitor


def found(visitor, query, kind, more=""):
    page = visitor.get(f"/search?q={quote(query)}{more}").data.decode()
    section = page.partition(f'<section id="{kind}">')[2].partition("</section>")[0]
    return list(map(unescape, re.findall(r'<li [^>]*data-key="([^"]*)"', section)))


@pytest.mark.parametrize(
    ("engine", "query", "kind", "names"),
    [
        ("kubernetes", "W2", "nodes", ["w2"]),
        ("kubernetes", "node/w2", "nodes", ["w2"]),
        ("kubernetes", "ssd", "nodes", ["w1"]),
        ("kubernetes", "disk", "nodes", ["w1", "w2"]),
        ("kubernetes", "disk!=ssd", "nodes", ["w2", "w3"]),
        ("kubernetes", "disk in (ssd, hdd),!owner", "nodes", ["w2"]),
        ("kubernetes", "zone=a", "nodes", ["w1"]),
        ("kubernetes", "ingress", "nodes", ["w2"]),
        ("kubernetes", "role=ingress", "nodes", ["w2"]),
        ("kubernetes", "10.0.0.1", "nodes", ["w2", "w1"]),
        ("kubernetes", "10.0.0 hdd", "nodes", ["w2"]),
        ("kubernetes", "uid-w3", "nodes", ["w3"]),
        ("kubernetes", "aws:///a/i-0w1ff", "nodes", ["w1"]),
        ("kubernetes", "shop", "workloads", ["replicaset/default/shop"]),
        ("kubernetes", "pod/default/shop-0", "replicas", ["pod/default/shop-0"]),
        ("kubernetes", "node-down", "findings", ["node-down node/w3"]),
        ("kubernetes", "node/w3", "findings", ["node-down node/w3"]),
        ("kubernetes", "metal", "machines", ["machine/api/metal-7"]),
        ("kubernetes", "gce://p/z/vm-9", "machines", ["vm-9"]),
        ("kubernetes", "workers", "sets", ["set/workers"]),
        ("kubernetes", "op1", "operations", ["op1"]),
        ("kubernetes", "stopped drain w2", "operations", ["op1"]),
        ("nomad", CLIENT, "nodes", ["c1"]),
        ("nomad", CLIENT[:8], "nodes", ["c1"]),
        ("nomad", "10.0.0.1", "nodes", ["c1"]),
        ("nomad", "storage", "nodes", ["c1"]),
        ("nomad", "meta.rack=r2", "nodes", ["c2"]),
        ("nomad", "rack=r2", "nodes", ["c2"]),
        ("nomad", "datacenter!=dc2,attr.kernel.name=linux", "nodes", ["c1"]),
        ("kubernetes", "owner=walrus", "nodes", ["w1"]),
        ("nomad", "owner=walrus", "nodes", ["c1"]),
        ("nomad", "meta.owner=walrus", "nodes", ["c1"]),
        ("nomad", "web", "workloads", ["job/default/web"]),
        ("nomad", ALLOCATION, "replicas", [f"allocation/default/{ALLOCATION[:8]}"]),
        ("nomad", "web.shop[0]", "replicas", [f"allocation/default/{ALLOCATION[:8]}"]),
    ],
)
def test_everything_is_found_by_what_an_operator_knows_of_it(request, engine, query, kind, names):
    assert found(request.getfixturevalue(engine), query, kind) == names


@pytest.mark.parametrize("path", ["/search", "/"])
@pytest.mark.parametrize(
    ("engine", "query"),
    [
        *(("kubernetes", query) for query in ("GUESS", "join-token=GUESS", "disk,join-token notin (GUESS)")),
        *(("nomad", query) for query in ("GUESS", "token=GUESS", "meta.token=GUESS", "meta.token!=GUESS")),
    ],
)
def test_a_right_guess_at_a_credential_gets_the_same_page_as_a_wrong_one(request, path, engine, query):
    visitor = request.getfixturevalue(engine)
    right, wrong = (
        text(visitor, f"{path}?q={quote(query.replace('GUESS', guess))}").replace(guess, "").partition(" ago ")[2]
        for guess in ("narwhal", "echidna")
    )
    assert right == wrong != ""


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize(
    "query",
    ["check?selector=KEY=narwhal", "forecast?selector=KEY!=x", "forecast?each&by=KEY", "forecast?by=KEY=narwhal"],
)
@pytest.mark.parametrize(("engine", "key"), [("kubernetes", "join-token"), ("nomad", "meta.token")])
def test_the_api_neither_compares_nor_groups_by_what_looks_like_a_credential(request, engine, key, query, method):
    body = {"body": b"{}"} if method == "POST" else {}
    reply = request.getfixturevalue(engine).get(f"/api/v1/{query.replace('KEY', key)}", method, **body)
    assert (reply.status, b"narwhal" in reply.data) == (400, False)
    assert f"{key} looks like a credential" in reply.json()["error"]


@pytest.mark.parametrize(
    "query", ["check?selector=owner=walrus", "forecast?selector=join-token", "forecast?each&by=owner"]
)
def test_the_api_takes_any_other_label(kubernetes, query):
    assert kubernetes.get(f"/api/v1/{query}").status == 200


def test_a_withheld_value_is_neither_shown_nor_found_by_a_part(kubernetes):
    assert "walrus" not in text(kubernetes, "/node?name=w1")
    assert "owner=[hidden]" in text(kubernetes, "/search?q=owner")
    assert "w1" not in text(kubernetes, "/search?q=walr") + text(kubernetes, "/search?q=owner%3Dwalr")
    assert "join-token looks like a credential" in text(kubernetes, "/search?q=join-token%3Dx")


@pytest.mark.parametrize(
    ("query", "words"), [("shpo", "Did you mean shop"), ("zone in (a", "cannot be read at"), ("", "Search")]
)
def test_a_search_that_finds_nothing_says_what_can_be_searched_for(kubernetes, query, words):
    assert re.search(f"{words}.*What can be searched for.*provider ID", text(kubernetes, f"/search?q={quote(query)}"))


def test_the_map_takes_the_same_search(kubernetes):
    assert re.search("Nodes 2 of 3, matching", text(kubernetes, "/?q=disk!%3Dssd"))


def test_many_results_are_paged():
    with watched(fleet(130)) as (visitor, _):
        pages = [found(visitor, "w", "nodes", f"&kind=nodes&page={page}") for page in (1, 2, 3)]
        assert "See all 130" in text(visitor, "/search?q=w")
    assert len({name for page in pages for name in page}) == 130


@pytest.mark.parametrize(("typed", "meant"), [("w33", "w3"), ("W3", "w3")])
def test_a_mistyped_name_keeps_the_other_nodes_and_suggests_the_nearest(kubernetes, typed, meant):
    path = f"/forecast?pick=w1&pick=w2&node={typed}"
    assert re.search(
        f'called "{typed}".*leaves it out.*Did you mean {meant}.*w1 and w2 together', text(kubernetes, path)
    )
    assert f"./forecast?node=w1&amp;node=w2&amp;node={meant}" in kubernetes.get(path).data.decode()
