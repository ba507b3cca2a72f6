import json
from pathlib import Path

import pytest

from muster.model.finding_history import FindingHistory
from muster.model.key_value_store import VersionedValue
from muster.serve.history.shared_record import FileRecord, StoreRecord
from muster.serve.notifications.news import Told
from tests.operations.journal.memory_store import MemoryStore
from tests.serve.history.processes import Host

HERE = Path(__file__).parent


@pytest.fixture(params=["file", "store"])
def host(request, tmp_path):
    return Host(tmp_path, MemoryStore() if request.param == "store" else None)


def with_a_dead_node(host):
    host.run(10, process := host.start())
    host.down = "a"
    host.run(10, process)
    return process


def test_it_outlasts_a_restart_and_shows_the_gap(host):
    first = with_a_dead_node(host)
    first.exit()
    host.run(60)
    host.run(5, second := host.start())
    assert second.history.changes == first.history.changes
    assert [(fault.subject, fault.at_least) for fault in second.history.faults] == [("node/a", False)]
    assert [(gap.end - gap.start).seconds for gap in second.history.gaps] == [65]


def test_a_standby_has_the_holders_history_and_takes_over_without_a_gap(host):
    first = with_a_dead_node(host)
    host.run(40, first, second := host.start())
    first.exit()
    host.down = ()
    host.run(10, second)
    second.exit()
    host.run(5, third := host.start())
    assert ([change.change for change in third.history.changes], third.history.gaps) == (["appeared", "cleared"], ())


def test_an_outage_clears_nothing_and_is_a_gap(host):
    process = with_a_dead_node(host)
    process.can_read = False
    host.run(30, process)
    process.can_read = True
    host.run(5, process)
    assert (len(process.history.changes), len(process.history.gaps)) == (1, 1)


def test_two_clusters_at_one_address_have_a_history_each(tmp_path):
    host = Host(tmp_path)
    process = with_a_dead_node(host)
    changes = process.history.changes
    host.cluster, host.down = "two", ()
    host.run(5, process)
    assert process.history.changes == ()
    host.cluster, host.down = "one", "a"
    host.run(5, process)
    assert process.history.changes == changes
    assert not (tmp_path / "state-0" / "journal.db").exists()


@pytest.mark.parametrize(
    ("content", "said"),
    [('{"version": 1, "cont', "is damaged"), ('{"version": 1}', "is damaged"), ('{"version": 2}', "is of version 2")],
)
def test_a_file_that_cannot_be_used_is_logged_once_and_left_alone(content, said, tmp_path):
    host = Host(tmp_path)
    with_a_dead_node(host).exit()
    (path,) = tmp_path.glob("*/*.history.json")
    path.write_text(content)
    host.run(60, process := host.start())
    process.exit()
    (line,) = process.logged("unsaved")
    assert f"{path} {said}" in line
    assert (path.read_text(), len(process.history.faults)) == (content, 1)
    path.unlink()
    host.run(5, process)
    assert (json.loads(path.read_text())["version"], process.cache.history.error) == (1, None)


def test_damage_in_the_store_is_left_alone_and_old_chunks_are_removed(tmp_path):
    host = Host(tmp_path, store := MemoryStore())
    with_a_dead_node(host).exit()
    (key,) = store.versions("history")
    store.values[key] = VersionedValue("1:broken", "x")
    host.run(60, process := host.start())
    assert "is damaged" in process.logged("unsaved")[0]
    assert store.versions("history") == {key: "x"}


def test_a_folder_that_cannot_be_written_leaves_the_history_in_memory(tmp_path):
    host = Host(tmp_path)
    host.down = "a"
    host.run(60, process := host.start(host.config / "journal.db"))
    (line,) = process.logged("unsaved")
    assert ("Cannot write" in line, len(process.history.faults)) == (True, 1)


def test_version_1_can_be_read():
    history = FileRecord(HERE / "history-1.json", FindingHistory).read_if_changed()
    assert [(change.change, change.fault.subject) for change in history.changes] == [("appeared", "node/a")]
    assert (len(history.gaps), list(history.down_nodes), history.faults[0].code) == (1, ["node/a"], "node-down")
    told = FileRecord(HERE / "notifications-1.json", dict[str, Told]).read_if_changed()
    assert (list(told["team"].topics), told["team"].operations) == (["node/a"], {"1a2b": "done"})

    store = MemoryStore()
    stored = json.loads((HERE / "store-1.json").read_text())
    store.values = {key: VersionedValue(value, "1") for key, value in stored.items()}
    assert StoreRecord(store, "history", FindingHistory).read_if_changed() == history
