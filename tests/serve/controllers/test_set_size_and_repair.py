from datetime import timedelta

import pytest
from msgspec.structs import replace

from muster.model.intent import OperationOptions, RollIntent
from muster.model.journal import OperationStatus
from muster.model.provider import GroupMember, Instance, PowerState
from muster.model.step import DestroyInstance, LaunchInstances
from muster.serve.controllers.set_size_and_repair import MAX_RESIZES_PER_HOUR
from tests.operations.fleets import Kubernetes, instance
from tests.operations.sets.set_harness import BRISK
from tests.serve.serve_harness import EVERYTHING, ServeHarness


def test_every_controller_is_off_by_default(harness):
    harness.terminate("e")
    harness.serve().rounds(6, apart=300)
    assert harness.is_untouched


def test_a_healthy_fleet_is_left_alone_in_silence(harness):
    harness.serve(**EVERYTHING).rounds(3)
    assert [event.name for event in harness.events] == ["leading"]
    assert harness.is_untouched


def test_a_machine_that_is_gone_is_replaced_and_its_record_removed(harness):
    harness.terminate("e")
    harness.serve(**EVERYTHING).rounds(6)
    assert harness.instances == [*"abcd", "new-1"]
    assert harness.is_tidy()
    assert all(record.terms == OperationOptions() for record in harness.runner.journal.records())


def test_the_size_that_a_person_last_asked_for_is_the_one_kept(harness):
    harness.go(harness.scale(4))
    harness.serve(keep_size=True).rounds(2)
    assert len(harness.instances) == 4
    harness.terminate(harness.instances[-1])
    harness.rounds(2)
    assert len(harness.instances) == 4


def test_machines_that_keep_vanishing_are_not_made_without_end(harness):
    harness.serve(keep_size=True, remove_gone_nodes=True)
    for _ in range(MAX_RESIZES_PER_HOUR + 2):
        harness.terminate([instance for instance in harness.instances if instance not in "abcd"])
        harness.rounds(2, apart=1)
    assert len(harness.shop.launched) == MAX_RESIZES_PER_HOUR
    assert any("6 resizes an hour" in message for message in harness.logged("held"))


def test_a_late_heartbeat_alone_repairs_nothing(tmp_path):
    """The node controller waits longer than muster does, and until then the Node says Ready."""
    harness = ServeHarness(Kubernetes, tmp_path, health=replace(BRISK, unhealthy_after=timedelta(seconds=5)))
    harness.rehearsal.power_off(harness.node("e").ref)
    harness.let_pass(22)
    harness.serve(repair=True).rounds(3, apart=8)
    assert harness.is_untouched
    assert "heartbeat is late" in harness.logged("held")[0]
    harness.rounds(3)
    assert harness.instances == [*"abcd", "new-1"]


def test_a_dead_machine_is_repaired_only_after_its_time(harness):
    harness.kill("e")
    harness.serve(repair=True).rounds(2, apart=31)
    assert harness.is_untouched
    harness.rounds()
    assert harness.instances == [*"abcd", "new-1"]
    assert harness.is_tidy()


def test_a_machine_that_recovers_has_its_whole_time_again(harness):
    harness.serve(repair=True)
    for _ in range(2):
        harness.rehearsal.reboot(harness.node("e").ref)
        harness.rounds(2, apart=300)
    assert len(harness.logged("unhealthy")) == 2
    assert harness.is_untouched


def test_a_cordoned_node_is_not_repaired(harness):
    harness.fleet.set_cordon("e", True)
    harness.kill("e")
    harness.serve(repair=True).rounds(4, apart=60)
    assert harness.logged("held") == ["Will not repair e: it is cordoned."]
    assert harness.is_untouched


def test_a_set_that_another_controller_has_is_neither_repaired_nor_resized(harness):
    harness.shop.fields["obstacle"] = "it is paused"
    harness.terminate("e")
    harness.serve(repair=True).rounds(4, apart=60)
    harness.serve(keep_size=True).rounds(2)
    assert harness.logged("held") == [
        "Will not repair: it is paused.",
        "Will not go from 4 to 5 machines: it is paused.",
    ]
    assert harness.is_untouched


def test_repair_stops_when_more_than_a_fifth_is_out_for_any_reason(harness):
    harness.fleet.set_cordon("d", True)
    harness.kill("e")
    harness.serve(repair=True).rounds(4, apart=60)
    assert harness.logged("held") == ["Will not repair: 2 of the 5 in set pool are out, and the limit is 1."]
    assert harness.is_untouched


