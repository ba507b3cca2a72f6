"""`--with`, as the command, the HTTP API and Python offer it."""

import json
import shlex

import pytest
from click.testing import CliRunner

from muster import api
from muster.cli.diagnose import check, why
from muster.cli.forecast import forecast
from tests.engines.kubernetes.forecast.fleets import workers
from tests.engines.kubernetes.kubectl_json import lease, list_of
from tests.serve.web.serving import SILENT_JOB, served

COMMANDS = {"check": check, "why": why, "forecast": forecast}
SECRET = "hunter2-do-not-show"
CHART = f"""\
---
# Source: shop/templates/secret.yaml
apiVersion: v1
kind: Secret
metadata: {{name: db}}
stringData: {{password: {SECRET}}}
---
# Source: shop/templates/disabled.yaml
---
# Source: shop/templates/web.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  selector:
    matchLabels: {{app: web}}
  template:
    metadata:
      labels: {{app: web}}
    spec:
      containers:
        - name: web
          image: web:1
          env: [{{name: PASSWORD, value: {SECRET}}}]
          resources:
            requests: {{cpu: 3}}
"""
TOO_MANY = CHART.replace("replicas: 3", "replicas: 4")
JOB = """\
variable "memory" { default = 10 }
job "cache" {
  group "cache" {
    task "cache" {
      driver = "raw_exec"
      resources { memory = var.memory }
    }
  }
}
"""


def run(command, *arguments, stdin=None):
    return CliRunner().invoke(COMMANDS[command], list(map(str, arguments)), input=stdin)


@pytest.fixture
def cluster(tmp_path):
    path = tmp_path / "cluster.json"
    path.write_text(json.dumps(list_of(*workers(), *(lease(f"w{number}") for number in (1, 2, 3)))))
    return path


@pytest.fixture
def given(cluster, tmp_path):
    def options(text, name="chart.yaml"):
        (tmp_path / name).write_text(text)
        return "--from", cluster, "--complete", "--with", tmp_path / name

    return options


def test_the_check_fails_and_the_why_that_it_offers_explains_the_new_workload(given, tmp_path):
    assert run("check", *given(CHART)).exit_code == 0
    failed = run("check", *given(TOO_MANY), "--json", "--html", tmp_path / "report.html")
    (finding,) = json.loads(failed.stdout)["findings"]
    _, command, *arguments = shlex.split(finding["remedy"]["confirm"])
    explained, page = run(command, *arguments), (tmp_path / "report.html").read_text()
    assert (failed.exit_code, explained.exit_code, "deployment/default/web" in explained.stdout) == (1, 1, True)
    assert ("The files bring 1 fault" in page, " is Pending." in page) == (True, True)
    assert SECRET not in failed.stdout + explained.stdout + page


@pytest.mark.parametrize("question", [["w1"], ["--each"], ["--fail", "w1"], ["--rolling"], ["--spare"]])
def test_every_forecast_is_of_the_cluster_with_the_files(given, cluster, question):
    without, answer = (
        run("forecast", *question, "--from", cluster, "--complete"),
        run("forecast", *question, *given(CHART)),
    )
    assert (without.exit_code, "This supposes" in answer.stdout) == (0, True)
    assert "deployment/default/web" in run("forecast", *question, *given(CHART), "--json").stdout


@pytest.mark.parametrize("question", [["w1"], ["--each"], ["--fail", "w1"], ["--rolling"], ["--spare"]])
def test_no_forecast_passes_files_that_leave_a_workload_short(given, question):
    options = given(CHART.replace("cpu: 3", "cpu: 300"))
    answer = run("forecast", *question, *options)
    assert (answer.exit_code, "The files leave deployment/default/web short" in answer.stdout) == (1, True)
    assert json.loads(run("forecast", *question, *options, "--json").stdout)["left_short"] == ["deployment/default/web"]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Error: no such chart\n",
        CHART.replace("  replicas: 3", " replicas: 3\n\tbroken: ["),
        CHART.replace("replicas: 3", "replicas: {{ .Values.replicas }}"),
        CHART.replace(f"password: {SECRET}}}", f"password: '{SECRET}"),
        CHART.replace("apiVersion: apps/v1\nkind: Deployment\n", ""),
    ],
)
def test_a_broken_file_is_an_error_that_names_it_and_quotes_no_secret(given, cluster, tmp_path, text):
    given(text)
    with pytest.raises(api.MusterError, match=r"chart\.yaml") as raised:
        api.check(api.load(cluster, complete=True), with_files=[tmp_path / "chart.yaml"])
    assert SECRET not in str(raised.value)


def test_standard_input_is_read_once(cluster):
    assert run("check", "--from", cluster, "--complete", "--with", "-", stdin=TOO_MANY).exit_code == 1
    assert run("check", "--from", "-", "--with", "-").exit_code == run("check", "--only-new").exit_code == 2


def test_a_job_takes_variables_and_only_new_leaves_out_the_clusters_own_fault(tmp_path):
    (tmp_path / "cache.hcl").write_text(JOB)
    asked = "check", "--from", SILENT_JOB, "--complete", "--with", tmp_path / "cache.hcl"
    more = ([], ["--only-new"], ["--only-new", "--var", "memory=9999999"])
    assert [run(*asked, *options).exit_code for options in more] == [1, 0, 1]


def test_python_and_the_server_give_the_same_answers(given, cluster, tmp_path):
    given(TOO_MANY)
    snapshot, files = api.load(cluster, complete=True), [tmp_path / "chart.yaml"]
    with served(cluster) as server:
        checked = server.get("/api/v1/check", "POST", body=TOO_MANY).json()
        drained = server.get("/api/v1/forecast?node=w1", "POST", body=TOO_MANY).json()
        assert server.findings() == []
        assert server.get("/api/v1/check", "POST", body=str(files[0])).status == 400
    assert checked["change"]["brings"][0]["summary"] == api.check(snapshot, with_files=files).findings[0].summary
    assert drained["forecasts"][0]["verdict"] == api.forecast(snapshot, "w1", with_files=files).forecasts[0].verdict
    assert drained["forecasts"][0]["verdict"] == "costly"


def test_the_server_takes_a_jobs_variables_from_the_request_alone(monkeypatch):
    monkeypatch.setenv("NOMAD_VAR_memory", "9999999")
    with served(SILENT_JOB) as server:
        queries = ("only_new", "only_new&var=memory=9999999")
        answers = [server.get(f"/api/v1/check?{query}", "POST", body=JOB).json() for query in queries]
    assert [len(answer["findings"]) for answer in answers] == [0, 1]


@pytest.mark.parametrize(("question", "key"), [("--rolling", "order"), ("--spare", "spare")])
def test_no_operation_is_offered_for_a_cluster_that_is_only_supposed(given, question, key):
    options = given(CHART.replace("cpu: 3", "cpu: 10m"))
    answer = json.loads(run("forecast", question, *options, "--json").stdout)
    assert (bool(answer["forecasts"][0]["nodes"]), answer[key]["command"]) == (True, None)
    text = run("forecast", question, *options).stdout
    assert ("This supposes" in text, "muster " in text) == (True, False)
