"""What a set's operations, and its `disposable_volumes`, do about node-local data."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from muster.app.engine_registry import rehearsal_of
from muster.model.intent import DrainIntent, MaintainIntent, RetireIntent
from muster.model.journal import OperationStatus
from muster.model.provider import AttachedDisk
from muster.model.step import LaunchInstances
from muster.model.thresholds import Thresholds
from tests.engines.kubernetes.rehearsal.harness import deployment
from tests.engines.kubernetes.rehearsal.test_local_data import host_path
from tests.engines.nomad.builders import node
from tests.engines.nomad.forecast.drain_builders import running
from tests.engines.nomad.rehearsal.test_local_data import BIND
from tests.engines.rehearsal_faults import spoil
from tests.operations.fleets import Kubernetes, Nomad, instance
from tests.operations.sets.set_harness import SMALL, SetHarness


def on_kubernetes():
    return Kubernetes(SMALL, more=deployment("pg", "e", **host_path()))


def on_nomad():
    fleet, (job, allocations) = Nomad(SMALL), running("pg", "e", **BIND)
    fleet._store.put(job, *allocations)
    fleet.rehearsal = rehearsal_of(fleet.rehearsal.observe().snapshot, Thresholds())
    fleet._store = fleet.rehearsal._store
    return fleet


@pytest.fixture(params=[on_kubernetes, on_nomad])
def fleet(request):
    """A replica on `e` writes to /srv/rows."""
    return request.param()


def test_no_operation_on_a_set_loses_a_host_path_unasked(fleet):
    set_harness = SetHarness(fleet, disposable_volumes=("/srv/cache*",))
    for intent in (set_harness.roll(), set_harness.repair("e"), set_harness.scale(0)):
        assert "--accept data:e" in set_harness.refused(intent, accept=("data",))
    assert set_harness.go(set_harness.repair("e"), accept=("data:e",)).status is OperationStatus.DONE


def test_a_disposable_host_path_holds_up_nothing(fleet):
    set_harness = SetHarness(fleet, disposable_volumes=("/srv/*",))
    assert (set_harness.refusal(DrainIntent, "e"), set_harness.refusal(MaintainIntent, "e", "true")) == ("", "")
    assert set_harness.go(set_harness.roll()).status is OperationStatus.DONE


def test_nothing_is_disposable_while_the_provider_cannot_say_which_set_a_node_is_in(fleet):
    set_harness = SetHarness(fleet, disposable_volumes=("/srv/*",))
    set_harness.cloud.is_silent = True
    assert ("--accept data:e" in set_harness.refusal(DrainIntent, "e"), set_harness.refusal(DrainIntent, "d")) == (
        True,
        "",
    )


def test_a_machine_whose_record_was_removed_first_still_holds_its_data(fleet):
    set_harness = SetHarness(fleet)
    set_harness.rehearsal.power_off(set_harness.node("e").ref)
    fleet.delete("e")
    set_harness.let_pass(600)
    assert "--accept data:e" in set_harness.refused(set_harness.repair("e"))


@pytest.fixture
def halted():
    """A set_harness and its roll, which has halted on a sick new machine with a host volume."""
    fleet = Nomad(SMALL, nodes="abcdex")
    store = fleet.rehearsal._store
    store.put(replace(store.nodes["x"], host_volumes=node("x", HostVolumes={"pg": {"Path": "/srv/pg"}}).host_volumes))
    set_harness = SetHarness(fleet)
    set_harness.shop.like = set_harness.node("x").ref
    spoil(set_harness.rehearsal, joins=True)
    return set_harness, set_harness.go(set_harness.roll())


def test_a_halted_roll_keeps_a_new_machine_with_data_until_its_loss_is_accepted(halted):
    set_harness, ended = halted
    way = 'Kept new-1, which holds host volume "pg".\nTo destroy it: resume with --accept data:new-1'
    assert (ended.status, way in ended.summary) == (OperationStatus.STOPPED, True)
    assert way in set_harness.runner.resume(ended, set_harness).summary
    assert set_harness.instances == [*"abcde", "new-1"]
    set_harness.runner.resume(replace(ended, terms=replace(ended.terms, accept=("data:new-1",))), set_harness)
    assert "new-1" not in set_harness.instances


def test_cancelling_a_halted_roll_ends_it_and_keeps_a_new_machine_with_data(halted):
    set_harness, stopped = halted
    ended = set_harness.runner.cancel(stopped, set_harness)
    assert (ended.status, set_harness.instances) == (OperationStatus.CANCELLED, [*"abcde", "new-1"])
    assert "muster retire new-1 --accept data:new-1" in ended.summary
    assert set_harness.run(RetireIntent, ["new-1"], accept=("data:new-1",)).status is OperationStatus.DONE
    assert set_harness.instances == list("abcde")


@pytest.mark.parametrize(("age", "is_kept"), [(timedelta(0), False), (timedelta(days=3), True)])
def test_a_halted_roll_keeps_the_disks_of_an_instance_that_its_group_took_from_standby(age, is_kept):
    set_harness = SetHarness(Nomad(SMALL), group=True)
    set_harness.shop.image = "never joins"
    killed = set_harness.go_until(LaunchInstances, set_harness.roll())
    instances, key = set_harness.cloud.instances, instance("new-1")
    instances[key] = replace(instances[key], disks=(AttachedDisk("db", "auto-delete disk"),))
    set_harness.shop.set("new-1", launched_at=set_harness.truth.now - age)
    ended = set_harness.runner.resume(killed, set_harness)
    assert ended.status is OperationStatus.STOPPED
    assert ("--accept data:new-1" in ended.summary) is is_kept
    assert set_harness.runner.cancel(ended, set_harness).status is OperationStatus.CANCELLED
    assert ("new-1" in set_harness.instances) is is_kept
