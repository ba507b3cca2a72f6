"""What is forecast when nodes die. `live/test_failures.py` holds the waits to the real Nomad."""

import pytest

from muster.engines.nomad.cluster import Kind
from muster.engines.nomad.objects.deployment import Deployment
from muster.engines.nomad.objects.raft import Raft, RaftPeer
from muster.engines.nomad.objects.server import SchedulerConfig, ServerMember
from muster.engines.nomad.objects.volume import CsiVolume
from muster.forecast.ways_out import ways_out
from muster.model.forecast import Quorum, Verdict
from muster.model.what_if import WhatIf
from tests.engines.nomad.builders import constraint, node, ports
from tests.engines.nomad.forecast.drain_builders import SECOND, codes, decoded, forecaster, running, short

HOUR = 3600 * SECOND
NO_RESCHEDULING = {"Attempts": 0, "Unlimited": False}
ONE_PER_DATACENTER = [constraint("${node.datacenter}", "distinct_property", "1")]
PREEMPTS = decoded(SchedulerConfig, PreemptionConfig={"ServiceSchedulerEnabled": True})


def failed(nodes, *work, dying="a", **fields):
    return forecaster(nodes, *work, **fields).fail(list(dying))


def advice(nodes, *work, dying="a", **fields):
    cluster = forecaster(nodes, *work, **fields)
    return [way.summary for way in ways_out(cluster, cluster.fail(list(dying)))]


def zones(**names):
    return [node(name, Datacenter=zone) for zone, own in names.items() for name in own]


def servers(*datacenters, names="xyzuv", status="alive", build=""):
    tags = ({"region": "global", "dc": datacenter, "build": build} for datacenter in datacenters)
    return tuple(
        decoded(ServerMember, Name=f"{name}.global", Status=status, Tags=own)
        for name, own in zip(names, tags, strict=False)
    )


def test_lost_allocations_are_all_replaced_at_once_whatever_the_job_says_of_drains_and_rescheduling():
    forecast = failed("ab", running("web", "aaa", Migrate={"MaxParallel": 0}, ReschedulePolicy=NO_RESCHEDULING))
    assert (forecast.verdict, forecast.moves, forecast.down) == (Verdict.SAFE, 3, ("job/default/web",))
    assert forecast.duration == forecast.recovers[0].duration == failed("ab", running("web", "a")).duration


def test_a_group_is_down_only_if_no_survivor_serves():
    assert not failed("ab", running("web", "ab")).down
    sick = [{}, {"DeploymentStatus": {"Healthy": False}}]
    assert failed("ab", running("web", "ab", states=sick)).down == ("job/default/web",)


def test_what_finds_no_room_is_told_with_the_reason_and_has_no_duration():
    forecast = failed("ab", running("web", "aa", memory=400), running("db", "b", memory=500))
    assert (short(forecast), forecast.moves, forecast.duration) == ({"web": 1}, 1, None)
    assert "memory 400 MB" in forecast.unplaced[0].summary


def test_a_result_that_depends_on_the_order_says_so():
    nodes = ["a", node("b", memory=600), node("c", memory=300)]
    forecast = failed(nodes, running("large", "a", memory=600), running("small", "a", memory=300))
    assert (forecast.order_dependent, short(forecast)) == (True, {"large": 1})


def test_two_groups_with_one_static_port_cannot_both_move_to_one_node():
    work = (running(name, on, Networks=ports(80)) for name, on in (("web", "a"), ("api", "b")))
    assert failed("abc", *work, dying="ab").missing == 1


@pytest.mark.parametrize(
    ("settings", "wait"),
    [
        ({"Disconnect": {"Replace": False}}, 0),
        ({"Disconnect": {"LostAfter": 600 * SECOND, "Replace": False}}, 600),
        ({"Disconnect": {"LostAfter": HOUR, "Replace": False}}, None),
        ({"Disconnect": {"LostAfter": HOUR}}, 30),
        ({"MaxClientDisconnect": HOUR, "ReschedulePolicy": {"Unlimited": True, "Delay": 90 * SECOND}}, 90),
        ({"Disconnect": {"LostAfter": HOUR}, "ReschedulePolicy": {"Unlimited": True, "Delay": HOUR}}, None),
        ({"Disconnect": {"LostAfter": HOUR}, "ReschedulePolicy": NO_RESCHEDULING}, None),
        ({"Disconnect": {"StopOnClientAfter": 60 * SECOND}}, 65),
        ({"StopAfterClientDisconnect": HOUR}, None),
        ({"Disconnect": {"StopOnClientAfter": 60 * SECOND, "Replace": False}}, None),
    ],
)
def test_a_disconnect_block_delays_the_replacement_or_holds_it_past_the_half_hour(settings, wait):
    forecast, plain = failed("ab", running("web", "ab", **settings)), failed("ab", running("web", "ab"))
    assert short(forecast) == ({"web": 1} if wait is None else {})
    assert wait == (forecast.duration and forecast.duration.likely - plain.duration.likely)


