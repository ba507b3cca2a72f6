"""`maintain` needs no `--accept` for a replica that only waits for its own node."""

from datetime import timedelta

import pytest

from muster.model.intent import DrainIntent, MaintainIntent, RetireIntent
from muster.model.journal import OperationStatus
from muster.model.step import Evict, NodeLock, RunCommand, SetNodeLock, Uncordon
from tests.campaign.run import FINISHED
from tests.campaign.scenario import SLOTS, App, Command, Fault, Operator, Scenario
from tests.campaign.simulated import play
from tests.operations.fleets import Kubernetes
from tests.operations.harness import OperationHarness


def full(engine, on, app="web", **others):
    """No node has room for a second replica of the app."""
    return OperationHarness(engine({app: on, **others}, on, big=[app]))


def test_every_node_is_maintained_while_most_replicas_serve(engine):
    harness = full(engine, "abc")
    ready, at_command = [], []

    def note(step=None):
        ready.append(len(harness.workload("web").ready))
        at_command.extend(ready[-1:] if isinstance(step, RunCommand) else ())

    harness.after = harness.on_wait = note
    ended = harness.run(MaintainIntent, "abc", "true", True)
    assert (ended.status, min(ready), at_command) == (OperationStatus.DONE, 2, [2, 2, 2]), ended.summary
    assert len(harness.workload("web").ready) == 3
    assert "/web may run short while each of a, b and c is out" in " ".join(ended.plan)


@pytest.mark.parametrize("intent", [DrainIntent, RetireIntent])
def test_a_node_that_is_not_given_back_leaves_the_workload_short(engine, intent):
    assert "--accept short:" in full(engine, "abc").refusal(intent, "a")


def test_a_node_that_someone_else_cordoned_is_not_given_back(engine):
    harness = full(engine, "abc")
    harness.fleet.set_cordon("a", True)
    assert "--accept short:" in harness.refusal(MaintainIntent, "a", "true")


@pytest.mark.parametrize(("on", "why"), [("a", "No replica would serve"), ("ab", "Only 1 of its 2 replicas")])
def test_without_a_budget_most_replicas_must_serve(engine, on, why):
    refusal = full(engine, on).refusal(MaintainIntent, "a", "true")
    assert why in refusal
    assert "--accept short:" in refusal


def test_a_budget_may_allow_half_and_never_all():
    assert full(Kubernetes, "ab", "db").run(MaintainIntent, "ab", "true").status is OperationStatus.DONE
    assert "No replica would serve" in full(Kubernetes, "a", "db").refusal(MaintainIntent, "a", "true")


@pytest.mark.parametrize(("on", "widest"), [("abc", 1), ("abcd", 1), ("abcde", 2)])
def test_a_wave_leaves_a_majority_whatever_the_limit_on_nodes_out(engine, on, widest):
    harness = full(engine, on)
    ready = harness.fewest_ready("web")
    ended = harness.run(MaintainIntent, on, "true", most_out=5)
    assert (ended.status, min(ready)) == (OperationStatus.DONE, len(on) - widest), ended.summary
    assert ended.plan[0].startswith(f"In {-(-len(on) // widest)} waves")


@pytest.mark.parametrize("step", [Evict, RunCommand, Uncordon])
def test_a_resumed_operation_goes_on_and_waits_for_the_replica(engine, step):
    harness = full(engine, "abc")
    record = harness.run_until(step, MaintainIntent, "a", "true")
    ended = harness.runner.resume(record, harness)
    assert (ended.status, len(harness.workload("web").ready)) == (OperationStatus.DONE, 3), ended.summary


def test_no_further_node_is_taken_if_the_replica_does_not_come_back(engine):
    harness = full(engine, "abc")

    def cordon_it_again():
        harness.fleet.set_cordon("a", False)
        harness.fleet.set_cordon("a", True)

    harness.at(RunCommand, cordon_it_again)
    ended = harness.run(MaintainIntent, "ab", "true", most_out=2)
    assert ended.status is OperationStatus.STOPPED
    assert "2 of 3 ready" in ended.summary
    assert [step.node.name for step in harness.wrote(Evict, RunCommand)] == ["a", "a"]


def test_another_operation_takes_no_replica_while_one_waits(engine):
    """Three of five would be a majority, so only the lock holds the second operator back."""
    harness, ends = full(engine, "abcde"), []
    bob = harness.operator("bob")

    def begin_the_second():
        lock = harness.node("a").lock
        assert lock.workloads == (harness.fleet.key("web"),)
        brief = {"most_out": 2, "deadline": (lock.until - harness.truth.now) / 2}
        ends.append(harness.run(MaintainIntent, "b", "true", runner=bob, **brief))

    harness.at(RunCommand, begin_the_second)
    assert harness.run(MaintainIntent, "a", "true", most_out=2).status is OperationStatus.DONE
    assert "waiting for ann to finish moving" in ends[0].summary
    assert [step.node.name for step in harness.wrote(Evict)] == ["a"]


