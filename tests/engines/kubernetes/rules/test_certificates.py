import pytest

from muster.model.intent import FixIntent
from tests.engines.kubernetes.kubectl_json import check, client_csr, machine, node, serving_csr, told
from tests.engines.kubernetes.rehearsal.harness import RehearsalHarness

OPENSHIFT = (node("a"), machine("m-a", "a"), node("byo"), machine("m-new", "new", joined=False, age=25))
DOTTED = (
    node("a"),
    machine("m-a", "a", status={"addresses": [{"type": "InternalDNS", "address": "A.Corp."}]}),
    machine(
        "m-new", "new", joined=False, age=25, status={"addresses": [{"type": "InternalDNS", "address": "New.Corp."}]}
    ),
)
PLAIN = (node("a"),)
APPROVE = "muster fix csr/c"


@pytest.mark.parametrize(
    ("fleet", "request_", "code"),
    [
        (OPENSHIFT, serving_csr("c", "a"), "csr-awaiting-approval"),
        (OPENSHIFT, serving_csr("c", "a", names=["A"]), "csr-awaiting-approval"),
        (OPENSHIFT, serving_csr("c", "a", names=["a."]), "serving-csr-name-mismatch"),
        (DOTTED, serving_csr("c", "a", names=["a.corp"]), "csr-awaiting-approval"),
        (DOTTED, client_csr("c", "new.corp"), "csr-awaiting-approval"),
        (DOTTED, client_csr("c", "NEW.corp"), "csr-awaiting-approval"),
        (DOTTED, client_csr("c", "new.corp."), "client-csr-unmatched"),
        (DOTTED, client_csr("c", "new"), "client-csr-unmatched"),
        (OPENSHIFT, client_csr("c", "A"), "client-csr-unmatched"),
        (OPENSHIFT, serving_csr("c", "a", signerName=None), "csr-awaiting-approval"),
        (OPENSHIFT, serving_csr("c", "a", names=["a", "192.0.2.7"]), "serving-csr-name-mismatch"),
        (OPENSHIFT, serving_csr("c", "a", names=["a", "a@example.invalid"]), "serving-csr-name-mismatch"),
        (OPENSHIFT, serving_csr("c", "a", username="system:node:byo"), "serving-csr-name-mismatch"),
        (OPENSHIFT, serving_csr("c", "byo"), "serving-csr-no-machine"),
        (OPENSHIFT, serving_csr("c", "a", organization="system:masters"), "csr-pending"),
        (OPENSHIFT, serving_csr("c", "a", usages=["digital signature", "server auth", "client auth"]), "csr-pending"),
        (OPENSHIFT, serving_csr("c", "a", groups=[]), "csr-pending"),
        (OPENSHIFT, serving_csr("c", "a", request="xxxx"), "csr-pending"),
        (OPENSHIFT, client_csr("c", "new"), "csr-awaiting-approval"),
        (OPENSHIFT, client_csr("c", "new", names=["new"]), "csr-pending"),
        (OPENSHIFT, client_csr("c", "new", username="mallory"), "csr-pending"),
        (OPENSHIFT, client_csr("c", "new", age=26), "client-csr-unmatched"),
        (OPENSHIFT, client_csr("c", "stranger"), "client-csr-unmatched"),
        (OPENSHIFT, client_csr("c", "a"), "client-csr-existing-node"),
        (OPENSHIFT, client_csr("c", "a", username="system:node:a"), "csr-pending"),
        (
            [machine("m", "late", joined=False, age=150, status={"phase": ""})],
            client_csr("c", "late"),
            "client-csr-unmatched",
        ),
        ([machine("m", "linked", age=25)], client_csr("c", "linked"), "client-csr-unmatched"),
        ([machine("m", "x", joined=False, age=25, deleting=1)], client_csr("c", "x"), "client-csr-unmatched"),
        (PLAIN, serving_csr("c", "a"), "serving-csr-no-approver"),
        (PLAIN, serving_csr("c", "a", names=["other"]), "serving-csr-name-mismatch"),
        (PLAIN, client_csr("c", "new"), "csr-pending"),
        (PLAIN, client_csr("c", "localhost"), "client-csr-unmatched"),
        (PLAIN, serving_csr("c", "a", decided=["Approved"]), "csr-approved-not-issued"),
        (PLAIN, serving_csr("c", "a", decided=["Approved", "Failed"]), "csr-approved-not-issued"),
        (PLAIN, serving_csr("c", "a", decided=["Denied"]), "csr-approved-not-issued"),
    ],
)
def test_each_cause_has_its_code_and_only_a_vetted_request_is_offered_for_approval(fleet, request_, code):
    (finding,) = check(*fleet, request_).findings
    assert (finding.code, finding.subject) == (code, "csr/c")
    assert finding.remedy.command == (APPROVE if code == "csr-awaiting-approval" else None)
    assert RehearsalHarness(*fleet, request_).propose(FixIntent, "csr/c").may_begin == (code == "csr-awaiting-approval")


@pytest.mark.parametrize(
    "requests",
    [
        [serving_csr("young", "a", age=4)],
        [serving_csr("old", "a"), serving_csr("later", "a", age=10, issued=True)],
        [serving_csr("denied", "a", decided=["Denied"]), serving_csr("later", "a", age=10, issued=True)],
        [serving_csr("leftover", "removed")],
        [serving_csr("being-signed", "a", age=4, decided=["Approved"])],
        [serving_csr("unsigned", "a", signerName="example.invalid/slow", decided=["Approved"])],
        [serving_csr("foreign", "a", signerName="example.invalid/mesh")],
    ],
)
def test_requests_that_no_node_waits_on_are_passed_over(requests):
    assert told(*OPENSHIFT, *requests) == []


def test_a_nodes_repeated_requests_are_one_finding_about_the_newest():
    (finding,) = check(*OPENSHIFT, serving_csr("first", "a", age=16), serving_csr("second", "a", age=1)).findings
    assert finding.subject == "csr/second"
    assert set(finding.related) == {"csr/first", "node/a", "machine/api/m-a"}


@pytest.mark.parametrize(
    ("ready", "ask", "fields", "code"),
    [
        ("True", serving_csr, {}, "serving-csr-no-approver"),
        ("True", serving_csr, {"decided": ["Approved"]}, "csr-approved-not-issued"),
        ("Unknown", client_csr, {}, "client-csr-existing-node"),
    ],
)
def test_nodes_that_wait_for_one_cause_are_one_finding(ready, ask, fields, code):
    fleet = [item for name in "abcde" for item in (node(name, ready), ask(f"c-{name}", name, **fields))]
    (finding,) = check(*fleet).findings
    assert (finding.code, finding.evidence[-1]) == (code, "5 nodes wait for the same reason.")
    assert all(finding.concerns(f"csr/c-{name}") for name in "abcde")


def test_names_that_were_granted_before_are_no_mismatch():
    names = ["a", "192.0.2.7"]
    requests = serving_csr("before", "a", names, age=50, issued=True), serving_csr("c", "a", names)
    assert told(*OPENSHIFT, *requests) == [("csr-pending", "csr/c")]


def test_without_the_machines_the_cause_is_not_guessed():
    answer = check(node("a"), serving_csr("c", "a"), complete=False)
    assert [finding.code for finding in answer.findings] == ["csr-pending"]
    assert "machines" in [unknown.needs for unknown in answer.unknown]


def test_a_request_for_the_name_of_a_ready_node_must_not_be_approved():
    (finding,) = check(*OPENSHIFT, client_csr("c", "a")).findings
    assert finding.remedy.summary.startswith("Do not approve")
