"""Captures the demo's Kubernetes fleets: `tests/labs/isolate python -m tests.labs.kubernetes.capture`."""

import json
import shutil
import tempfile

from tests.labs.kubernetes import incidents
from tests.paths import ROOT

_EXAMPLES = ROOT / "src/muster/engines/kubernetes/examples"
_KINDS = "Node Lease Pod Deployment ReplicaSet StatefulSet DaemonSet Machine MachineSet CertificateSigningRequest"
_NOISE = {"managedFields", "resourceVersion", "extra", "terminationMessagePath", "terminationMessagePolicy"}
_VERSION = {
    "apiVersion": "config.openshift.io/v1",
    "kind": "ClusterVersion",
    "metadata": {"name": "version"},
    "status": {"desired": {"version": "4.3.40"}, "history": [{"state": "Completed", "version": "4.3.40"}]},
}


def orphan_machines(lab):
    incidents.scale_up(lab)
    incidents.scale_down_leaving_machines(lab)
    lab.let_pass(minutes=45)


def endless_drain(lab):
    incidents.request_serving_certificate(lab, "worker-b")
    incidents.lose_kubelet(lab, "worker-c")
    incidents.delete_machine(lab, "worker-c")
    incidents.drain_dead_node(lab, "worker-c")
    lab.let_pass(minutes=25)


def _backdate(lab):
    """The incidents happen only before OpenShift 4.4, which had no lifecycle hooks."""
    incidents.set_release(lab, incidents.OLD_RELEASE)
    for node in incidents.MASTERS:
        machine = incidents.machine_of(lab, node)
        lab.api.patch(machine, {"spec": {"lifecycleHooks": None}})
        lab.api.patch(machine, {"status": {"conditions": None}}, "status")


def _trimmed(value):
    if isinstance(value, dict):
        return {key: _trimmed(inner) for key, inner in value.items() if key not in _NOISE}
    return [_trimmed(inner) for inner in value] if isinstance(value, list) else value


def _save(lab, folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "clusterversion.json").write_text(json.dumps(_VERSION, separators=(",", ":")) + "\n")
    for kind in _KINDS.split():
        # The API server's own Lease, in another namespace, holds this machine's name.
        items = lab.api.list(kind, "kube-node-lease" if kind == "Lease" else None)
        lines = ",\n".join(json.dumps(_trimmed(item), separators=(",", ":")) for item in items)
        (folder / f"{kind.lower()}s.json").write_text(f'{{"apiVersion":"v1","kind":"List","items":[\n{lines}\n]}}\n')


def main():
    with tempfile.TemporaryDirectory() as folder, incidents.openshift_lab(folder) as lab:
        for stage in (orphan_machines, endless_drain):
            incidents.healthy_cluster(lab)
            # They add nothing to the story, and the examples should be small.
            lab.kubectl("delete", "csr", *(f"csr-client-{node}" for node in incidents.WORKERS))
            stage(lab)
            _backdate(lab)
            _save(lab, _EXAMPLES / stage.__name__.replace("_", "-"))


if __name__ == "__main__":
    main()
