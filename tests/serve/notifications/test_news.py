"""What a receiver is told as a cluster changes, with the default settings."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from muster.config.schema import ReceiverSettings
from muster.model.diagnosis import IgnoreRule
from muster.model.finding import Severity, Stage, Unknown
from muster.model.intent import DrainIntent, OperationOptions
from muster.model.journal import OperationRecord, OperationStatus
from muster.model.step import NodeRef
from muster.serve.notifications.messages import findings_message, operations_message
from muster.serve.notifications.news import NewsFilter, Told, Topics
from tests.serve.history.readings import Timeline, at, finding

JOB = "job/default/web"
DOWN, UNPLACED = finding(), finding("capacity-exhausted", JOB, "critical", stage=Stage.PLACE)
A_IS_DOWN = {"down_nodes": {"node/a": (JOB,)}}


class Team:
    def __init__(self, **settings):
        self.filter, self.told = NewsFilter(ReceiverSettings(url="unused", **settings)), Told()
        self.timeline, self.seconds, self.messages = Timeline().read(0), 0, []

    def watch(self, seconds, *findings, operations=(), **fields):
        for _ in range(seconds // 5):
            self.seconds += 5
            topics = Topics(self.timeline.read(self.seconds, *findings, **fields).history)
            news, self.told = self.filter.findings(self.told, topics)
            self.messages += [findings_message("prod", news)] if news else []
            news, self.told = self.filter.operations(self.told, operations, at(self.seconds))
            self.messages += [operations_message("prod", news)] if news else []
        return self

    @property
    def titles(self):
        return [message.title.removeprefix("prod: ") for message in self.messages]


DEATH_AND_RETURN = ["node-down appeared on node/a", "node-down cleared on node/a"]


def test_a_death_and_a_return_are_one_message_each_though_the_effects_come_later():
    worse = finding(severity="critical", effects=[("terminating-on-dead-node", "pod/default/db-0")])
    team = Team().watch(300, **A_IS_DOWN).watch(60, DOWN, **A_IS_DOWN).watch(300, DOWN, UNPLACED, **A_IS_DOWN)
    team.watch(300, worse, UNPLACED, **A_IS_DOWN).watch(120, finding("never-ready", JOB, stage=Stage.SERVE)).watch(600)
    assert team.titles == DEATH_AND_RETURN
    assert team.messages[0].opens == team.messages[1].resolves


def test_effects_that_come_first_are_told_with_their_cause():
    team = Team().watch(300, UNPLACED, **A_IS_DOWN).watch(300, DOWN, UNPLACED, **A_IS_DOWN).watch(60)
    assert team.titles == DEATH_AND_RETURN
    assert team.messages[0].body == f"Critical: node-down on node/a. It is down.\nWith it: capacity-exhausted on {JOB}."


def test_another_sign_of_the_same_death_is_no_news():
    team = Team().watch(60, finding("ready-but-dead")).watch(300, **A_IS_DOWN).watch(60, DOWN, **A_IS_DOWN)
    team.watch(60, finding("instance-stopped", effects=[("node-down", "node/a")]), **A_IS_DOWN)
    assert team.titles == ["ready-but-dead appeared on node/a"]


@pytest.mark.parametrize(
    ("after", "other"),
    [(60, replace(UNPLACED, subject="job/default/api")), (60, replace(UNPLACED, stage=Stage.SERVE)), (3600, UNPLACED)],
)
def test_a_dead_node_does_not_hide_a_fault_that_it_did_not_cause(after, other):
    team = Team().watch(after, DOWN, **A_IS_DOWN).watch(60, DOWN, other, **A_IS_DOWN)
    assert team.titles[1:] == [f"capacity-exhausted appeared on {other.subject}"]


def test_an_effect_that_outlasts_the_return_is_told_by_itself():
    team = Team().watch(60, DOWN, UNPLACED, **A_IS_DOWN).watch(400, UNPLACED)
    assert team.titles[1:] == [f"capacity-exhausted appeared on {JOB}, node-down cleared on node/a"]


def test_a_storm_that_builds_up_is_one_short_message():
    team, storm = Team(), [finding(subject=f"node/n{number}") for number in range(400)]
    for count in range(50, 401, 50):
        team.watch(10, *storm[:count])
    assert team.watch(60, *storm).watch(60).titles == ["400 findings appeared", "400 findings cleared"]
    assert team.messages[0].body == "Warning: node-down on node/n0, node/n1, node/n2 and 397 more."


def test_changes_without_end_do_not_hold_back_a_message():
    team = Team()
    for count in range(1, 14):
        team.watch(10, *(finding(subject=f"node/n{number}") for number in range(count)))
    assert len(team.messages) == 1


@pytest.mark.parametrize(("period", "messages"), [(10, 2), (60, 6)])
def test_a_flapping_fault_is_told_and_does_not_flood(period, messages):
    team = Team()
    for _ in range(3600 // period):
        team.watch(period, DOWN).watch(period)
    assert team.titles[-1] == DEATH_AND_RETURN[0]
    assert team.watch(1000).titles == DEATH_AND_RETURN * (messages // 2)


def test_a_blip_a_risk_and_an_ignored_fault_are_not_told():
    ignores = [IgnoreRule(subject="node/a", reason="known")]
    team = Team().watch(20, DOWN).watch(60, finding("left-cordoned", "node/b", "info")).watch(60, DOWN, ignores=ignores)
    assert team.watch(60).titles == []


def test_a_fault_is_told_once_it_reaches_the_least_severity():
    team = Team(severity=Severity.CRITICAL).watch(60, DOWN)
    assert team.titles == []
    assert team.watch(60, finding(severity="critical")).watch(60, DOWN).watch(60).titles == DEATH_AND_RETURN


@pytest.mark.parametrize(
    ("least", "events"),
    [(Severity.WARNING, ["appeared", "worsened", "cleared"]), (Severity.CRITICAL, ["appeared", "cleared"])],
)
def test_a_warning_that_becomes_critical_is_told_as_that_once(least, events):
    warning = replace(UNPLACED, severity=Severity.WARNING)
    team = Team(severity=least).watch(60, warning).watch(10, UNPLACED).watch(60, warning)
    assert len(team.messages) == len(events) - 2
    team.watch(60, UNPLACED).watch(60, warning).watch(60, UNPLACED).watch(60)
    assert team.titles == [f"capacity-exhausted {event} on {JOB}" for event in events]
    assert (team.messages[-2].type, team.messages[-2].body.split()[0]) == ("failure", "Critical:")
    assert [message.opens for message in team.messages[:-1]] == [message.resolves for message in team.messages[1:]]


def test_a_kind_that_cannot_be_read_is_no_good_news():
    team = Team().watch(60, DOWN, **A_IS_DOWN).watch(900, unknown=[Unknown("cluster", "nodes", "kubectl get nodes")])
    assert team.titles == DEATH_AND_RETURN[:1]


def test_an_incident_is_resolved_only_with_its_last_fault():
    other = finding(subject="node/b")
    opened, partly, wholly = Team().watch(60, DOWN, other).watch(60, other).watch(60).messages
    assert (partly.resolves, wholly.resolves) == ((), opened.opens)


def drain(status, name="1a2b"):
    return OperationRecord(
        id=name,
        asked_by="ann@desk",
        asked_at=datetime(2026, 1, 1, tzinfo=UTC),
        engine="nomad",
        cluster="one",
        intent=DrainIntent(nodes=(NodeRef("a", "id", None),)),
        terms=OperationOptions(),
        plan=(),
        status=OperationStatus(status),
    )


def test_an_operation_is_told_when_it_begins_stops_and_ends_but_not_when_a_leader_hands_it_over():
    past = drain("done", "old")
    team = Team().watch(5, operations=[past])
    for status, seconds in (("running", 60), ("interrupted", 20), ("running", 60), ("stopped", 60), ("running", 60)):
        team.watch(seconds, operations=[past, drain(status)])
    team.watch(60, operations=[past, drain("done")]).watch(60, operations=[drain("done"), drain("done", "quick")])
    events = ["began", "stopped", "was resumed", "is done", "began and is done"]
    assert team.titles == [f"drain of node/a {event}" for event in events]
    assert team.messages[1].opens == team.messages[2].resolves == ("operation 1a2b",)
    assert "asked by ann on desk" in team.messages[0].body


def test_an_operation_that_nobody_resumes_is_told():
    team = Team().watch(5).watch(5, operations=[drain("running")]).watch(90, operations=[drain("interrupted")])
    assert team.titles[1:] == ["drain of node/a was interrupted"]
