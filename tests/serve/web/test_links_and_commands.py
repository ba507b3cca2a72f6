"""Every link of every page leads somewhere, and every `muster` command that a page offers works as it is shown.

The pages are found by crawling, so a new one is covered without being named here. They are told that the files are a
live cluster, so that they offer the commands that write too. With `--from`, each of those is a rehearsal.
"""

import json
import re
import shlex
from contextlib import closing

import pytest
from msgspec.structs import replace

from muster import api
from muster.app.wiring import Context
from muster.cli.main import main
from muster.model.engine import ConnectionOptions
from muster.model.intent import DrainIntent, OperationOptions
from muster.model.journal import OperationStatus
from muster.operations.journal.sqlite import SqliteJournal
from tests.engines.kubernetes.builders import of, terminating
from tests.engines.kubernetes.forecast.fleets import app, bare
from tests.engines.kubernetes.kubectl_json import NOW, lease, list_of, node, with_meta
from tests.engines.nomad import api_json
from tests.labs.kubernetes.objects import budget
from tests.offered_commands import is_for_the_live_cluster, run
from tests.paths import ROOT
from tests.serve.web.crawler import Page, crawl, viewer
from tests.serve.web.fleets import fleet, watched
from tests.serve.web.serving import serve_process
from tests.serve.web.test_pages import fill_books, text

EXAMPLES = {folder.name: folder for folder in sorted(ROOT.glob("src/muster/engines/*/examples/*"))}


def static_pod(name, on):
    owner = {"apiVersion": "v1", "kind": "Node", "name": on, "controller": True}
    return with_meta(bare(name, on), ownerReferences=[owner], annotations={"kubernetes.io/config.mirror": "1"})


def control_plane():
    names = ("m1", "m2", "m3")
    nodes = [node(name, labels={"node-role.kubernetes.io/control-plane": ""}) for name in names]
    return [*nodes, *map(lease, names), *(static_pod(f"etcd-{name}", name) for name in names)]


def clients():
    nodes = [api_json.node(f"c{number}", Datacenter=f"dc{number % 2}") for number in range(1, 5)]
    return {"nodes": nodes}


BUILT = {
    "healthy": lambda: {"dump": list_of(*fleet(4), *control_plane())},
    "troubled": lambda: {
        "dump": list_of(
            *fleet(5, down=["w5"]),
            *app("held", "w2"),
            budget("held", minAvailable=1),
            bare("alone", "w3"),
            terminating(bare("stuck", "w5")),
            bare("orphan", "gone"),
            of("Rollout", "shop", bare("shop-1", "w4")),
        )
    },
    "clients": clients,
    "ghosts": lambda: (
        clients() | {"allocations": [api_json.allocation("a", "c1"), api_json.allocation("b", "gone", NodeName="gone")]}
    ),
}


def write_fleet(folder, name):
    (files := folder / "it's a fleet").mkdir()
    for file, content in BUILT[name]().items():
        (files / f"{file}.json").write_text(json.dumps(content))
    return files, NOW if "dump" in BUILT[name]() else api_json.NOW


def journal_with_a_stopped_drain(path, files, now):
    """Of the node whose drain is safest."""
    snapshot = api.load(files, complete=True, now=now)
    runner = Context(connection=ConnectionOptions(environ={}), is_live=False).rehearsal_runner(snapshot)
    nodes = runner.nodes(api.forecast(snapshot, each=True).forecasts[0].nodes)
    record = runner.propose(DrainIntent(nodes), OperationOptions()).record
    with closing(SqliteJournal(path)) as journal:
        journal.save(replace(record, status=OperationStatus.STOPPED, summary="It was stopped."))
    return path


def failure_of(command, page):
    """An operation must finish, or get as far as a machine that a person must turn off.

    A `fix` may be refused where its page has said so, and how to go on.
    """
    verb, *words = shlex.split(command)[1:]
    if is_for_the_live_cluster(command):
        main.commands[verb].make_context(verb, words)
        return None
    if "--from" not in words:
        return "it lacks the source"
    result = run(shlex.join(("muster", verb, "--json", *words)))
    if result.exit_code not in (0, 1, 3) or "Found nothing" in result.output:
        return result.output
    answer = json.loads(result.stdout)
    if "refusals" not in answer or answer["operations"][0]["status"] in ("done", "cancelled"):
        return None
    if verb == "retire" and "waiting for you to turn off" in answer["operations"][0]["summary"]:
        return None
    if verb == "fix" and f"{command} prints each command" in page.text and "1. " in result.stderr:
        return None
    if verb == "fix" and (flag := re.search(r"or you add (--machine-is-off \S+)\.", page.text)):
        return failure_of(f"{command} {flag[1]}", page) if flag[1] not in command else result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("name", "complete"), [*((name, True) for name in (*EXAMPLES, *BUILT)), ("troubled", False), ("ghosts", False)]
)
def test_every_link_leads_to_a_page_and_every_command_works(tmp_path, name, complete):
    files, now = (EXAMPLES[name], None) if name in EXAMPLES else write_fleet(tmp_path, name)
    state = (
        journal_with_a_stopped_drain(tmp_path / "journal.db", files, now) if name in ("healthy", "clients") else None
    )
    with viewer(files, complete=complete, as_live=True, now=now, state=state) as visitor:
        site = crawl(visitor)
    assert site.broken_links == []
    assert {"/why", "/node", "/forecast"} <= {url.partition("?")[0] for url in site.pages}
    assert site.commands or not complete
    assert not state or any(command.startswith("muster resume") for command in site.commands)
    failures = {f"{command}, on {url}": failure_of(command, site.pages[url]) for command, url in site.commands.items()}
    assert "\n".join(f"{command}: {failure}" for command, failure in failures.items() if failure) == ""


