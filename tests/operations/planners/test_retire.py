"""`retire` of the members of an Auto Scaling group, which has two machines in each of three zones."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from muster.model.intent import RetireIntent
from muster.model.journal import OperationStatus
from muster.model.provider import AttachedDisk, GroupMembership, Instance, PowerState, ZoneSpread
from muster.model.step import DestroyInstance
from tests.operations.fleets import instance
from tests.operations.harness import Killed, OperationHarness, die

ZONES = dict(zip(map(instance, "abcdef"), "xxyyzz", strict=True))


@pytest.fixture
def harness(engine):
    harness = OperationHarness(engine({"db": "abc"}, nodes="abcdef"))
    instances = harness.cloud.instances = {key: Instance(id=key, power=PowerState.RUNNING) for key in ZONES}

    def find(key):
        membership = GroupMembership("web", ZONES[key], ZoneSpread.of("xyz", map(ZONES.get, instances)), "stop-it")
        return replace(instances[key], membership=membership) if key in instances else None

    harness.cloud.find = find
    return harness


def test_both_machines_of_one_zone_are_not_retired(harness):
    (refusal,) = harness.propose(RetireIntent, "ef").plan.refusals
    assert "2 in x, 2 in y, 0 in z" in refusal
    assert refusal.endswith("first run: stop-it")


def test_a_group_is_even_after_each_retirement(harness):
    gaps = []

    def measure(_):
        counts = [[ZONES[key] for key in harness.cloud.instances].count(zone) for zone in "xyz"]
        gaps.append(max(counts) - min(counts))

    harness.after = measure
    assert (
        harness.runner.begin(harness.propose(RetireIntent, "efdb", most_out=4), harness).status is OperationStatus.DONE
    )
    assert (max(gaps), sorted(harness.cloud.instances)) == (1, [instance("a"), instance("c")])


def test_a_group_is_not_asked_again_to_terminate_until_it_could_show_the_first_request(harness):
    harness.at(DestroyInstance, die, written=False)
    with pytest.raises(Killed):
        harness.runner.begin(harness.propose(RetireIntent, "f"), harness)
    killed_at, asked_at = harness.truth.now, []
    harness.let_pass(1)
    harness.at(DestroyInstance, lambda *_: asked_at.append(harness.truth.now))
    assert harness.runner.resume(harness.runner.journal.records()[-1], harness).status is OperationStatus.DONE
    assert asked_at[0] - killed_at >= timedelta(minutes=1)


def test_a_disk_that_goes_with_its_instance_is_data(harness):
    disks = (AttachedDisk("local-ssd-0", "local SSD"),)
    harness.cloud.instances[instance("f")] = Instance(id=instance("f"), power=PowerState.RUNNING, disks=disks)
    (refusal,) = harness.propose(RetireIntent, "f").plan.refusals
    assert 'holds local SSD "local-ssd-0", which would be lost' in refusal
    assert not harness.propose(RetireIntent, "e").plan.refusals
