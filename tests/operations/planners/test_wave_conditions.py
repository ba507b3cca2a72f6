"""`maintain --window` and `--gate`, on a simulated clock."""

import dataclasses
from contextlib import suppress
from datetime import timedelta

import msgspec
import pytest

from muster.model.errors import ClusterError, StepRefusedError
from muster.model.intent import DrainIntent, MaintainIntent
from muster.model.journal import OperationStatus
from muster.model.note import ConditionsSet, WaveStarted
from muster.model.observation import Cordoned
from muster.model.step import Cordon, Evict, RunCommand, RunGates, SetNodeLock
from muster.model.window import Window, open_window
from tests.operations.harness import Killed, OperationHarness, at_moment, die, nothing

DONE, STOPPED = OperationStatus.DONE, OperationStatus.STOPPED
MINUTE = timedelta(minutes=1)


class Unattended(OperationHarness):
    """Its windows are given in minutes from now, and `gate` takes the place of the operator's gates."""

    def __init__(self, engine, *hours, gates=("check --token s3cret",)):
        super().__init__(engine({"db": "abc"}))
        self.let_pass(60 - self.truth.now.second)
        self.start, self.gate, self.gates = self.truth.now, nothing, gates
        minute = self.start.hour * 60 + self.start.minute
        self.windows = tuple(Window(tuple(range(7)), (minute + a) % 1440, (minute + b) % 1440, "UTC") for a, b in hours)
        self.environment = dataclasses.replace(self.environment, run_command=self._run)
        self.runner = self.operator("ann")

    def _run(self, step, timeout):
        if isinstance(step, RunGates):
            self.write(step, self.gate)
        else:
            self._run_command(step, timeout)

    def words(self, names="ab"):
        return MaintainIntent, names, "reboot", True, self.windows, self.gates

    def maintain(self, names="ab", **terms):
        return self.run(*self.words(names), **terms)

    def resume(self):
        return self.runner.resume(self.runner.journal.records()[-1], self)

    @property
    def minutes(self):
        return (self.truth.now - self.start) / MINUTE

    @property
    def is_untouched(self):
        return all(not node.lock and node.cordoned is Cordoned.NO for node in map(self.node, "abc"))

    def entries(self, kind):
        journal = self.runner.journal
        return [entry for entry in journal.entries(journal.records()[-1].id) if isinstance(entry.act, kind)]

    def times(self, kind):
        return [int((entry.at - self.start) / MINUTE) for entry in self.entries(kind)]

    def fail_until(self, minutes):
        def gate():
            if self.minutes < minutes:
                raise StepRefusedError("Gate 1 exited with status 3.")

        self.gate = gate

    def report_waiting(self, reasons):
        super().report_waiting(reasons)
        assert self.is_untouched or "the window" not in reasons[0]


def test_a_wave_that_has_begun_finishes_and_the_next_waits_for_longer_than_the_deadline(engine):
    harness = Unattended(engine, (10, 11), (30, 40), gates=())
    harness.at(Evict, lambda: harness.let_pass(70))
    record = harness.maintain(deadline=5 * MINUTE)
    assert (record.status, harness.times(Cordon)) == (DONE, [10, 30])
    assert harness.times(RunCommand)[0] >= 11
    first, second = (f"{harness.start + minutes * MINUTE:%a %Y-%m-%d %H:%M} UTC" for minutes in (10, 30))
    assert f"The first window opens on {first}." in record.plan
    assert f"the window, which opens on {second}" in harness.awaited


def test_what_changed_during_the_wait_is_forecast_before_anything_is_evicted(engine):
    harness = Unattended(engine, (20, 40))
    proposal = harness.propose(*harness.words("a"))
    harness.on_wait = at_moment(1, lambda: harness.rehearsal.power_off(harness.node("e").ref))
    assert harness.runner.begin(proposal, harness).status is STOPPED
    assert (harness.wrote(Cordon, Evict), harness.is_untouched) == ([], True)


def test_an_outage_during_the_wait_does_not_stop_it(engine):
    def read():
        if 1 < harness.minutes < 18:
            raise ClusterError("No answer.")

    harness = Unattended(engine, (20, 40))
    harness.on_read = read
    assert harness.maintain().status is DONE


def test_the_wait_can_be_interrupted_resumed_and_cancelled(engine):
    def interrupt():
        raise KeyboardInterrupt

    harness = Unattended(engine, (600, 660))
    journal, harness.on_wait = harness.runner.journal, at_moment(3, interrupt)
    with pytest.raises(KeyboardInterrupt):
        harness.maintain()
    assert journal.records()[-1].status is STOPPED
    harness.on_wait = at_moment(3, lambda: journal.ask_to_cancel(journal.records()[-1].id))
    assert (harness.resume().status, harness.written) == (OperationStatus.CANCELLED, [])
    assert harness.minutes < 2


def test_each_wave_has_one_run_of_the_gates_which_is_told_its_nodes(engine):
    harness = Unattended(engine)
    record = harness.maintain()
    steps = harness.wrote(RunGates, Cordon)
    assert [type(step) for step in steps] == [RunGates, Cordon] * 2
    assert [step.nodes for step in steps[::2]] == [(step.node,) for step in steps[1::2]]
    assert b"s3cret" not in msgspec.json.encode([record.plan, harness.runner.journal.entries(record.id)])


def test_a_failing_gate_stops_it_at_the_deadline_whatever_is_accepted_and_a_resume_goes_on(engine):
    harness = Unattended(engine)
    harness.fail_until(15)
    record = harness.maintain(deadline=10 * MINUTE, accept=("unknown", "hang", "deadline", "gate"))
    assert (record.status, int(harness.minutes), harness.wrote(SetNodeLock, Cordon)) == (STOPPED, 10, [])
    assert "Gate 1 exited with status 3" in record.summary
    assert 5 < len(harness.entries(RunGates)) < 25
    assert harness.resume().status is DONE