@pytest.mark.parametrize("name", ["orphan-machines", "silent-system-job"])
def test_every_page_of_files_says_how_old_it_is_and_offers_no_drain_but_a_rehearsal(name):
    with viewer(EXAMPLES[name]) as visitor:
        site = crawl(visitor)
    assert [url for url, page in site.pages.items() if page.html and "not live, as of" not in page.html] == []
    assert [command for command in site.commands if re.match("muster drain (?!--dry-run)", command)] == []


def test_a_command_finds_the_files_from_another_folder(tmp_path, monkeypatch):
    files, now = write_fleet(tmp_path, "healthy")
    monkeypatch.chdir(tmp_path)
    with serve_process(tmp_path / "log", "--from", files.name, "--complete", "--now", now.isoformat()) as visitor:
        page = Page(200, visitor.get("/node?name=w1").data.decode(), "")
    monkeypatch.chdir(files)
    assert [failure_of(command, page) for command in page.commands] == [None]


@pytest.mark.parametrize(
    ("name", "chosen", "count"),
    [("healthy", "w1 w2", 2), ("healthy", "-l kubernetes.io/hostname=w1", 1), ("clients", "c1 c2", 2)],
)
def test_the_terminal_and_a_report_offer_the_same_commands_and_they_work(tmp_path, name, chosen, count):
    files, now = write_fleet(tmp_path, name)
    options = ("--from", str(files), "--complete", "--now", now.isoformat(), "--html", str(tmp_path / "report.html"))
    printed = run(f"muster forecast {chosen} {shlex.join(options)}").stdout
    report = Page(200, (tmp_path / "report.html").read_text(), "")
    offered = re.findall("Rehearse: (.*)", printed)
    assert offered == [command for command in report.commands if command.startswith("muster drain")]
    assert [failure_of(command, report) for command in offered] == [None] * count
    assert ("would refuse" in printed, "would refuse" in report.text) == (count > 1, count > 1)


def test_a_node_that_only_an_operation_names_has_a_page():
    with watched(fleet()) as (visitor, cache):
        fill_books(cache, "retired")
        assert crawl(visitor).broken_links == []
        assert re.search("node/retired is not among.*drain node/retired", text(visitor, "/node?name=retired"))


@pytest.mark.parametrize(
    ("nodes", "reason", "commands"),
    [
        ("w1", None, ["w1"]),
        ("w1 w2", "At most 1 of the 4 nodes in worker may be out", ["w1", "--max-out 2 w1 w2"]),
        ("m1 m2", "At most 1 of the 3 nodes in .* may be out", ["m1"]),
    ],
)
def test_a_safe_drain_that_the_brakes_refuse_says_why_and_offers_what_would_run(nodes, reason, commands):
    with watched([*fleet(4), *control_plane()]) as (visitor, _):
        path = "/forecast?" + "&".join(f"node={name}" for name in nodes.split())
        page, words = visitor.get(path).data.decode(), text(visitor, path)
    assert re.findall("<span>Drain</span><code>muster drain ([^<]*)", page) == commands
    assert re.search(f"would refuse.*{reason}", words) if reason else "would refuse" not in words


def test_a_risk_is_offered_only_as_a_rehearsal_and_a_hang_not_at_all():
    with watched([*fleet(), bare("alone", "w3"), *app("held", "w2"), budget("held", minAvailable=1)]) as (visitor, _):
        risky, hanging = (text(visitor, f"/node?name={name}").partition("would refuse")[2] for name in ("w3", "w2"))
    assert re.findall("muster drain .*? w3", risky) == ["muster drain --dry-run --accept lost:pod/default/alone w3"]
    assert ("will hang" in hanging, "muster drain" in hanging) == (True, False)


def test_in_a_very_large_fleet_the_commands_are_a_link_away(monkeypatch):
    monkeypatch.setattr("muster.serve.web.pages._MOST_NODES_WITH_COMMANDS", 1)
    with watched(fleet()) as (visitor, _):
        assert "muster drain" not in text(visitor, "/node?name=w1")
        assert b'href="./forecast?node=w1&amp;commands=1#commands"' in visitor.get("/node?name=w1").data
        assert "muster drain w1" in text(visitor, "/forecast?node=w1&commands=1")
