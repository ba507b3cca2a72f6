"""The command on a real API server and signer, as the account of the manifests that ship."""

import base64
import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from tests.command import muster
from tests.labs.cloud import Cloud
from tests.labs.gce import PROJECT, ZONES, GceLab
from tests.labs.kubernetes import incidents, machines, objects
from tests.labs.kubernetes.lab import Lab
from tests.labs.kubernetes.signing_requests import client, serving
from tests.labs.processes import wait_for
from tests.labs.toml import write_toml
from tests.paths import ROOT

pytestmark = pytest.mark.kubernetes

DEPLOY = ROOT / "deploy"
MANIFESTS = DEPLOY / "serve" / "kubernetes.yaml"
CSR = "CertificateSigningRequest"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab"), openshift=True, scheduler=False) as lab:
        lab.kubectl("apply", "-f", DEPLOY / "kubernetes")
        yield lab


@contextmanager
def serving_process(arguments, log):
    with log.open("w") as file, subprocess.Popen([sys.executable, "-m", "muster.cli", *arguments], stderr=file) as it:
        try:
            yield it
        finally:
            it.kill()


def events(text, name):
    lines = [json.loads(line) for line in text.splitlines(keepends=True) if line.endswith("\n")]
    return [(line["subject"], line["message"]) for line in lines if line["event"] == name]


def decided(lab):
    return {csr["metadata"]["name"]: "certificate" in csr["status"] for csr in lab.api.list(CSR) if csr["status"]}


def wait_until_allowed(user, verb):
    """The authorizer hears of a new binding by a watch."""
    attributes = {"verb": verb, "group": "certificates.k8s.io", "resource": "certificatesigningrequests"}
    path, review = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", {"resourceAttributes": attributes}
    wait_for(lambda: user.api.call("POST", path, {"spec": review})["status"]["allowed"], "the role")


def new_machine(name):
    machine = machines.machine(name, {"metadata": {"name": name, "uid": ""}})
    machine["status"] = {"phase": "Provisioned", "addresses": objects.addresses(name)}
    return machine


def file_mismatches(lab):
    """Gives the words of each one's refusal."""
    bootstrapper, wrong_usage = lab.bootstrapper(), client("usage", "spare")
    wrong_usage["spec"]["usages"].append("server auth")
    with_names = client("names", "other")
    with_names["spec"]["request"] = serving("", "other")["spec"]["request"]
    cases = [
        (lab.node_user("b"), serving("host", "b", ["bank.example.com"]), "bank.example.com, which Machine"),
        (lab.node_user("b"), serving("impostor", "c"), "identity of c, but system:node:b sent it"),
        (lab.node_user("loner"), serving("no-machine", "loner"), "no Machine refers to the node loner"),
        (bootstrapper, client("existing", "c"), "the Node c exists"),
        (bootstrapper, client("stranger", "stranger"), "no Machine has the InternalDNS address stranger"),
        (bootstrapper, client("nameless", "localhost"), "no name of its own"),
        (bootstrapper, client("deleted", "doomed"), "is being deleted"),
        (bootstrapper, wrong_usage, "its usages"),
        (bootstrapper, with_names, "a client certificate has none"),
        (lab.node_user("c"), client("not-bootstrapper", "spare"), "identity of spare, but system:node:c sent it"),
    ]
    return {f"csr/{user.api.create(request)['metadata']['name']}": words for user, request, words in cases}


def test_the_manifests_pass_the_servers_own_checks(lab):
    lab.kubectl("label", "namespace", "muster", "pod-security.kubernetes.io/warn=restricted")
    done = lab.kubectl("apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", MANIFESTS)
    assert "deployment.apps/muster created" in done.stdout


def test_matching_requests_are_issued_and_each_mismatch_is_refused_once_with_its_reason(lab, tmp_path):
    lab.kubectl("apply", "-f", MANIFESTS)
    shipped = base64.b64decode(
        lab.kubectl("get", "secret", "-n", "muster", "muster-config", "-o", "jsonpath={.data.*}").stdout
    )
    config, log = tmp_path / "muster.toml", tmp_path / "log"
    config.write_text(shipped.decode().replace("certificates = false", 'certificates = true\ninterval = "1s"'))
    incidents.add_machine_set(lab, "workers", "abc")
    lab.add_nodes(objects.node("loner"))
    lab.api.delete(lab.create(*map(new_machine, ("fresh", "spare", "doomed"))))
    mismatches = file_mismatches(lab)
    lab.node_user("a").api.create(serving("good-serving", "a"))
    account = lab.service_account("muster", "muster")
    arguments = ["serve", "--kubeconfig", str(account.kubeconfig), "--config", str(config)]

    wait_until_allowed(account, "list")
    rehearsal = muster(*arguments, "--dry-run")
    assert events(rehearsal.stderr, "step") == [("certificates", "approve csr/good-serving")]
    assert (rehearsal.exit_code, decided(lab)) == (0, {})

    with serving_process(arguments, log) as process:
        wait_for(lambda: decided(lab).get("good-serving"), "the serving certificate")
        lab.bootstrapper().api.create(client("good-client", "fresh"))
        wait_for(lambda: decided(lab).get("good-client"), "the client certificate")
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0

    assert decided(lab) == {"good-serving": True, "good-client": True}
    # The work item may be refused too, if a request is signed between its read and its plan.
    refusals = [event for event in events(log.read_text(), "refused") if event[0] != "certificates"]
    assert sorted(subject for subject, _ in refusals) == sorted(mismatches)
    assert [(subject, why) for subject, why in refusals if mismatches[subject] not in why] == []
    # Threads that nothing waits for may still log after it.
    assert len(events(log.read_text(), "exiting")) == 1


