import html
import re
from datetime import timedelta

import jsonschema
import pytest
from msgspec.structs import replace

from muster.model.intent import DrainIntent
from muster.model.journal import OperationStatus
from muster.model.step import NodeRef
from muster.serve.snapshot_cache import CachedOperation
from tests.engines.kubernetes.kubectl_json import NOW, lease, list_of, node, read
from tests.operations.journal.memory_store import record
from tests.serve.history.processes import Host
from tests.serve.web.fleets import HOSTILE, HOSTILE_AS_TEXT, hostile_fleet
from tests.serve.web.serving import ENDLESS_DRAIN, served


def text_of(visitor, path):
    page = visitor.get(path).data.decode().partition("<main")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


@pytest.fixture
def visitor(tmp_path):
    """a is down from the start and returns unseen. b goes down at 12:10."""
    host = Host(tmp_path)
    host.down = "a"
    host.run(5, process := host.start())
    host.run(585)
    host.down = ()
    host.run(5, process)
    host.down = "b"
    host.run(60, process)
    with served(cache=process.cache) as visitor:
        yield visitor


def test_the_page_lists_changes_and_gaps_newest_first(visitor):
    rows = (
        r"12:10 UTC Appeared node-down on node/b .* 12:09 UTC or earlier Cleared node-down on node/a .* "
        r"Gap Nothing was recorded for 9 min.* 12:00 UTC or earlier Appeared node-down on node/a"
    )
    assert re.search(rows, text_of(visitor, "/history"))


@pytest.mark.parametrize("path", ["/", "/finding?code=node-down&subject=node/b", "/node?name=b", "/why?subject=node/b"])
def test_a_finding_says_since_when(visitor, path):
    assert "Reported since 2025-03-01 12:10 UTC (55 s)" in text_of(visitor, path)


def test_a_finding_of_the_first_reading_is_since_at_least_and_its_name_stays_text(tmp_path):
    process = Host(tmp_path).start()
    process.cache.publish(read(list_of(*hostile_fleet()), complete=True), 0, "kubernetes/one")
    process.recorder.tick()
    with served(cache=process.cache) as visitor:
        assert "Reported since at least 2025-03-01 12:00 UTC" in text_of(visitor, "/")
        assert HOSTILE_AS_TEXT in text_of(visitor, "/history")
        assert HOSTILE[:10] not in visitor.get("/history").data.decode()


def test_the_json_has_the_same_and_fits_the_schema(visitor):
    answer = visitor.get("/api/v1/history").json()
    jsonschema.validate(answer, visitor.get("/api/v1/schema").json())
    since = {"code": "node-down", "subject": "node/b", "since": "2025-03-01T12:10:00Z", "at_least": False}
    assert answer["findings"] == [since]
    assert [change["change"] for change in answer["changes"]] == ["appeared", "cleared", "appeared"]
    assert answer["gaps"] == [{"start": "2025-03-01T12:00:05Z", "end": "2025-03-01T12:09:55Z"}]


def test_files_have_no_history():
    with served(ENDLESS_DRAIN) as visitor:
        assert "Reported since" not in text_of(visitor, "/")
        assert "Files have no history" in text_of(visitor, "/history")
        assert visitor.get("/api/v1/history").status == 400


def test_it_has_the_days_operations_and_a_death_that_is_no_finding_yet(tmp_path):
    def drained(name, hours):
        made = record(name, intent=DrainIntent((NodeRef(id=name, name=name),)), status=OperationStatus.DONE)
        return CachedOperation(replace(made, asked_at=NOW - timedelta(hours=hours)), ())

    process = Host(tmp_path).start()
    snapshot = read(
        list_of(node("a"), lease("a", 0), node("b", ready="Unknown", since=1), lease("b", 2)), complete=True
    )
    process.cache.publish(snapshot, 0, "kubernetes/one")
    process.cache.operations.publish([drained("old", 25), drained("a", 2)], 0)
    process.recorder.tick()
    with served(cache=process.cache) as visitor:
        page = text_of(visitor, "/history")
    assert "node/b kubelet is silent since 2025-03-01 11:58 UTC" in page
    assert "10:00 UTC Done drain node/a" in page
    assert "node/old" not in page