@pytest.mark.parametrize(
    ("build", "settings", "missing"),
    [
        ("1.7.7", {"PreventRescheduleOnLost": True}, 1),
        ("1.11.3", {"PreventRescheduleOnLost": True}, 0),
        ("1.3.14", {"MaxClientDisconnect": HOUR, "ReschedulePolicy": NO_RESCHEDULING}, 0),
        ("1.7.7", {"MaxClientDisconnect": HOUR, "ReschedulePolicy": NO_RESCHEDULING}, 1),
        ("1.9.7", {"Disconnect": {"LostAfter": HOUR}, "ReschedulePolicy": NO_RESCHEDULING}, 0),
    ],
)
def test_older_servers_have_their_own_rules(build, settings, missing):
    web = running("web", "ab", of_job={"Datacenters": ["dc1"]}, **settings)
    assert failed("ab", web, servers=servers("dc1", build=build)).missing == missing


@pytest.mark.parametrize("block", [{"LostAfter": HOUR}, {"StopOnClientAfter": SECOND}])
def test_an_unfinished_deployment_holds_back_a_replacement_that_has_to_wait(block):
    web = running("web", "ab", Disconnect=block, of_job={"Version": 1}, states=[{"JobVersion": 1}] * 2)
    for status, missing in (("paused", 1), ("successful", 0)):
        deployment = decoded(Deployment, ID="d", JobID="web", JobVersion=1, Status=status)
        assert failed("ab", web, deployments=(deployment,)).missing == missing


def test_what_is_not_replaced_takes_no_room():
    held = running("db", "a", memory=600, Disconnect={"LostAfter": HOUR, "Replace": False})
    forecast = failed("ab", held, running("web", "a", memory=600))
    assert (short(forecast), forecast.order_dependent) == ({"db": 1}, False)


def test_a_lost_allocation_frees_its_distinct_property_and_a_disconnected_one_does_not():
    def missing(nodes, **settings):
        return failed(nodes, running("web", "ac", Constraints=ONE_PER_DATACENTER, **settings)).missing

    assert missing(zones(east="ab", west="c")) == 0
    assert missing(zones(east="ab", west="c"), Disconnect={"LostAfter": 60 * SECOND}) == 0
    assert missing(zones(east="ab", west="c"), Disconnect={"LostAfter": HOUR}) == 1
    assert missing(zones(east="a", north="b", west="c"), Disconnect={"LostAfter": HOUR}) == 0


def test_system_jobs_end_with_their_node_and_batch_work_starts_again():
    kinds = {"logs": ("system", "ab"), "patch": ("sysbatch", "a"), "report": ("batch", "a")}
    work = (running(name, on, count=1, memory=100, of_job={"Type": kind}) for name, (kind, on) in kinds.items())
    forecast = failed("ab", *work)
    assert (forecast.lost, short(forecast), forecast.down) == (("job/default/patch",), {}, ())
    assert ([own.subject for own in forecast.recovers], codes(forecast)) == (["job/default/report"], ["batch-restarts"])


def test_a_disk_cannot_migrate_from_a_dead_node():
    cluster = forecaster("ab", running("cache", "ab", EphemeralDisk={"Sticky": True, "Migrate": True}))
    assert (cluster.drain(["a"]).verdict, codes(cluster.fail(["a"]))) == (Verdict.SAFE, ["data-left-behind"])


def test_a_disconnected_allocation_keeps_its_claim_on_a_csi_volume():
    nodes = [node(name, CSINodePlugins={"ebs": {"Healthy": True}}) for name in "ab"]
    mode = {"AccessMode": "single-node-writer"}
    volume = decoded(CsiVolume, ID="data", PluginID="ebs", Schedulable=True, WriteAllocs={"db-a-0": None}, **mode)

    def forecast(**settings):
        db = running("db", "a", Volumes={"data": {"Type": "csi", "Source": "data"} | mode}, **settings)
        return failed(nodes, db, csi_volumes=(volume,))

    assert forecast().moves == 1
    assert any("detaches" in assumption.summary for assumption in forecast().assumes)
    assert "claim" in forecast(Disconnect={"LostAfter": HOUR}).unplaced[0].summary


def test_a_replacement_may_preempt_and_take_another_job_down():
    work = (
        running("web", "a", memory=600, of_job={"Priority": 80}),
        running("low", "b", memory=600, of_job={"Priority": 10}),
    )
    forecast = failed("ab", *work, scheduler=PREEMPTS)
    assert (short(forecast), forecast.down) == ({"low": 1}, ("job/default/low", "job/default/web"))
    assert failed("ab", *work).verdict is Verdict.UNKNOWN


def test_a_replacement_of_a_version_that_fails_does_not_come_back():
    states = [{"JobVersion": 0}, {"JobVersion": 1, "DeploymentStatus": {"Healthy": False}}]
    forecast = failed("abc", running("web", "ab", states=states, of_job={"Version": 1}))
    assert (short(forecast), forecast.recovers) == ({"web": 1}, ())


def test_a_node_that_is_down_already_costs_nothing_more_and_offers_no_room():
    nodes, web = [node("a", Status="disconnected"), "b"], running("web", "ab", states=[{"ClientStatus": "unknown"}])
    assert (failed(nodes, web).verdict, failed(nodes, web).moves) == (Verdict.SAFE, 0)
    assert short(failed(nodes, web, dying="b")) == {"web": 1}