def test_a_plan_is_not_refused_for_a_replica_that_waits_for_another_operation(engine):
    harness, ends = full(engine, "abc"), []
    bob = harness.operator("bob")

    def begin_the_second():
        deadline = (harness.node("a").lock.until - harness.truth.now) / 2
        ends.append(harness.run(MaintainIntent, "b", "true", runner=bob, most_out=2, deadline=deadline))

    harness.at(RunCommand, begin_the_second)
    assert harness.run(MaintainIntent, "a", "true", most_out=2).status is OperationStatus.DONE
    assert "waiting for ann to finish moving" in ends[0].summary
    assert [step.node.name for step in harness.wrote(Evict)] == ["a"]


def test_a_shortfall_that_outlasts_the_other_operation_still_stops_it(engine):
    harness = full(engine, "ab")
    until = harness.truth.now + timedelta(minutes=1)
    theirs = NodeLock(operation="other", holder="bob", until=until, workloads=(harness.fleet.key("web"),))
    harness.rehearsal.apply(SetNodeLock(harness.node("b").ref, theirs, None), theirs.operation)
    ended = harness.run(MaintainIntent, "a", "true", most_out=2)
    assert (ended.status, harness.wrote(Evict)) == (OperationStatus.STOPPED, [])
    assert "--accept short:" in ended.summary


def test_it_takes_none_of_its_workloads_while_another_operation_has_one(engine):
    """Holding `web` until its node is back, it would block an operation that has `api` and needs `web`."""
    harness = full(engine, "abcde", api="bc")
    until = harness.truth.now + timedelta(hours=1)
    theirs = NodeLock(operation="other", holder="bob", until=until, workloads=(harness.fleet.key("api"),))

    def claim_at_the_same_time(step):
        if isinstance(step, SetNodeLock) and step.lock and step.lock.workloads and not harness.node("c").lock:
            harness.rehearsal.apply(SetNodeLock(harness.node("c").ref, theirs, None), theirs.operation)

    harness.before = claim_at_the_same_time
    assert "bob to finish moving" in harness.run(MaintainIntent, "b", "true", most_out=2).summary
    assert harness.wrote(Evict) == []


def test_a_sibling_that_is_replaced_between_two_waves_is_waited_for():
    harness = full(Kubernetes, "abc")
    pods = harness.rehearsal._pods

    def replace_the_sibling(step):
        if isinstance(step, SetNodeLock) and step.node.name == "a" and not step.lock:
            pods.delete(next(iter(pods.store.pods_on("c"))))

    harness.after = replace_the_sibling
    ended = harness.run(MaintainIntent, "ab", "true")
    assert ended.status is OperationStatus.DONE, ended.summary


def two_operators(name, apps, delay, lag):
    ann = Operator("ann", [Command("maintain", ("w1",), max_out=2, downtime=15)], lag=lag)
    bob = Operator("bob", [Command("maintain", ("w2",), max_out=2, downtime=15)], starts_after=delay, lag=lag)
    return play(Scenario(name, 0, frozenset({"two operators"}), apps, [ann, bob], [Fault("full", 0, after=0)]))


@pytest.mark.parametrize("name", ["kubernetes", "nomad"])
@pytest.mark.parametrize(("delay", "lag"), [(0, 0), (0, 1.5), (0.01, 3)])
def test_two_operations_that_share_workloads_in_a_full_cluster_take_turns(name, delay, lag):
    apps = [App(f"web{number or ''}", ("w1", "w2", "w3")) for number in range(SLOTS)]
    result = two_operators(name, apps, delay, lag)
    assert (result.violations, result.ending) == ([], FINISHED), result.log


@pytest.mark.parametrize(("on", "status"), [("abc", OperationStatus.DONE), ("ab", OperationStatus.STOPPED)])
def test_a_replica_whose_room_goes_after_the_forecast_may_wait_only_if_most_serve(engine, on, status):
    harness = OperationHarness(engine({"web": on}, f"{on}d", big=["web"]))
    harness.at(Evict, lambda: harness.fleet.set_cordon("d", True), written=False)
    assert harness.run(MaintainIntent, "a", "true", most_out=2).status is status
    assert len(harness.workload("web").ready) == (3 if status is OperationStatus.DONE else 1)