def test_a_providers_machine_verifies_a_request_where_there_are_no_machines(lab, tmp_path):
    lab.reset()
    cluster = "kubernetes/" + lab.api.get("Namespace", "kube-system")["metadata"]["uid"]
    config, log = tmp_path / "muster.toml", tmp_path / "log"
    claims = {"a": "cloud://a", "b": "cloud://b", "off": "cloud://off", "liar": "cloud://new", "alien": "cloud://x"}
    lab.add_nodes(objects.node("bare"), *(objects.node(name, providerID=claim) for name, claim in claims.items()))
    joiner = lab.control_plane.certificate_user("system:bootstrap:abcdef", "system:bootstrappers")
    lab.kubectl(
        "create", "clusterrolebinding", "join", "--clusterrole=system:node-bootstrapper", "--group=system:bootstrappers"
    )
    wait_until_allowed(joiner, "create")
    cases = [
        (lab.node_user("b"), serving("moved", "b"), f"asks for {objects.address_of('b')}, which cloud://b does not"),
        (lab.node_user("off"), serving("off", "off"), "cloud://off is stopped"),
        (lab.node_user("liar"), serving("liar", "liar"), "runs on cloud://new, which does not have that name"),
        (lab.node_user("alien"), serving("alien", "alien"), "no set that could be read has cloud://x"),
        (lab.node_user("bare"), serving("bare", "bare"), "reports no provider ID"),
        (lab.node_user("b"), serving("impostor", "a"), "identity of a, but system:node:b sent it"),
        (joiner, client("stranger", "stranger"), "no machine of a set has the name stranger"),
        (joiner, client("taken", "new"), "is the node liar already"),
        (joiner, client("existing", "b"), "has not approved it"),
    ]
    mismatches = {f"csr/{user.api.create(request)['metadata']['name']}": words for user, request, words in cases}
    lab.node_user("a").api.create(serving("good-serving", "a"))
    joiner.api.create(client("good-client", "fresh"))

    with Cloud() as cloud:
        for name in ("a", "b", "off", "new", "fresh"):
            cloud.machines[f"cloud://{name}"] = {
                "id": f"cloud://{name}",
                "name": name,
                "power": "stopped" if name == "off" else "running",
                "tags": {"cluster": cluster, "set": "web", "token": name, "edition": "1"},
                "launched_at": (datetime.now(UTC) - timedelta(minutes=5)).isoformat(),
                "addresses": [] if name == "b" else [objects.address_of(name)],
            }
        document = {"version": 1, "serve": {"approve_certificates": True, "interval": "1s"}}
        sets = {"web": {"provider": "lab", "template": cloud.template}}
        write_toml(config, document | {"providers": {"lab": cloud.provider}, "sets": sets})
        arguments = ["--kubeconfig", str(lab.kubeconfig), "--config", str(config), "--state", str(tmp_path / "db")]
        with serving_process(["serve", *arguments], log):
            wait_for(lambda: sum(decided(lab).values()) >= 2 and events(log.read_text(), "done"), "the certificates")

    assert decided(lab) == {"good-serving": True, "good-client": True}
    # A round for which the provider was too slow gives another reason.
    refusals = events(log.read_text(), "refused")
    assert {subject for subject, why in refusals if subject in mismatches and mismatches[subject] in why} == set(
        mismatches
    )


def test_the_addresses_of_a_compute_engine_instance_verify_its_requests(lab, tmp_path):
    lab.reset()
    config, log = tmp_path / "muster.toml", tmp_path / "log"
    with GceLab() as gce:
        gce.template()
        gce.group(zone=ZONES[0], size=1)
        [(instance, found)] = gce.instances.items()
        name = f"{found['name']}.c.{PROJECT}.internal"
        found["networkInterfaces"][0]["networkIP"] = objects.address_of(name)
        node, foreign = objects.node(name, providerID=instance), f"{found['name']}.c.other.internal"
        node["status"]["addresses"] += [{"type": "InternalDNS", "address": dns} for dns in (found["name"], foreign)]
        lab.add_nodes(node)
        lab.node_user(name).api.create(serving("foreign", name, [foreign]))
        lab.node_user(name).api.create(serving("own", name, [found["name"]]))
        document = {"version": 1, "serve": {"approve_certificates": True, "interval": "1s"}}
        sets = {"web": {"provider": "lab", "template": {"group": "web", "zone": ZONES[0]}}}
        write_toml(config, document | {"providers": {"lab": gce.provider}, "sets": sets})
        arguments = ["--kubeconfig", str(lab.kubeconfig), "--config", str(config), "--state", str(tmp_path / "db")]
        with serving_process(["serve", *arguments], log):
            wait_for(lambda: decided(lab).get("own") and f"{foreign}, which gce:" in log.read_text(), "both verdicts")
    assert decided(lab) == {"own": True}