def test_allocations_that_were_not_read_leave_it_unknown():
    forecast = failed("ab", running("web", "a"), missing_kinds={Kind.ALLOCATIONS: None})
    assert (forecast.verdict, forecast.finishes) == (Verdict.UNKNOWN, "yes")


def test_servers_die_with_the_clients_on_their_machines_and_without_quorum_nothing_is_replaced():
    cluster = forecaster("abcd", running("web", "ab"), servers=servers(*["dc1"] * 3, names="abc"))
    one, two = cluster.fail(["a"]), cluster.fail(["a", "b"])
    assert (one.quorum, one.verdict, one.moves) == (Quorum(3, 2, 2), Verdict.SAFE, 1)
    assert (two.quorum, two.moves, short(two)) == (Quorum(3, 1, 2), 0, {"web": 2})
    assert ways_out(cluster, two)[0].summary.startswith("add 2 servers on other machines")
    assert failed("ab", running("web", "ab")).quorum is None


def test_servers_die_with_their_datacenter_and_not_with_its_clients_alone():
    cluster = forecaster(zones(east="ab", west="c"), servers=servers("east", "east", "west"))
    assert cluster.fail(["a"]).quorum.left == 3
    clients = cluster.fail(["a", "b"])
    assert (clients.quorum.left, clients.verdict) == (3, Verdict.SAFE)
    assert "If their whole datacenter fails" in clients.warnings[0].summary
    whole = cluster.supposing(WhatIf(each=True, by="zone", fail=True)).fail(["a", "b"])
    assert (whole.quorum.left, whole.verdict) == (1, Verdict.COSTLY)
    assert "x.global and y.global" in whole.assumes[0].summary


def test_no_way_out_of_the_loss_of_a_datacenter_forgets_that_its_servers_die():
    cluster = forecaster(zones(east="ab", west="c"), running("web", "ab"), servers=servers("east", "east", "west"))
    whole = cluster.supposing(WhatIf(by="datacenter=east", fail=True))
    assert not whole.fail(["a", "b"]).quorum.holds
    assert not whole.with_nodes(2, "c").fail(["a", "b"]).quorum.holds
    assert "server" in ways_out(whole, whole.fail(["a", "b"]))[0].summary


def test_a_new_leader_takes_five_minutes_to_give_up_on_a_node():
    raft = Raft(peers=tuple(RaftPeer(node=f"{name}.global", leader=name == "a") for name in "abc"))
    cluster = forecaster("abc", running("web", "ab"), servers=servers(*["dc1"] * 3, names="abc"), raft=raft)
    assert cluster.fail(["a"]).duration.likely > 300 > cluster.fail(["b"]).duration.at_most


def test_nodes_to_add_are_like_a_survivor_and_not_like_those_that_fail():
    nodes = [node("a", Datacenter="east", memory=4000), node("b", Datacenter="west")]
    assert advice(nodes, running("web", "aaab", memory=900))[0] == "add 3 nodes like b"


def test_other_ways_out_change_the_job():
    pinned = running("web", "a", of_job={"Datacenters": ["east"]})
    assert 'add "west" to datacenters in job/default/web' in advice(zones(east="a", west="b"), pinned)
    assert advice("ab", running("web", "aa")) == ['spread group "app" of job/default/web over nodes']
    assert advice("ab", running("web", "a"))[0].startswith("set count = 2")
    held = running("db", "ab", Disconnect={"LostAfter": HOUR, "Replace": False})
    assert advice("ab", held)[0].startswith("set disconnect.replace = true")


def test_no_second_copy_is_suggested_of_what_must_run_once():
    assert not advice("ab", running("leader", "a", Disconnect={"Replace": False}))


def test_one_way_out_of_a_large_failure_changes_every_job_that_needs_it():
    nodes = [
        node(name, Datacenter=zone, cpu=10**5, memory=10**5, offers={"Disk": {"DiskMB": 10**6}})
        for name, zone in (("a", "east"), ("b", "west"))
    ]
    work = (running(f"web-{number}", "aaaa", of_job={"Datacenters": ["east"]}) for number in range(40))
    cluster = forecaster(nodes, *work)
    best = ways_out(cluster, cluster.fail(["a"]))[0]
    assert best.verdict is Verdict.SAFE
    assert best.summary.startswith('add "west" to datacenters in job/default/web-0, ')


def test_nodes_of_each_kind_are_added_for_a_large_failure():
    large = {"cpu": 10**5, "memory": 30_000, "offers": {"Disk": {"DiskMB": 10**6}}}
    nodes = [node(name, NodePool=pool, **large) for name, pool in zip("abcd", ["web", "db"] * 2, strict=True)]
    work = (running(pool, on * 90, of_job={"NodePool": pool}) for pool, on in (("web", "ac"), ("db", "bd")))
    cluster = forecaster(nodes, *work)
    (way,) = ways_out(cluster, cluster.fail(["a", "b"]))
    assert (way.summary, way.verdict) == ("add 1 node like c and 1 node like d", Verdict.SAFE)