def test_the_gates_and_the_drain_of_each_wave_have_a_whole_deadline(engine):
    def after(step):
        if isinstance(step, RunCommand):
            harness.let_pass(6 * 60)
            harness.fail_until(harness.minutes + 8)

    harness = Unattended(engine)
    harness.fail_until(8)
    harness.after = after
    assert harness.maintain(deadline=10 * MINUTE).status is DONE


def test_a_gate_that_passes_only_once_the_window_has_closed_begins_no_wave(engine):
    harness = Unattended(engine, (0, 2), (20, 30))
    harness.fail_until(3)
    assert (harness.maintain("a").status, harness.times(WaveStarted)) == (DONE, [20])
    harness = Unattended(engine, (0, 2), (20, 30))
    harness.gate = at_moment(0, lambda: harness.let_pass(130))
    assert (harness.maintain("a").status, harness.times(RunGates), harness.times(Cordon)) == (DONE, [2, 20], [20])


def test_a_gate_that_fails_in_every_window_uses_up_the_deadline_in_the_end(engine):
    harness = Unattended(engine, (0, 2), (10, 12), (20, 22))
    harness.fail_until(60)
    assert (harness.maintain().status, harness.minutes < 13) == (STOPPED, True)


def test_a_slow_gate_passes(engine):
    harness = Unattended(engine)
    harness.gate = lambda: harness.let_pass(100)
    assert (harness.maintain("a").status, len(harness.wrote(RunGates))) == (DONE, 1)


def test_a_pass_that_has_grown_old_allows_no_cordon(engine):
    harness = Unattended(engine)
    harness.at(SetNodeLock, lambda: (harness.let_pass(61), harness.fail_until(60)))
    assert (harness.maintain("a").status, harness.wrote(Cordon), harness.is_untouched) == (STOPPED, [], True)


def test_a_pass_from_before_a_wait_allows_no_cordon(engine):
    harness = Unattended(engine)
    proposal = harness.propose(*harness.words("a"))
    with suppress(Killed):
        harness.at(SetNodeLock, die)
        harness.run(DrainIntent, "a", runner=harness.operator("bob"))
    harness.at(RunGates, lambda: harness.fail_until(60))
    assert (harness.runner.begin(proposal, harness).status, harness.wrote(Cordon)) == (STOPPED, [])
    assert harness.times(RunGates)[:2] == [0, 0]


def test_a_wave_that_is_not_cordoned_when_the_window_closes_is_given_up(engine):
    harness = Unattended(engine, (0, 1), (10, 20), gates=())
    harness.at(SetNodeLock, lambda: harness.let_pass(61))
    assert (harness.maintain("a").status, harness.times(Cordon)) == (DONE, [10])


def test_a_wave_that_misses_three_windows_in_a_row_stops_it(engine):
    harness = Unattended(engine, (0, 1), (5, 6), (10, 11), (15, 30), gates=())
    harness.after = lambda step: isinstance(step, SetNodeLock) and harness.let_pass(61)
    record = harness.maintain("a")
    assert (record.status, harness.times(WaveStarted), harness.is_untouched) == (STOPPED, [0, 5, 10], True)
    assert "3 times in a row" in record.summary
    harness.after = lambda step: None
    assert harness.resume().status is DONE


def test_a_wave_that_has_evicted_is_finished_by_a_resume_whatever_the_window_and_the_gates_say(engine):
    harness = Unattended(engine, (0, 1))
    harness.run_until(Evict, *harness.words("a"))
    harness.let_pass(120)
    harness.fail_until(60)
    assert (harness.resume().status, harness.minutes < 10) == (DONE, True)


def test_the_journal_has_an_entry_that_an_earlier_release_cannot_read_before_it_has_the_operation(engine, monkeypatch):
    harness = Unattended(engine, (0, 10), gates=())
    proposal = harness.propose(*harness.words())
    monkeypatch.setattr(harness.runner.journal, "save", lambda _: die())
    with pytest.raises(Killed):
        harness.runner.begin(proposal, harness)
    assert [type(entry.act) for entry in harness.runner.journal.entries(proposal.record.id)] == [ConditionsSet]


@pytest.mark.parametrize("away", [0, 130], ids=["resumed-at-once", "resumed-after-the-window"])
def test_killed_at_any_moment_it_cordons_only_in_a_window_and_after_a_pass_of_its_own(engine, away, monkeypatch):
    def run(hook):
        def before(step):
            hook()
            if isinstance(step, Cordon):
                assert open_window(harness.windows, harness.truth.now)
                assert any(isinstance(earlier, RunGates) for earlier in harness.written[inherited:])

        harness, inherited = Unattended(engine, (1, 3), (6, 30)), 0
        harness.before, harness.after = before, hook
        add = harness.runner.journal.add
        monkeypatch.setattr(harness.runner.journal, "add", lambda *words: (hook(), add(*words))[1])
        with suppress(Killed):
            return harness, harness.maintain()
        harness.let_pass(away)
        inherited = len(harness.written)
        return harness, harness.resume() if harness.runner.journal.records() else harness.maintain()

    moments = []
    state = run(lambda *_: moments.append(None))[0].state()
    for moment in range(len(moments)):
        harness, ended = run(at_moment(moment, die))
        assert (ended.status, harness.state(), len(harness.wrote(RunCommand))) == (DONE, state, 2), moment
