"""Watches, identity and conditional writes against a real server."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from muster.model.engine import Connection
from muster.model.errors import ClusterError, StepFailedError, StepRefusedError
from muster.model.observation import Cordoned
from muster.model.step import Claim, Cordon, Mark, Resize
from muster.nomad.live.client import Client
from muster.nomad.live.control import LiveControl
from muster.nomad.live.identity import Identity
from muster.nomad.live.ledger import JobMeta, ledger_of
from muster.nomad.live.marks import Turns
from muster.nomad.objects.server import Server, ServerTags
from muster.transport.clock import ServerClock
from tests.labs.nomad.lab import Lab
from tests.labs.nomad.tripwire import Tripwire
from tests.labs.processes import wait_for
from tests.labs.versions import nomad_has
from tests.nomad.live.operators import deploy, is_eligible, kept_by_muster, service, set_eligibility

pytestmark = pytest.mark.nomad

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


@pytest.fixture(scope="module")
def lab():
    with Lab() as lab:
        lab.add_client("a")
        yield lab


def connected(address):
    return closing(LiveControl(Connection(environ={"NOMAD_ADDR": address}), lambda *_: None))


def client_of(address):
    return Client(Connection(environ={"NOMAD_ADDR": address}))


def identity_at(address):
    with connected(address) as control:
        return control.identity


def test_the_identity_is_the_clusters_own_and_watches_outlive_a_restart(lab):
    with Lab() as other, connected(other.address) as control:
        client = other.add_client("b")
        wait_for(lambda: control.look().node_called("b"), "the watch to show the new node")
        assert identity_at(f"http://127.0.0.1:{client.ports['http']}") == control.identity != identity_at(lab.address)

        other.server.kill()
        assert "watch" in wait_for(lambda: control.look().doubts, "a doubt")[0].reason
        with pytest.raises(ClusterError):
            control.confirm([])
        other.server.start()
        other.wait_for_leader()
        set_eligibility(other, client.node_id, "ineligible")
        wait_for(lambda: control.look().node_called("b").cordoned is Cordoned.BY_OTHERS, "the watch to resume")
        wait_for(lambda: not control.look().doubts, "the doubts to end")
        assert identity_at(other.address) == control.identity
        assert kept_by_muster(other) == []


def test_the_identity_outlasts_the_servers_once_it_is_kept(lab):
    ledger = ledger_of(client_of(lab.address))
    with connected(lab.address) as control:
        control.keep_identity()
        assert Identity(ledger, [Server(tags=ServerTags(id="new"))]).name == control.identity


def test_nothing_is_written_under_an_identity_that_lost_the_race_to_be_kept(lab):
    ledger = ledger_of(client_of(lab.address))
    ledger.swap("cluster", ledger.get("cluster"), None)
    late = Identity(ledger, [Server(tags=ServerTags(id="new"))])
    with connected(lab.address) as control:
        control.apply(Claim(control.look().node_called("a").ref, None, None), "1")
    with pytest.raises(StepFailedError, match=control.identity):
        late.keep()


def test_watches_end_on_close():
    before = set(threading.enumerate())
    with Lab() as lab, connected(lab.address):
        watches = [it for it in set(threading.enumerate()) - before if it.name.startswith("watch")]
    assert watches
    wait_for(lambda: not any(it.is_alive() for it in watches), "the watches to end")


def test_only_the_holder_of_the_mark_may_cordon(lab):
    with connected(lab.address) as control:
        node = control.look().node_called("a").ref
        mine, theirs = (Mark(operation=name, holder=name, until=NOON) for name in ("mine", "theirs"))
        control.apply(Claim(node, theirs, None), "theirs")
        for step in (Claim(node, mine, None), Cordon(node)):
            with pytest.raises(StepRefusedError):
                control.apply(step, "mine")
        assert control.confirm([node]).node(node).mark == theirs
        assert is_eligible(lab, node.id)


@pytest.mark.parametrize("kind", [ledger_of, JobMeta])
def test_of_two_writes_on_one_reading_the_second_changes_nothing(lab, kind):
    direct, key = kind(client_of(lab.address)), f"race/{kind.__name__}"

    def get_in_first(moment, _):
        if moment == "before":
            direct.swap(key, None, "first")

    with Tripwire(lab, get_in_first) as proxy:
        assert not kind(client_of(proxy.address)).swap(key, None, "second")
    assert direct.get(key) == "first"
    assert direct.swap(key, "first", None)
    assert key not in direct.read()


def test_operations_of_one_process_lose_none_of_each_others_marks_in_a_job(lab):
    ledgers = {f"together/{number}": JobMeta(client_of(lab.address)) for number in range(6)}
    with ThreadPoolExecutor(len(ledgers)) as threads:
        assert all(threads.map(lambda key: ledgers[key].swap(key, None, "mine"), ledgers))
    assert [ledger.swap(key, "mine", None) for key, ledger in ledgers.items()] == [True] * len(ledgers)


def test_a_turn_is_kept_after_a_lost_reply_until_it_runs_out(lab):
    ledger, clock = ledger_of(client_of(lab.address)), ServerClock(NOON)
    turns = Turns(ledger, clock)
    with pytest.raises(ClusterError), turns.take("web", "first"):
        raise ClusterError("no reply")
    with pytest.raises(StepRefusedError, match="Another operation"), turns.take("web", "second"):
        pass
    clock.set(NOON + timedelta(minutes=1))
    with turns.take("web", "second") as insist:
        insist()
        clock.set(NOON + timedelta(minutes=2))
        with pytest.raises(StepRefusedError, match="too long ago"):
            insist()


def test_a_count_that_someone_has_changed_is_left_alone(lab):
    deploy(lab, service("web"))

    def scale_to_three(moment=None, path="scale"):
        if moment != "after" and "scale" in path:
            lab.put("/v1/job/web/scale", {"Count": 3, "Target": {"Group": "web"}})

    with Tripwire(lab, scale_to_three) as proxy, connected(proxy.address) as control:
        if not nomad_has("conditional scaling"):
            scale_to_three()  # An older server takes no index, so the change must come before the reading.
        with pytest.raises(StepRefusedError):
            control.apply(Resize("job/default/web[web]", 1, 2), "1")
    assert lab.get("/v1/job/web")["TaskGroups"][0]["Count"] == 3
