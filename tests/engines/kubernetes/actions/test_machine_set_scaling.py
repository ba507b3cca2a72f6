"""MachineSets as stocks, and the writes that resize them."""

from itertools import permutations

import pytest
from msgspec.structs import replace

from muster.engines.kubernetes.actions import machine_owners
from muster.engines.kubernetes.actions.machine_state import counted_by
from muster.engines.kubernetes.actions.object_index import ObjectIndex
from muster.engines.kubernetes.objects.machine import MachineSet
from muster.model.errors import StepFailedError, StepRefusedError
from muster.model.provider import PowerState
from muster.model.step import DeleteMachine, GrowMachineSet, MachineRef, SkipMachineDrain
from tests.engines.kubernetes.builders import of
from tests.engines.kubernetes.kubectl_json import NOW, list_of, machine, read, with_meta
from tests.engines.kubernetes.rehearsal.harness import RehearsalHarness, machine_for, machine_set, worker, workers

MARKED = {"machine.openshift.io/delete-machine": "yes"}
FAILED = {"phase": "Failed", "errorMessage": "no such image"}
BOUND = "machine.openshift.io/cluster-api-autoscaler-node-group-{}-size"


def nodeless(name, status=None, **fields):
    return machine(name, name, joined=False, status=status, uid=f"uid-{name}", **fields)


def with_set(items, spec=None, **metadata):
    head, *rest = items
    return [with_meta(head | {"spec": head["spec"] | (spec or {})}, **metadata), *rest]


def group_state(stage):
    return stage.observe.machine_sets()["set"]


def deleting(name):
    return DeleteMachine(MachineRef(f"machine/api/{name}", f"uid-{name}"))


def staying(stage):
    return [member.name for member in group_state(stage).members if member.power is not PowerState.TERMINATING]


def test_members_show_their_machines_states():
    stage = RehearsalHarness(
        *workers(),
        *machine_set(
            machine_for("w1", annotations=MARKED),
            machine_for("w2", deleting=1),
            machine_for("w3", {"providerStatus": {"instanceState": "terminated"}}),
            nodeless("x-failed", FAILED),
            nodeless("y-new", {"phase": "Provisioning"}),
            replicas=4,
        ),
        machine_for("stranger"),
    )
    assert group_state(stage).desired == 4
    assert [(member.name, member.power, member.is_marked, member.failure) for member in group_state(stage).members] == [
        ("m-w1", PowerState.RUNNING, True, None),
        ("m-w2", PowerState.TERMINATING, False, None),
        ("m-w3", PowerState.STOPPED, False, None),
        ("x-failed", PowerState.STARTING, False, "no such image"),
        ("y-new", PowerState.STARTING, False, None),
    ]


@pytest.mark.parametrize(
    ("value", "is_outdated"),
    [
        ({"userData": "hush", "ami": "a", "metadata": {"creationTimestamp": None}, "tags": []}, False),
        ({"ami": "b", "userData": "hush"}, True),
        ({"ami": "a", "userData": "hush", "publicIp": False}, True),
        (None, False),
    ],
)
def test_a_member_is_outdated_when_its_provider_spec_says_something_else(value, is_outdated):
    template = {"template": {"spec": {"providerSpec": {"value": {"ami": "a", "userData": "hush"}}}}}
    stage = RehearsalHarness(
        *with_set(machine_set(machine_for("w1", spec={"providerSpec": {"value": value}})), template)
    )
    assert group_state(stage).members[0].is_outdated is is_outdated
    assert "hush" not in repr((stage.cluster.machines, stage.cluster.machine_sets))


