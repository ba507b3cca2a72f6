import pytest

from muster.model.errors import ProviderError, StepFailedError, StepRefusedError
from muster.model.provider import REDISTRIBUTION, AttachedDisk, LaunchRequest, PowerState
from muster.providers.gce.provider import GceProvider
from muster.providers.gce.settings import GceTemplate
from tests.labs.gce import ZONES

ONE_MORE = [LaunchRequest("t-1", "ignored")]


@pytest.fixture(params=[ZONES[0], None], ids=["zonal", "regional"])
def zone(request):
    return request.param


@pytest.fixture
def web(lab, provider, zone):
    lab.group(zone=zone, size=3)
    return provider.node_group("workers", GceTemplate(group="web", zone=zone), "c")


@pytest.fixture
def first(lab, web):
    return next(iter(lab.instances))


@pytest.fixture
def regional(lab, provider):
    lab.group(size=3)
    return provider.node_group("workers", GceTemplate(group="web"), "c")


def test_it_lists_every_page_of_its_own_members(lab, web):
    own = set(lab.instances)
    lab.group("web-b", size=1)
    state = web.group_state()
    assert ({member.id for member in state.members}, state.desired, state.obstacle) == (own, 3, None)
    assert all(member.addresses and member.launched_at and not member.is_outdated for member in state.members)


def test_a_member_is_destroyed_through_its_group_although_another_goes_between_two_pages(lab, provider):
    group = lab.group(zone=ZONES[0], size=3, instanceLifecyclePolicy={"defaultActionOnFailure": "DO_NOTHING"})
    kept, _, last = lab.instances

    def deleting_the_second(forward):
        reply = forward()
        if group["targetSize"] == 3:
            lab.members["web"][1]["currentAction"], group["targetSize"] = "DELETING", 2
            lab.settle()
        return reply

    with lab.fault("instanceGroupManagers.listManagedInstances", deleting_the_second):
        provider.destroy(last)
    assert (list(lab.instances), group["targetSize"], provider.find(last)) == ([kept], 1, None)


def test_a_missing_group_is_an_error_that_mentions_the_zone(lab, provider):
    lab.group(zone=ZONES[0])
    with pytest.raises(ProviderError, match="A zonal group needs its zone"):
        provider.node_group("web", GceTemplate(group="web"), "c").group_state()


def test_a_list_that_may_have_been_cut_short_is_an_error(lab, web):
    lab.groups["web"] |= {"listManagedInstancesResults": "PAGELESS", "targetSize": 1001}
    lab.members["web"] += [lab.members["web"][0]] * 998
    lab.groups["web"]["updatePolicy"]["instanceRedistributionType"] = "NONE"
    with pytest.raises(ProviderError, match="PAGINATED"):
        web.group_state()


def test_a_member_is_outdated_unless_its_template_is_one_of_the_groups_versions(lab, web):
    [old] = lab.groups["web"]["versions"]
    lab.template("web-2")
    lab.set_template("web", "web-2")
    web.launch(ONE_MORE, 3)
    assert [member.is_outdated for member in web.group_state().members] == [True, True, True, False]
    lab.groups["web"]["versions"].append(old)
    assert not any(member.is_outdated for member in web.group_state().members)


def test_it_does_not_grow_from_a_size_that_someone_has_changed(lab, web):
    with pytest.raises(StepFailedError, match="from 1 to 3"):
        web.launch(ONE_MORE, 1)
    assert len(lab.instances) == 3


def test_a_member_that_cannot_be_created_has_failed_and_can_be_given_up(lab, provider, web):
    lab.exhausted_zones.update(ZONES)
    web.launch(ONE_MORE, 3)
    new = web.group_state().members[-1]
    assert "ZONE_RESOURCE_POOL_EXHAUSTED" in new.failure
    provider.destroy(new.id)
    assert (web.group_state().desired, provider.find(new.id)) == (3, None)


def test_destroying_twice_lowers_the_size_once(lab, provider, web, first):
    with lab.holding():
        for _ in range(2):
            provider.destroy(first)
        assert provider.find(first).power is PowerState.TERMINATING
    assert (web.group_state().desired, len(lab.instances), provider.find(first)) == (2, 2, None)


