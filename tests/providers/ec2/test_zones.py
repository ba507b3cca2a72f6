"""Operations on a group of 2/2/2 in moto, whose instances are the nodes of a simulated cluster."""

from dataclasses import replace as changed
from datetime import timedelta

import pytest
from msgspec.structs import replace

from muster.model.intent import OperationOptions, RetireIntent
from muster.model.journal import OperationStatus
from muster.providers.ec2.settings import Ec2Template
from tests.operations.fleets import Nomad
from tests.operations.harness import OperationHarness

WEB = {"AutoScalingGroupName": "web"}
TERMS = OperationOptions(deadline=timedelta(minutes=2))


@pytest.fixture
def bench(lab, provider):
    """The nodes e and f, which share a zone, are empty and so the cheapest to drain."""
    lab.group(size=0)
    fleet = Nomad({"db": "abcd"}, nodes="abcdef")
    store = fleet.rehearsal._store
    for subnet, names in zip(lab.subnets, ("ab", "cd", "ef"), strict=True):
        for node in map(store.nodes.get, names):
            (made,) = lab.ec2.run_instances(ImageId="ami-12345678", MinCount=1, MaxCount=1, SubnetId=subnet)[
                "Instances"
            ]
            lab.autoscaling.attach_instances(InstanceIds=[made["InstanceId"]], **WEB)
            instance = f"aws:///{made['Placement']['AvailabilityZone']}/{made['InstanceId']}"
            store.put(replace(node, meta={"muster.instance": instance}))
    bench = OperationHarness(fleet)
    node_group = provider.node_group("web", Ec2Template(group="web"), "a")
    bench.environment = changed(bench.environment, providers=[provider], node_groups={"web": node_group})
    bench.runner = bench.operator("ann")

    def destroy_and_silence(instance):
        destroy(instance)
        bench.cloud.turn_off(instance)

    destroy, provider.destroy = provider.destroy, destroy_and_silence
    return bench


def group(lab):
    return lab.autoscaling.describe_auto_scaling_groups()["AutoScalingGroups"][0]


def test_a_group_is_scaled_down_evenly(lab, bench):
    ended = bench.runner.begin(bench.runner.propose(bench.runner.sets.scale_intent("web", 4), TERMS), bench)
    assert ended.status is OperationStatus.DONE, ended.summary
    zones = [instance["AvailabilityZone"] for instance in group(lab)["Instances"]]
    assert sorted(map(zones.count, set(zones))) == [1, 1, 2]
    assert group(lab)["SuspendedProcesses"] == []


@pytest.fixture
def joining(bench):
    """Each machine that the group launches becomes a node."""
    node_group = bench.environment.node_groups["web"]
    rehearsal, launch = bench.fleet.rehearsal, node_group.launch

    def launch_and_join(orders, desired):
        before = {member.id for member in node_group.group_state().members}
        launch(orders, desired)
        for member in node_group.group_state().members:
            if member.id not in before:
                rehearsal.join(member.id, member.name, None)

    object.__setattr__(node_group, "launch", launch_and_join)


@pytest.mark.usefixtures("joining")
@pytest.mark.parametrize("is_dead", [False, True])
def test_a_group_at_its_minimum_replaces_a_machine_by_growing_first(lab, bench, is_dead):
    lab.autoscaling.update_auto_scaling_group(MinSize=6, MaxSize=7, **WEB)
    lab.autoscaling.suspend_processes(ScalingProcesses=["AZRebalance"], **WEB)
    old = bench.fleet.rehearsal.observe().node_named("e").ref.instance
    if is_dead:
        lab.ec2.stop_instances(InstanceIds=[old.rpartition("/")[2]])
        bench.cloud.turn_off(old)
    assert "minimum size" in " ".join(bench.propose(RetireIntent, "e").plan.refusals)
    proposal = bench.runner.propose(bench.runner.sets.repair_intent("web", [old]), OperationOptions())
    assert proposal.plan.refusals == ()
    ended = bench.runner.begin(proposal, bench)
    assert ended.status is OperationStatus.DONE, ended.summary
    after = group(lab)
    assert (after["MinSize"], after["DesiredCapacity"], len(after["Instances"])) == (6, 6, 6)
    assert old.rpartition("/")[2] not in [instance["InstanceId"] for instance in after["Instances"]]


def test_a_group_whose_bounds_are_equal_is_not_rolled(lab, bench):
    lab.autoscaling.update_auto_scaling_group(MinSize=6, MaxSize=6, **WEB)
    (refusal,) = bench.runner.propose(bench.runner.sets.roll_intent("web", everything=True), TERMS).plan.refusals
    assert "Raise its maximum, or lower its minimum" in refusal


def test_a_zone_is_retired_only_if_the_group_would_not_rebalance(lab, bench):
    assert "would rebalance" in " ".join(bench.propose(RetireIntent, "ef").plan.refusals)
    lab.autoscaling.suspend_processes(ScalingProcesses=["AZRebalance"], **WEB)
    assert bench.propose(RetireIntent, "ef").may_begin


def test_a_group_of_the_cluster_autoscaler_is_not_scaled(lab, bench):
    tag = {"ResourceId": "web", "ResourceType": "auto-scaling-group", "Key": "k8s.io/cluster-autoscaler/enabled"}
    lab.autoscaling.create_or_update_tags(Tags=[tag | {"Value": "true", "PropagateAtLaunch": False}])
    assert "cluster autoscaler" in " ".join(
        bench.runner.propose(bench.runner.sets.scale_intent("web", 7), TERMS).plan.refusals
    )
