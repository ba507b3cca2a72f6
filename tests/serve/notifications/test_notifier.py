import pytest
from msgspec.structs import replace

from muster.model.intent import DrainIntent, ScaleIntent
from muster.model.step import NodeRef
from muster.serve.notifications.delivery import RETRY_SECONDS
from muster.serve.web.metrics import metrics_text
from tests.labs.processes import wait_for
from tests.labs.receivers import SECRET, webhook
from tests.labs.toml import write_toml
from tests.operations.journal.memory_store import MemoryStore
from tests.serve.history.processes import Host
from tests.serve.notifications.test_news import drain

DIED, RETURNED = "node-down appeared on node/a", "node-down cleared on node/a"
OUTAGE = ["the cluster cannot be watched", "the cluster is watched again"]


@pytest.fixture
def hook():
    with webhook() as server:
        yield server


@pytest.fixture(params=["file", "store"])
def host(request, hook, tmp_path):
    return Host(tmp_path, MemoryStore() if request.param == "store" else None, team={"url": hook.url})


def titles(hook):
    return [message["title"].removeprefix("muster: ") for message in hook.received]


def set_readable(host, *processes, is_readable):
    for process in processes:
        process.can_read = is_readable
    if host.store:
        host.store.is_down = not is_readable


def test_two_replicas_send_once_and_what_changed_while_neither_ran_is_sent(host, hook):
    host.down = "a"
    host.run(60, first := host.start(), second := host.start())
    first.exit()
    host.run(60, second)
    second.exit()
    assert titles(hook) == [DIED]
    host.down = ()
    host.run(60, host.start())
    assert titles(hook) == [DIED, RETURNED]


def test_a_sender_that_freezes_is_replaced_and_says_nothing_when_it_wakes(hook, tmp_path):
    host = Host(tmp_path, MemoryStore(), team={"url": hook.url})
    host.down, hook.status = "a", 503
    host.run(40, first := host.start(), second := host.start())
    hook.status = 200
    host.run(80, second)
    host.run(60, first, second)
    assert titles(hook) == [DIED]


def test_a_process_that_only_watches_does_not_keep_another_from_notifying(hook, tmp_path):
    host = Host(tmp_path)
    watcher = host.start()
    watcher.notifier.tick = lambda: None
    write_toml(host.config, {"version": 1, "notify": {"team": {"url": hook.url}}})
    host.down = "a"
    host.run(60, watcher, host.start())
    assert titles(hook) == [DIED]


def test_an_outage_of_minutes_is_told_once_and_so_is_its_end(host, hook):
    host.run(10, first := host.start(), second := host.start())
    set_readable(host, first, second, is_readable=False)
    host.run(120, first, second)
    assert titles(hook) == []
    host.run(300, first, second)
    assert "refuses connections" in hook.received[0]["message"]
    set_readable(host, first, second, is_readable=True)
    host.run(30, second, first)
    assert titles(hook) == OUTAGE


def test_a_restart_does_not_tell_an_outage_again(hook, tmp_path):
    host = Host(tmp_path, team={"url": hook.url})
    for _ in range(2):
        set_readable(host, process := host.start(), is_readable=False)
        host.run(300, process)
        process.exit()
    host.run(10, host.start())
    assert titles(hook) == OUTAGE


def test_a_store_that_refuses_is_told_rather_than_silence(hook, tmp_path):
    host = Host(tmp_path, store := MemoryStore(), team={"url": hook.url})
    store.is_down = True
    host.run(200, host.start())
    assert titles(hook) == OUTAGE[:1]


def test_it_notifies_from_a_folder_that_cannot_be_written(hook, tmp_path):
    host = Host(tmp_path, team={"url": hook.url})
    host.down = "a"
    host.run(120, host.start(host.config / "journal.db"))
    assert titles(hook) == [DIED]


def test_a_receiver_that_hangs_holds_up_no_other_nor_an_exit(hook, tmp_path):
    with webhook() as slow:
        slow.may_answer.clear()
        host = Host(tmp_path, slow={"url": slow.url}, team={"url": hook.url})
        host.down = "a"
        host.run(60, process := host.start(), waits=False)
        wait_for(lambda: hook.received and slow.attempts, "both attempts")
        process.exit()
        assert (titles(hook), len(slow.attempts), slow.received) == ([DIED], 1, [])


def test_a_dead_receiver_shows_in_the_log_and_the_metrics_and_hears_what_is_still_news_once_it_is_back(hook, tmp_path):
    host = Host(tmp_path, team={"url": hook.url})
    host.down, hook.status = "a", 500
    host.run(40, process := host.start())
    for _ in range(len(RETRY_SECONDS)):
        host.clock.let_pass(max(RETRY_SECONDS))
        process.step()
    assert len(hook.attempts) == len(process.logged("undelivered")) <= len(RETRY_SECONDS) + 2
    metrics = metrics_text(process.cache.cached_state()).decode()
    assert 'muster_notifications_total{receiver="team",result="dropped"} 1' in metrics
    assert 'muster_receiver_failing{receiver="team"} 1' in metrics
    assert SECRET not in metrics + str(process.events) + "".join(map(str, tmp_path.glob("state*/*")))
    assert not any(SECRET in path.read_text() for path in tmp_path.glob("state*/*"))
    hook.status = 200
    host.run(60, process)
    assert titles(hook) == [DIED]


def test_without_the_clusters_name_only_operations_that_are_shown_to_be_its_own_are_told(hook, tmp_path):
    def operation(name, cluster, intent, status="running"):
        return replace(drain(status, name), engine="kubernetes", cluster=cluster, intent=intent)

    host = Host(tmp_path, team={"url": hook.url})
    host.operations = [operation("past", "ours", ScaleIntent("web", 2), "done")]
    host.run(10, process := host.start())
    for new in (
        operation("1", "theirs", DrainIntent((NodeRef("b", "two-1"),))),
        operation("2", "ours", DrainIntent((NodeRef("a", "one-0"),))),
        operation("3", "theirs", ScaleIntent("db", 3)),
        operation("4", "ours", ScaleIntent("web", 3)),
    ):
        host.operations.append(new)
        host.run(40, process)
    assert titles(hook) == ["drain of node/a began", "scale of set/web began"]