def test_a_skipped_instance_is_a_failure_unless_it_is_going(lab, provider, first):
    def meanwhile(**change):
        return lab.fault(
            "instanceGroupManagers.deleteInstances", lambda forward: lab.members["web"][0].update(change) or forward()
        )

    with meanwhile(targetStatus="STOPPED"), pytest.raises(StepFailedError, match="was skipped"):
        provider.destroy(first)
    second = list(lab.instances)[1]
    del lab.members["web"][0]
    with meanwhile(currentAction="DELETING"):
        provider.destroy(second)


def test_a_member_that_is_being_recreated_is_neither_gone_nor_off(lab, web, first):
    with lab.holding():
        lab.cut_power(first)
        assert first not in lab.instances
        assert GceProvider(lab.settings).find(first).power is PowerState.STARTING
        assert web.group_state().members[0].power is PowerState.STARTING


def test_a_recreated_member_is_not_destroyed_on_what_was_seen_of_the_old_one(lab, provider, first):
    provider.find(first)
    lab.cut_power(first)
    with pytest.raises(StepRefusedError):
        provider.destroy(first)
    assert lab.states()[first] == "RUNNING"


def test_an_abandoned_instance_is_deleted_by_itself(lab, provider, web, first):
    del lab.members["web"][0]
    lab.groups["web"]["targetSize"] = 2
    provider.destroy(first)
    assert (first in lab.instances, web.group_state().desired) == (False, 2)


def test_an_instance_in_the_standby_pool_is_no_member_and_is_protected(lab, provider, web, first):
    lab.members["web"][0]["targetStatus"], lab.groups["web"]["targetSize"] = "STOPPED", 2
    assert first not in {member.id for member in web.group_state().members}
    assert "standby" in provider.find(first).protection


def test_a_stateful_disk_that_goes_with_its_instance_is_data(lab, provider, first):
    lab.instances[first]["disks"] += [{"deviceName": "db"}, {"deviceName": "kept"}]
    disks = {"db": {"autoDelete": "ON_PERMANENT_INSTANCE_DELETION"}, "kept": {"autoDelete": "NEVER"}}
    lab.members["web"][0]["preservedStateFromPolicy"] = {"disks": disks}
    assert provider.find(first).disks == (AttachedDisk("db", "auto-delete disk"),)


def test_nothing_changes_during_a_proactive_update(lab, provider, web, first):
    lab.groups["web"]["status"]["versionTarget"]["isReached"] = False
    assert web.group_state().obstacle is None
    lab.groups["web"]["updatePolicy"]["type"] = "PROACTIVE"
    assert "proactive update" in web.group_state().obstacle
    for write in (lambda: web.launch(ONE_MORE, 3), lambda: provider.destroy(first)):
        with pytest.raises(StepFailedError, match="proactive update"):
            write()
    lab.groups["web"]["status"]["versionTarget"]["isReached"] = True
    assert web.group_state().obstacle is None


@pytest.mark.parametrize("mode", ["ON", "ONLY_SCALE_OUT"])
def test_an_autoscaler_owns_the_size_until_it_is_suspended_and_gets_its_mode_back(lab, web, mode):
    policy = lab.autoscale(mode=mode)
    before = web.group_state()
    assert before.autoscaler == "the autoscaler web sets its size, from 1 to 9"
    with pytest.raises(StepFailedError, match="autoscaler"):
        web.launch(ONE_MORE, 3)
    for _ in range(2):
        web.suspend(before.scaling_processes, suspended=True)
    assert (web.group_state().scaling_processes, web.group_state().autoscaler) == ((), None)
    web.launch(ONE_MORE, 3)
    web.suspend(before.scaling_processes, suspended=False)
    assert (policy["mode"], web.group_state().scaling_processes) == (mode, before.scaling_processes)


def test_a_mode_that_someone_chose_meanwhile_stays(lab, web):
    policy = lab.autoscale()
    web.suspend(["autoscaling"], suspended=True)
    policy["mode"] = "ONLY_SCALE_OUT"
    web.suspend(["autoscaling"], suspended=False)
    assert policy["mode"] == "ONLY_SCALE_OUT"


def test_a_regional_group_shows_its_spread_while_it_redistributes(lab, provider, regional):
    first = next(iter(lab.instances))
    membership = provider.find(first).membership
    assert (membership.spread.counts, regional.group_state().zones) == (dict.fromkeys(ZONES, 1), ZONES)
    assert membership.stop_rebalancing.endswith("--region us-central1 --instance-redistribution-type none")
    regional.suspend([REDISTRIBUTION], suspended=True)
    assert provider.find(first).membership.spread is None