def test_repairs_are_capped_by_the_hour_across_leaders(harness_with):
    harness = harness_with(health=replace(BRISK, repairs_per_hour=1))
    for name in "de":
        harness.kill(name)
        harness.serve(repair=True).rounds(3, apart=60)
    assert harness.shop.launched == ["new-1"]
    harness.let_pass(3600)
    harness.rounds()
    assert harness.instances == [*"abc", "new-1", "new-2"]


def test_the_pause_after_a_failed_repair_doubles(harness_with):
    harness = harness_with(health=replace(BRISK, repairs_per_hour=99))
    harness.shop.image = "fails"
    harness.kill("e")
    harness.serve(repair=True).rounds(18, apart=60)
    tries = [record.asked_at for record in harness.runner.journal.records() if isinstance(record.intent, RollIntent)]
    assert len(tries) == 4
    assert all(tries[n + 1] - tries[n] >= timedelta(minutes=2 * 2**n) for n in range(3))
    assert harness.instances == [*"abcde"]


def test_no_risk_is_accepted_and_the_refusal_is_reported_once(harness_with):
    harness = harness_with(fleet={"data": "e"})
    harness.kill("e")
    harness.serve(repair=True).rounds(8, apart=60)
    (refusal,) = harness.logged("refused")
    assert "--accept data:" in refusal
    assert harness.is_untouched


def test_a_repair_that_is_refused_does_not_keep_a_set_short(harness_with):
    harness = harness_with(fleet={"data": "e"})
    harness.kill("e")
    harness.serve(repair=True, keep_size=True).rounds(3, apart=60)
    harness.environment.policies["pool"] = replace(harness.policy, size=6)
    harness.rounds(3, apart=60)
    assert harness.instances == [*"abcde", "new-1"]


@pytest.mark.parametrize("group", [False, True])
@pytest.mark.parametrize("fault", ["partition", "terminated", "errors", "empty list", "nothing found"])
def test_nothing_is_destroyed_or_launched_when_the_world_cannot_be_believed(harness_with, fault, group):
    harness = harness_with(group=group)
    harness.kill("cde" if fault == "partition" else "e")
    if fault == "terminated":
        harness.terminate("cde")
    harness.cloud.is_silent, harness.shop.lists_nothing = fault == "errors", fault == "empty list"
    if fault == "nothing found":
        harness.cloud.instances.clear()
    harness.serve(**EVERYTHING).rounds(5, apart=400)
    assert harness.logged("held") or harness.logged("unreadable")
    assert harness.is_untouched


def test_an_empty_list_and_a_silent_fleet_bring_no_launches(harness):
    harness.kill("abcde")
    harness.shop.lists_nothing = True
    harness.serve(**EVERYTHING).rounds(4, apart=400)
    assert harness.logged("storm") == ["5 of 5 nodes are unreachable. Nothing is destroyed."]
    assert harness.is_untouched


def test_a_leaked_instance_goes_only_after_two_sightings(harness):
    harness.kill("e")
    harness.fleet.delete("e")
    harness.serve(**EVERYTHING).rounds(4, apart=151)
    assert harness.is_untouched
    harness.rounds(3)
    assert harness.wrote(DestroyInstance) == [DestroyInstance(instance("e"))]
    assert harness.instances == [*"abcd", "new-1"]


def test_an_instance_that_the_journal_does_not_know_is_only_reported(harness):
    key, long_ago = instance("x"), harness.truth.now - timedelta(days=1)
    harness.shop.made[key] = GroupMember(id=key, name="x", power=PowerState.RUNNING, launched_at=long_ago)
    harness.cloud.instances[key] = Instance(id=key, power=PowerState.RUNNING)
    harness.serve(**EVERYTHING).rounds(5, apart=400)
    assert "Will not go from 6 to 5 machines: no node claims x." in harness.logged("held")
    assert harness.is_untouched


def test_a_persons_stopped_roll_is_neither_resumed_nor_overruled(harness):
    harness.shop.image = "fails"
    stopped = harness.go(harness.roll())
    assert stopped.status is OperationStatus.STOPPED
    harness.terminate("e")
    harness.serve(keep_size=True).rounds(3, apart=600)
    assert len(harness.wrote(LaunchInstances)) == 1
    assert f"operation {stopped.id} of ann is stopped" in harness.logged("held")[0]
