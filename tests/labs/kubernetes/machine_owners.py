"""The objects of Cluster API and Karpenter, and stand-ins for the controllers that delete their machines.

Cluster API's follow internal/controllers/machineset/machineset_controller.go and machineset_deletion_order.go, and
Karpenter's pkg/controllers/nodeclaim/lifecycle/controller.go. They evict nothing: `destroyed` shows what was left.
"""

import contextlib
import itertools
import threading

from tests.labs.kubernetes import objects
from tests.labs.kubernetes.api import ApiError

GROUP, NAMESPACE, CLUSTER = "cluster.x-k8s.io", "default", "home"
KINDS = ("Cluster", "MachineDeployment", "MachineSet", "Machine")
DELETE_FIRST = f"{GROUP}/delete-machine"
REVISION = "machinedeployment.clusters.x-k8s.io/revision"
TERMINATION = "karpenter.sh/termination"


def instance(name):
    return f"aws:///us-east-2a/i-{name}"


def record(kind, name, version="v1beta2", owner=None, spec=None, status=None, **metadata):
    spec = {**({} if kind == "Cluster" else {"clusterName": CLUSTER}), **(spec or {})}
    made = {"apiVersion": f"{GROUP}/{version}", "kind": kind, "spec": spec, "status": status or {}}
    made["metadata"] = {"name": name, "namespace": NAMESPACE, "uid": f"{kind}-{name}", **metadata}
    return objects.owned_by(owner, made) if owner else made


def machine(name, owner, version="v1beta2", **metadata):
    """Running, with a Node of the same name. v1beta1 keeps the newer conditions apart."""
    unpaused = {"conditions": [{"type": "Paused", "status": "False"}]}
    status = {"phase": "Running", "nodeRef": {"name": name}}
    status |= unpaused if version == "v1beta2" else {"v1beta2": unpaused}
    finalizers = [f"machine.{GROUP}"]
    return record(
        "Machine", name, version, owner, {"providerID": instance(name)}, status, finalizers=finalizers, **metadata
    )


def machine_node(name):
    made = objects.node(name, providerID=instance(name))
    names = {"cluster-name": CLUSTER, "cluster-namespace": NAMESPACE, "machine": name}
    made["metadata"]["annotations"] = {f"{GROUP}/{key}": value for key, value in names.items()}
    return made


def node_claim(name, node, pool="general"):
    steps = [{"type": step, "status": "True"} for step in ("Launched", "Registered", "Initialized", "Ready")]
    status = {"providerID": instance(node), "nodeName": node, "conditions": steps}
    made = objects.manifest("NodeClaim", name, labels={"karpenter.sh/nodepool": pool}, spec={}, status=status)
    made["metadata"]["finalizers"] = [TERMINATION]
    return made


def claimed_node(name, pool="general"):
    made = objects.node(name, {"karpenter.sh/nodepool": pool}, providerID=instance(name))
    made["metadata"]["finalizers"] = [TERMINATION]
    return made


def definitions(version):
    for kind in KINDS:
        made = objects.definition("NodePool")
        plural = f"{kind.lower()}s"
        made["metadata"] = {"name": f"{plural}.{GROUP}", "annotations": {"api-approved.kubernetes.io": "unapproved"}}
        made["spec"] |= {"group": GROUP, "names": {"kind": kind, "plural": plural}}
        made["spec"]["versions"][0]["name"] = version
        yield made
    yield from (objects.definition(kind, scope="Cluster") for kind in ("NodePool", "NodeClaim"))


