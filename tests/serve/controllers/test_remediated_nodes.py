"""No controller races a health check that is having a node rebooted."""

from dataclasses import replace

from tests.engines.kubernetes.builders import of
from tests.engines.kubernetes.kubectl_json import with_meta
from tests.engines.kubernetes.rehearsal.harness import machine_for, machine_set
from tests.engines.kubernetes.rules.test_node_remediation import REQUESTED, request
from tests.operations.fleets import Kubernetes, instance
from tests.serve.serve_harness import EVERYTHING, ServeHarness


def fenced(folder):
    return ServeHarness(Kubernetes, folder, fleet={"more": [request("FenceAgentsRemediation", "e", age=0)]})


def test_a_machine_that_a_fence_agent_has_stopped_is_not_repaired(tmp_path):
    harness = fenced(tmp_path)
    harness.cloud.turn_off(instance("e"))
    harness.serve(**EVERYTHING).rounds(5, apart=60)
    assert harness.logged("held") == ["Will not repair e: Fence Agents Remediation is remediating it."]
    assert harness.is_untouched


def test_the_record_of_a_node_that_is_being_remediated_stays(tmp_path):
    harness = fenced(tmp_path)
    harness.terminate("e")
    harness.serve(remove_gone_nodes=True).rounds(3, apart=200)
    assert harness.is_untouched


def test_a_machine_whose_node_was_deleted_for_a_power_cycle_is_not_repaired(tmp_path):
    owner, *machines = machine_set(*map(machine_for, "abcd"), machine_for("e", annotations=REQUESTED))
    pool = [with_meta(owner, name="pool"), *(of("MachineSet", "pool", machine) for machine in machines)]
    harness = ServeHarness(Kubernetes, tmp_path, fleet={"more": pool}, names=None)
    harness.environment = replace(harness.environment, policies={"pool": harness.policy})
    harness.fleet.delete("e")
    harness.serve(**EVERYTHING).rounds(8, apart=60)
    assert harness.logged("held") == ["Will not repair m-e: OpenShift's bare-metal provider is remediating it."]
    assert harness.is_untouched