def test_an_autoscaler_bounds_a_set_and_is_in_the_way_while_it_removes_a_node():
    items = with_set(machine_set(machine_for("w1")), annotations={BOUND.format("min"): "1", BOUND.format("max"): "5"})
    quiet = group_state(RehearsalHarness(*worker("w1"), *items))
    assert (quiet.least, quiet.most, quiet.obstacle) == (1, 5, None)
    assert quiet.autoscaler == "the cluster autoscaler sets its size, from 1 to 5"
    leaving = worker("w1", spec={"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]})
    assert group_state(RehearsalHarness(*leaving, *items)).obstacle == "the cluster autoscaler is removing w1"


def test_sets_that_share_a_name_are_told_apart_by_namespace():
    (first,) = machine_set()
    assert list(RehearsalHarness(first, with_meta(first, namespace="other")).observe.machine_sets()) == [
        "api/set",
        "other/set",
    ]


def test_every_member_has_a_reference_that_finds_its_own_machine():
    taken_over = worker("w3", uid="another", spec={"providerID": "aws:///a/i-another"})
    members = (machine_for("w1"), machine_for("w2"), machine_for("w3"), nodeless("x"), nodeless("y", FAILED))
    look = RehearsalHarness(*worker("w1"), *taken_over, *machine_set(*members)).observe
    refs = {member.id: look.member_node(member) for member in look.machine_sets()["set"].members}
    assert [look.machine_of(ref).ref.subject for ref in refs.values()] == list(refs)
    assert [ref.name for ref in refs.values() if look.node(ref)] == ["w1"]


def test_a_set_grows_once_and_only_from_the_count_that_was_seen():
    stage = RehearsalHarness(*workers(1), *machine_set(machine_for("w1")))
    for _ in range(2):
        stage.rehearsal.apply(GrowMachineSet("set", 1, 3), "op")
    for step in (GrowMachineSet("set", 2, 4), GrowMachineSet("set", 3, 2), GrowMachineSet("other", 0, 1)):
        with pytest.raises(StepFailedError):
            stage.rehearsal.apply(step, "op")
    assert group_state(stage).desired == len(staying(stage)) == 3


@pytest.mark.parametrize("order", list(permutations(["failed-1", "failed-2", "marked", "waiting"])))
def test_the_machines_of_one_wave_go_in_any_order_and_cost_no_other(order):
    going = (nodeless("failed-1", FAILED), nodeless("failed-2", FAILED), nodeless("marked", annotations=MARKED))
    stage = RehearsalHarness(
        *workers(1), *machine_set(machine_for("w1"), nodeless("spared"), nodeless("waiting"), *going)
    )
    for name in order * 3:
        try:
            stage.rehearsal.apply(deleting(name), "op")
        except StepRefusedError:
            assert "failed-1" in staying(stage)
        assert group_state(stage).desired == len(staying(stage))
    assert staying(stage) == ["m-w1", "spared"]


def test_a_machines_rivals_are_the_failed_and_the_annotated():
    others = (nodeless("failed", FAILED), nodeless("marked", annotations=MARKED), nodeless("waiting"))
    stage = RehearsalHarness(*workers(1), *machine_set(machine_for("w1"), *others))
    assert [rival.id for rival in stage.observe.machine_of(stage.node("w1").ref).deleted_first] == [
        "uid-failed",
        "uid-marked",
    ]


def test_a_set_does_not_shrink_while_it_could_take_a_machine_that_is_to_stay():
    stage = RehearsalHarness(*machine_set(nodeless("a"), nodeless("b", FAILED), nodeless("c", FAILED)))
    for name, operation in (("a", "op"), ("b", "op"), ("c", "another")):
        with pytest.raises(StepRefusedError, match="could take"):
            stage.rehearsal.apply(deleting(name), operation)
    assert (group_state(stage).desired, staying(stage)) == (3, ["a", "b", "c"])
    assert not group_state(stage).members[0].is_marked


def cluster_version(*versions):
    """The last is the one that completed."""
    history = [{"version": version, "state": "Partial"} for version in versions]
    history[-1]["state"] = "Completed"
    status = {"desired": {"version": versions[0]}, "history": history}
    return {
        "apiVersion": "config.openshift.io/v1",
        "kind": "ClusterVersion",
        "metadata": {"name": "version"},
        "status": status,
    }


@pytest.mark.parametrize(
    ("policy", "days", "versions", "is_refused"),
    [
        ("Oldest", 400, ["4.13.50"], True),
        ("Oldest", 400, ["4.14.50", "4.13.50"], True),
        ("Oldest", 400, ["4.14.15"], True),
        ("Oldest", 400, ["4.14.50"], False),
        ("Oldest", 400, ["4.18.1"], False),
        ("Oldest", 300, ["4.13.50"], False),
        ("", 400, ["4.13.50"], False),
    ],
)
def test_an_old_set_that_takes_the_oldest_cannot_tell_a_very_old_machine_from_the_chosen(
    policy, days, versions, is_refused
):
    items = machine_set(machine_for("w1"), machine_for("w2", age=days * 1440))
    stage = RehearsalHarness(*workers(), cluster_version(*versions), *with_set(items, {"deletePolicy": policy}))
    assert bool(stage.observe.machine_of(stage.node("w1").ref).cannot_delete) is is_refused


def with_annotations_of(write):
    meta = write.target.metadata
    return replace(write.target, metadata=replace(meta, annotations={**meta.annotations, **write.annotations}))


def test_a_machine_that_was_taken_in_the_place_of_another_is_still_paid_for_once():
    chosen = {"machine.openshift.io/delete-machine": "muster/op"}
    members = (nodeless("first", annotations=chosen), nodeless("taken", annotations=chosen, deleting=0), nodeless("c"))
    items = with_set(machine_set(*members, replicas=2), annotations={"muster/shrunk-for": "uid-first"})
    store = ObjectIndex(read(list_of(*items), complete=True).cluster)
    shrunk = machine_owners.next_write(store, deleting("taken"), "op", NOW)
    assert shrunk.replicas == 1
    store.machine_sets.put(with_annotations_of(shrunk))
    assert [machine_owners.next_write(store, deleting(name), "op", NOW) for name in ("first", "taken")] == [
        None,
        None,
    ]


@pytest.mark.parametrize("key", ["delete-machine", "cluster-api-delete-machine"])
@pytest.mark.parametrize("value", ["muster/op", "yes"])
def test_a_set_shrinks_only_once_the_machine_has_the_annotations_of_every_release(key, value):
    items = machine_set(nodeless("a", annotations={f"machine.openshift.io/{key}": value}), nodeless("b"))
    store = ObjectIndex(read(list_of(*items), complete=True).cluster)
    annotated = machine_owners.next_write(store, deleting("a"), "op", NOW)
    assert annotated.annotations == {
        "machine.openshift.io/delete-machine": "muster/op",
        "machine.openshift.io/cluster-api-delete-machine": "muster/op",
    }
    store.machines.put(with_annotations_of(annotated))
    assert machine_owners.next_write(store, deleting("a"), "op", NOW).replicas == 1


@pytest.mark.parametrize(
    ("version", "key", "is_rival"),
    [
        ("4.11.9", "delete-machine", False),
        ("4.11.9", "cluster-api-delete-machine", True),
        ("4.12.0", "delete-machine", True),
    ],
)
def test_an_annotation_that_the_release_does_not_heed_makes_no_rival(version, key, is_rival):
    marked = nodeless("marked", annotations={f"machine.openshift.io/{key}": "yes"})
    stage = RehearsalHarness(*workers(1), cluster_version(version), *machine_set(machine_for("w1"), marked))
    assert bool(stage.observe.machine_of(stage.node("w1").ref).deleted_first) is is_rival


OURS = {"set": "ours"}
SELECTING = {"selector": {"matchLabels": OURS}, "template": {"metadata": {"labels": OURS}}}


def selecting_set():
    owned = machine_set(nodeless("own", labels=OURS), nodeless("relabelled", FAILED), replicas=2)
    of_a_namesake = [{"kind": "MachineSet", "name": "set", "uid": "earlier", "controller": True}]
    return RehearsalHarness(
        *with_set(owned, SELECTING, uid="uid-set"),
        nodeless("orphan", labels=OURS),
        nodeless("stranger"),
        nodeless("left-behind", labels=OURS, ownerReferences=of_a_namesake),
        of("MachineSet", "other", nodeless("anothers", labels=OURS)),
        with_meta(nodeless("elsewhere", labels=OURS), namespace="other"),
    )


def test_a_set_has_the_machines_that_it_selects_and_no_other_controls():
    assert staying(selecting_set()) == ["orphan", "own"]


@pytest.mark.parametrize(("name", "count"), [("own", 1), ("orphan", 1), ("relabelled", 2), ("left-behind", 2)])
def test_a_set_shrinks_only_for_a_machine_that_it_counts(name, count):
    stage = selecting_set()
    stage.rehearsal.apply(deleting(name), "op")
    assert group_state(stage).desired == count
    assert [machine.name for machine in stage.cluster.machines if machine.is_deleting] == [name]


def test_a_machine_that_two_sets_could_adopt_is_not_deleted():
    (first,) = with_set(machine_set(replicas=1), SELECTING)
    stage = RehearsalHarness(first, with_meta(first, name="twin"), nodeless("orphan", labels=OURS))
    with pytest.raises(StepRefusedError, match="set and twin could each adopt it"):
        stage.rehearsal.apply(deleting("orphan"), "op")


PAUSES = [
    ({}, {"authoritativeAPI": "ClusterAPI"}),
    ({"authoritativeAPI": "MachineAPI"}, {"authoritativeAPI": "Migrating"}),
    ({"authoritativeAPI": "ClusterAPI"}, {"authoritativeAPI": "MachineAPI"}),
    ({}, {"conditions": [{"type": "Paused", "status": "True"}]}),
]


@pytest.mark.parametrize(("spec", "status"), [*PAUSES, ({"selector": {}}, {})])
def test_a_set_that_its_controller_ignores_is_never_written_to(spec, status):
    head, member = with_set(machine_set(nodeless("a")), spec)
    stage = RehearsalHarness(head | {"status": status}, member)
    before = stage.cluster
    assert group_state(stage).obstacle
    for step in (GrowMachineSet("set", 1, 2), deleting("a")):
        with pytest.raises((StepFailedError, StepRefusedError), match=group_state(stage).obstacle):
            stage.rehearsal.apply(step, "op")
    assert (stage.cluster.machines, stage.cluster.machine_sets) == (before.machines, before.machine_sets)


@pytest.mark.parametrize(("spec", "status"), PAUSES)
def test_a_paused_machine_is_neither_deleted_nor_annotated(spec, status):
    stage = RehearsalHarness(*machine_set(nodeless("a", status, spec=spec)))
    for step in (deleting("a"), SkipMachineDrain(deleting("a").machine)):
        with pytest.raises(StepRefusedError, match="paused"):
            stage.rehearsal.apply(step, "op")


def test_a_set_under_the_machine_api_is_not_paused():
    own = {"authoritativeAPI": "MachineAPI"}
    head, member = with_set(machine_set(nodeless("a", own, spec=own)), own)
    stage = RehearsalHarness(head | {"status": own | {"conditions": [{"type": "Paused", "status": "False"}]}}, member)
    stage.rehearsal.apply(deleting("a"), "op")
    assert (group_state(stage).obstacle, group_state(stage).desired) == (None, 0)


def test_a_change_to_one_machine_does_not_test_all_against_the_selector(monkeypatch):
    members = [machine_for(f"w{number}", labels={**OURS, "own": str(number)}) for number in range(50)]
    owner, *owned = machine_set(*members)
    owner["spec"] |= SELECTING
    index = ObjectIndex(read(list_of(owner, *owned), complete=True).cluster)
    [stored], tested, has = index.machine_sets.all(), [], MachineSet.has
    monkeypatch.setattr(MachineSet, "has", lambda self, machine: tested.append(machine) or has(self, machine))
    index.machines.remove(index.machines.all()[0])
    assert (len(counted_by(index, stored)), len(tested)) == (49, 1)