class MachineOwners:
    """`destroyed` holds each node whose instance was terminated, with the pods that were left there."""

    def __init__(self, lab, version):
        self._api, self._kubelets, self._version = lab.api, lab.kubelets, version
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._failure = None
        self._serials = itertools.count(1)
        self.destroyed = {}

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()
        if self._failure:
            raise self._failure

    def list(self, kind):
        return self._api.call("GET", self._path(kind))["items"]

    def create(self, manifest):
        made = self._api.call("POST", self._path(manifest["kind"]), manifest)
        return self.patch(made, {"status": manifest["status"]}, "status")

    def patch(self, manifest, changes, *subresource):
        target = self._path(manifest["kind"], manifest["metadata"]["name"], *subresource)
        return self._api.call("PATCH", target, changes, "application/merge-patch+json")

    def _path(self, kind, *rest):
        return "/".join(("/apis", GROUP, self._version, "namespaces", NAMESPACE, f"{kind.lower()}s", *rest))

    def _run(self):
        work = (
            (lambda: self.list("MachineDeployment"), self._pass_on_count),
            (lambda: self.list("MachineSet"), self._resize),
            (lambda: filter(objects.is_terminating, self.list("Machine")), self._finalize_machine),
            (lambda: filter(objects.is_terminating, self._api.list("NodeClaim")), self._finalize_claim),
        )
        try:
            while not self._stopped.wait(0.2):
                for listing, reconcile in work:
                    for manifest in listing():
                        with _unless_overtaken():
                            reconcile(manifest)
        except Exception as error:
            self._failure = error

    def _owned(self, kind, owner):
        return [found for found in self.list(kind) if objects.owner_of(found).get("uid") == owner["metadata"]["uid"]]

    def _pass_on_count(self, deployment):
        if deployment["status"].get("observedGeneration") == (generation := deployment["metadata"]["generation"]):
            return
        for machine_set in self._owned("MachineSet", deployment):
            self.patch(machine_set, {"spec": {"replicas": deployment["spec"]["replicas"]}})
            self.patch(deployment, {"status": {"observedGeneration": generation}}, "status")

    def _resize(self, machine_set):
        """It counts the Machines that are being deleted."""
        members = sorted(self._owned("Machine", machine_set), key=self._deletion_order)
        surplus = len(members) - machine_set["spec"]["replicas"]
        for member in members[: max(0, surplus)]:
            self._api.call("DELETE", self._path("Machine", member["metadata"]["name"]))
        for _ in range(-surplus):
            name = f"m{next(self._serials)}"
            self.create(machine(name, machine_set, self._version))
            self._kubelets.register(machine_node(name))
        if machine_set["status"].get("observedGeneration") != (generation := machine_set["metadata"]["generation"]):
            self.patch(machine_set, {"status": {"observedGeneration": generation}}, "status")

    def _deletion_order(self, member):
        """Under Random, which ranked an annotated Machine no higher than an unhealthy one before v1beta2."""
        if objects.is_terminating(member):
            priority = 100
        elif DELETE_FIRST in member["metadata"].get("annotations", {}):
            priority = 80 if self._version == "v1beta2" else 50
        else:
            is_healthy = (
                "nodeRef" in member["status"] and objects.condition(member, "NodeHealthy").get("status") != "False"
            )
            priority = 20 if is_healthy else 50
        return -priority, member["metadata"]["name"]

    def _finalize_machine(self, member):
        self._terminate(member["status"]["nodeRef"]["name"])
        self.patch(member, {"metadata": {"finalizers": None}})

    def _finalize_claim(self, claim):
        """The NodeClaim outlasts its Nodes, by one round."""
        nodes = [
            node for node in self._api.list("Node") if node["spec"].get("providerID") == claim["status"]["providerID"]
        ]
        for node in nodes:
            self._terminate(node["metadata"]["name"])
            self._api.patch(node, {"metadata": {"finalizers": None}})
        if not nodes:
            self._api.patch(claim, {"metadata": {"finalizers": None}})

    def _terminate(self, name):
        pods = [pod for pod in self._api.list("Pod") if pod["spec"].get("nodeName") == name]
        self.destroyed.setdefault(name, [pod["metadata"]["name"] for pod in pods])
        self._kubelets.kill(name)
        if node := self._api.get("Node", name):
            self._api.delete(node)


@contextlib.contextmanager
def _unless_overtaken():
    try:
        yield
    except ApiError as error:
        if error.status not in (404, 409):
            raise
