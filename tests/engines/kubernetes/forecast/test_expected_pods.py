"""A drain of w1 is under way. One of web's replicas has gone from it, and its replacement is on w2."""

import json

import pytest

from tests.command import muster
from tests.engines.kubernetes.builders import of, terminating
from tests.engines.kubernetes.drain_builders import aged, budget, cordoned
from tests.engines.kubernetes.forecast.fleets import app, bare, drain, forecaster, stuck, warned
from tests.engines.kubernetes.kubectl_json import ago, lease, list_of, node, with_meta


def nodes(*, is_draining=True):
    first = cordoned("w1", 1) if is_draining else node("w1")
    return [first, node("w2"), node("w3"), *(lease(f"w{number}") for number in (1, 2, 3))]


def starting(made, minutes=0.2, phase="Running", unready_for=None, **container):
    unready = {"type": "Ready", "status": "False", "lastTransitionTime": ago(unready_for or minutes)}
    state = {"name": "main", "state": {"running": {"startedAt": ago(minutes)}}} | container
    status = {"phase": phase, "startTime": ago(minutes), "conditions": [unready], "containerStatuses": [state]}
    return with_meta(made, creationTimestamp=ago(minutes)) | {"status": status}


def web(on="w2 w1 w3", kind="ReplicaSet", *, change=starting, age=600, guarded=True, **fields):
    """`change` is applied to its first pod."""
    owner, first, *others = aged(age, *app("web", on, kind, **fields))
    count = len(on.split())
    closed = [{"type": "DisruptionAllowed", "status": "False", "lastTransitionTime": ago(0.1)}]
    limit = budget(count - 1, count - 1, count, conditions=closed, maxUnavailable=1)
    return [owner, *filter(None, [change(first)]), *others, *[limit] * guarded]


def waiting(reason):
    return {"state": {"waiting": {"reason": reason}}}


@pytest.mark.parametrize("name", ["w1", "w2", "w3"])
@pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet"])
@pytest.mark.parametrize("fields", [{}, {"phase": "Pending", **waiting("ContainerCreating")}])
def test_a_budget_that_waits_for_a_starting_replacement_hangs_no_drain(name, kind, fields):
    cluster = forecaster(*nodes(), *web(kind=kind, change=lambda pod: starting(pod, **fields)))
    forecast = cluster.drain([name])
    assert (forecast.verdict, forecast.moves, forecast.down) == ("safe", 1, ())
    assert [move.outcome for move in cluster.replica_moves([name])] == ["moves"]


def test_the_forecast_says_what_it_counts_on_and_adds_the_wait():
    forecast, at_rest = drain("w1", *nodes(), *web()), drain("w1", *nodes(), *web(change=lambda pod: pod))
    assert "has 1 replacement on the way" in forecast.assumes[0].summary
    assert forecast.duration.likely > at_rest.duration.likely


@pytest.mark.parametrize(
    "fields",
    [waiting("CrashLoopBackOff"), waiting("ErrImagePull"), {"minutes": 11}, {"minutes": 2, "unready_for": 0.5}],
)
def test_a_replacement_that_fails_is_overdue_or_has_stopped_being_ready_hangs_it(fields):
    assert stuck(drain("w1", *nodes(), *web(change=lambda pod: starting(pod, **fields)))) == ["pdb-unhealthy-pods"]


@pytest.mark.parametrize("fields", [{"restartCount": 1}, {"minutes": 6}])
def test_one_that_has_restarted_or_is_late_may_go_either_way(fields):
    forecast = drain("w1", *nodes(), *web(change=lambda pod: starting(pod, **fields)))
    assert (forecast.verdict, [fact.subject for fact in forecast.unknown]) == ("unknown", ["pod/default/web-0"])


@pytest.mark.parametrize(("age", "verdict"), [(600, "safe"), (0.3, "hangs")])
def test_without_a_drain_only_a_pod_that_is_newer_than_its_siblings_is_a_replacement(age, verdict):
    assert drain("w3", *nodes(is_draining=False), *web(age=age)).verdict == verdict


def test_the_first_pod_of_a_new_revision_is_not_counted_on():
    def newer(pod):
        return starting(with_meta(pod, labels={"app": "web", "controller-revision-hash": "new"}))

    assert drain("w1", *nodes(), *web(kind="StatefulSet", change=newer)).verdict == "hangs"


def test_the_rest_of_the_drain_is_still_forecast():
    assert stuck(drain("w1", *nodes(), *web("w2 w1 w1 w3", cpu="3"))) == ["pdb-replacement-unplaceable"]


@pytest.mark.parametrize(("cpu", "verdict"), [("100m", "safe"), ("3", "hangs")])
@pytest.mark.parametrize(
    ("kind", "change"), [("StatefulSet", terminating), ("StatefulSet", lambda _: None), ("ReplicaSet", lambda _: None)]
)
def test_a_replacement_that_is_yet_to_be_created_counts_if_it_will_fit(kind, change, cpu, verdict):
    assert drain("w3", *nodes(), *web("w1 w2 w3", kind, change=change, cpu=cpu)).verdict == verdict


@pytest.mark.parametrize(("guarded", "gaps"), [(True, []), (False, ["statefulset/default/web"])])
def test_only_a_budget_keeps_the_last_ready_replica_until_the_next_is_ready(guarded, gaps):
    forecast = drain("w1", *nodes(), *web("w2 w1", "StatefulSet", guarded=guarded))
    assert (forecast.unplaced, warned(forecast, "service-gap")) == ((), gaps)


@pytest.mark.parametrize(("fields", "exit_code"), [({}, 0), (waiting("CrashLoopBackOff"), 1)])
def test_a_rehearsal_waits_for_a_starting_replacement_too(fields, exit_code, tmp_path):
    items = list_of(*nodes(), *web(change=lambda pod: starting(pod, **fields)))
    (tmp_path / "dump.json").write_text(json.dumps(items))
    outcome = muster("drain", "w1", "--from", tmp_path / "dump.json", "--complete", "--dry-run", "--now", ago(0))
    assert outcome.exit_code == exit_code, outcome


@pytest.mark.parametrize("change", [lambda pod: pod, starting, terminating])
@pytest.mark.parametrize(
    ("kind", "on"), [("Node", "w2"), ("DaemonSet", "w2"), ("Unheard", "w2"), ("StatefulSet", "gone")]
)
def test_a_pod_of_any_owner_or_on_no_known_node_may_be_under_the_budget(kind, on, change):
    other = change(of(kind, "w2", bare("other", on, "web")))
    assert drain("w3", *nodes(), *web(), other).nodes == ("w3",)
