import html
import json
import re
import shlex

import pytest

from muster.app.wiring import Context
from muster.model.engine import ConnectionOptions
from muster.report.html.question import diff_question
from tests.command import muster
from tests.engines.kubernetes.kubectl_json import list_of
from tests.serve.web.fleets import fleet
from tests.serve.web.serving import SILENT_JOB

BUDGET = "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: b}, spec: {maxUnavailable: 1}}"
CONFIG = (
    'version = 1\n[thresholds]\nnode_down = {value = "9m", reason = "Slow."}\n'
    '[[ignore]]\nsubject = "node/w3"\nreason = "Being repaired."\n'
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fleet.json").write_text(json.dumps(list_of(*fleet(down=["w3"]))))
    (tmp_path / "budget.yaml").write_text(BUDGET)
    (tmp_path / "m.toml").write_text(CONFIG)
    return tmp_path


def section(page, name):
    found = page.partition(f'<section id="{name}"')[2].partition("</section>")[0]
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", found)).split())


def report(folder, *words):
    done = muster(*words, "--html", "report.html")
    assert done.exit_code != 2, done.stderr
    return (folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("question", "said"),
    [
        ("check -n default --severity warning", ["namespace default", "severity warning or worse"]),
        ("check --config m.toml", ["node/w3: Being repaired.", "of node/w3 is hidden", "node_down is 9 min"]),
        ("check --with budget.yaml --only-new", ["As if applied budget.yaml", "bring or make worse"]),
        ("forecast w1 --deadline 90s --add-nodes 2 --like w2", ["Deadline 90 s", "2 nodes like w2"]),
        ("forecast --fail --each --by zone --now 2031-01-15T12:00:00Z", ["2031-01-15 12:00:00 UTC"]),
        ("forecast --rolling -l topology.kubernetes.io/zone=b", ["Those with topology.kubernetes.io/zone=b"]),
        ("forecast --spare --deadline none", ["Deadline None"]),
        ("diff fleet.json --config m.toml", ["Compared with fleet.json", "Being repaired."]),
    ],
)
def test_a_report_says_what_was_asked_with_a_command_that_writes_the_same_report(folder, question, said):
    page = report(folder, *question.split(), "--from", "fleet.json", "--complete")
    asked = section(page, "asked")
    for words in (*said, "Source fleet.json", "hold the whole cluster"):
        assert words in asked
    assert report(folder, *shlex.split(asked.partition("Ask again muster")[2].removesuffix("Copy"))) == page


def test_a_report_shows_no_secret_from_its_options(folder):
    (folder / "job.hcl").write_text(
        'variable "db_password" {}\njob "a" {\n group "a" {\n task "a" {\n driver = "raw_exec"\n }\n }\n}\n'
    )
    options = ("--with", "job.hcl", "--var", "db_password=hunter2", "-l", "meta.token!=hunter3")
    page = report(folder, "check", "--from", SILENT_JOB, "--complete", *options)
    assert "db_password=" in section(page, "asked")
    assert "hunter" not in page


def test_a_live_source_is_named_by_its_address_without_credentials(folder):
    cluster = {"name": "c", "cluster": {"server": "http://127.0.0.1:1"}}
    contexts = [{"name": "c", "context": {"cluster": "c"}}]
    (folder / "kube").write_text(json.dumps({"current-context": "c", "clusters": [cluster], "contexts": contexts}))
    environ = {"NOMAD_ADDR": "http://me:hunter2@127.0.0.1:1", "KUBECONFIG": "kube"}
    context = Context(connection=ConnectionOptions(environ=environ), config=folder / "m.toml")
    for engine in ("nomad", "kubernetes"):
        assert diff_question(context, engine, "old").terms["Source"] == ["The live cluster at http://127.0.0.1:1."]


def test_a_report_of_a_large_fleet_names_every_safe_node_and_every_node_with_a_fault(folder):
    (folder / "large.json").write_text(json.dumps(list_of(*fleet(230, down=["w3"]))))
    source = ("--from", "large.json", "--complete")
    forecasts = json.loads(muster("forecast", "--each", "--json", *source).stdout)["forecasts"]
    safe = {forecast["nodes"][0] for forecast in forecasts if forecast["verdict"] == "safe"}
    assert len(safe) > 200
    assert set(re.findall(r"\bw\d+", section(report(folder, "forecast", "--each", *source), "safe"))) == safe
    assert "Down w3" in section(report(folder, "check", *source), "nodes")
