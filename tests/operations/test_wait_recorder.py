from contextlib import closing
from random import Random

import pytest
from msgspec.structs import replace

from muster.model.intent import DrainIntent
from muster.model.journal import Resumption
from muster.model.step import Cordon
from muster.operations.journal.cluster_store import StoreJournal
from muster.operations.journal.sqlite import SqliteJournal
from muster.operations.wait_recorder import WaitRecorder
from tests.operations.journal.memory_store import AT, Clock, MemoryStore, entries, record


@pytest.fixture
def store():
    return MemoryStore()


@pytest.fixture
def shared(store):
    return StoreJournal(store, waits=False, timing=Clock().timing)


@pytest.mark.parametrize("kind", ["file", "store"])
def test_the_latest_wait_is_kept_until_the_operation_is_saved_again(kind, shared):
    with closing(SqliteJournal()) as file, (journal := file if kind == "file" else shared).hold("op"):
        journal.save(record("op"))
        recorder = WaitRecorder(journal, "op")
        recorder.record(["web"], AT, 0)
        recorder.record(["db", "db"], AT, 1)
        (stored,) = journal.records()
        assert stored.waiting.reasons == ("db",)
        journal.save(stored)
        assert journal.records() == [record("op")]


@pytest.mark.parametrize("nodes", [40, 400])
def test_no_number_or_length_of_waits_makes_the_store_grow(nodes, store, shared):
    dice, recorder = Random(0), WaitRecorder(shared, "op")
    with shared.hold("op"):
        shared.save(record("op", nodes))
        shared.add("op", entries(80))
        keys = set(store.values)
        for count in range(50):
            recorder.record([dice.randbytes(2000).hex() for _ in range(100)], AT, count)
        waiting = shared.records()[0].waiting
    assert (set(store.values), len(waiting.reasons), waiting.more, waiting.entries) == (keys, 5, 95, 49)


def test_the_same_wait_is_written_once_and_an_outage_stops_nothing(store, shared):
    with shared.hold("op"):
        shared.save(record("op"))
        recorder = WaitRecorder(shared, "op")
        recorder.record(["web"], AT, 0)
        requests = store.requests
        recorder.record(["web"], AT, 0)
        assert store.requests == requests
        store.is_down = True
        recorder.record(["an answer"], AT, 0)
        store.is_down = False
        assert shared.records()[0].waiting.reasons == ("web",)


def test_the_latest_few_who_resumed_an_operation_are_recorded(harness):
    journal = harness.runner.journal
    operation = harness.run_until(Cordon, DrainIntent, ["a"])
    journal.save(replace(operation, resumed=(Resumption("ann", AT, 0),) * 10))
    count = len(journal.entries(operation.id))
    harness.operator("bob", journal).resume(journal.records()[0], harness)
    resumed = journal.records()[0].resumed
    assert (len(resumed), resumed[-1].by, resumed[-1].entries) == (10, "bob", count)
