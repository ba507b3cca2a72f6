"""A stand-in for OpenShift's Machine and MachineSet controllers. A set grows only if its template has a spec.

It plays a given release. Before 4.4 a missing Node holds a deletion for ever, and so does a pod that cannot finish
terminating on an unreachable one.
"""

import contextlib
import itertools
import math
import threading
from datetime import UTC, datetime, timedelta

from tests.labs.kubernetes import machines, objects
from tests.labs.kubernetes.api import ApiError, path
from tests.labs.kubernetes.machines import GROUP, NAMESPACE

SKIP_DRAIN = f"{GROUP}/exclude-node-draining"
DELETE_FIRST = f"{GROUP}/delete-machine"
OLD_DELETE_FIRST = f"{GROUP}/cluster-api-delete-machine"
_TRY_AGAIN = (404, 409, 429)


class MachineController:
    """`destroyed` holds each node whose instance it terminated, with the pods that were left there.

    `release` is OpenShift's. `webhook` turns a template's provider spec into that of a new Machine.
    """

    def __init__(self, lab, release=(4, 18), webhook=lambda value: value):
        self._release = release
        self._webhook = webhook
        self._api = lab.api
        self._now = lab.now
        self._kubelets = lab.kubelets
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

    def _run(self):
        try:
            while not self._stopped.wait(0.2):
                for machine_set in self._api.list("MachineSet"):
                    with _unless_overtaken():
                        self._resize(machine_set)
                for machine in filter(objects.is_terminating, self._api.list("Machine")):
                    with _unless_overtaken():
                        if not _is_paused(machine):
                            self._finalize(machine)
        except Exception as error:
            self._failure = error

    def _resize(self, machine_set):
        """As pkg/controller/machineset/controller.go of openshift/machine-api-operator does."""
        if _is_paused(machine_set) or objects.is_terminating(machine_set):
            return
        members = [machine for machine in self._api.list("Machine", NAMESPACE) if _counts(machine_set, machine)]
        for orphan in itertools.filterfalse(objects.owner_of, members):
            owners = objects.owned_by(machine_set, {"metadata": {}})["metadata"]["ownerReferences"]
            self._api.patch(orphan, {"metadata": {"ownerReferences": owners}})
        members.sort(key=lambda machine: self._priority(machine_set["spec"].get("deletePolicy"), machine), reverse=True)
        surplus = len(members) - machine_set["spec"]["replicas"]
        for machine in members[: max(0, surplus)]:
            self._api.delete(machine)
        for _ in range(-surplus if "spec" in machine_set["spec"]["template"] else 0):
            self._provision(machine_set)

    def _priority(self, policy, machine):
        """As delete_policy.go beside it does. Before 4.14, great age ties with an annotation under Oldest."""
        status, keys = machine.get("status", {}), [OLD_DELETE_FIRST, *[DELETE_FIRST] * (self._release >= (4, 12))]
        if any(map(_annotations(machine).get, keys)) or status.keys() & {"errorReason", "errorMessage"}:
            return 100
        if policy not in ("Oldest", "Newest"):
            return 20 if "nodeRef" in status else 40
        days = (datetime.now(UTC) - datetime.fromisoformat(machine["metadata"]["creationTimestamp"])) / timedelta(
            days=1
        )
        most, scale = (50, 100) if self._release >= (4, 14) else (100, 10)
        by_age = most * (1 - math.exp(-days / scale))
        return by_age if policy == "Oldest" else 100 - by_age

    def _provision(self, machine_set):
        template, name = machine_set["spec"]["template"], f"{machine_set['metadata']['name']}-{next(self._serials)}"
        spec = dict(template["spec"])
        if "providerSpec" in spec:
            spec["providerSpec"] = {"value": self._webhook(spec["providerSpec"]["value"])}
        node = objects.node(name, providerID=machines.provider_id(name))
        node["metadata"]["labels"] |= spec.get("metadata", {}).get("labels", {})
        machine = machines.machine(name, self._kubelets.register(node), labels=template["metadata"]["labels"], **spec)
        self._api.create(objects.owned_by(machine_set, machine))

    def _finalize(self, machine):
        """In OpenShift's order: pre-drain hooks, drain, pre-terminate hooks, instance, Node, finalizer."""
        name = machine["status"]["nodeRef"]["name"]
        hooks = machine["spec"].get("lifecycleHooks", {}) if self._release >= (4, 10) else {}
        if machine["status"]["phase"] != "Deleting":
            self._api.patch(machine, {"status": {"phase": "Deleting"}}, "status")
        if objects.condition(machine, "Drained").get("status") != "True":
            if SKIP_DRAIN not in _annotations(machine) and (hooks.get("preDrain") or not self._drain(name)):
                return
            if self._release >= (4, 12):
                drained = {"type": "Drained", "status": "True", "lastTransitionTime": objects.timestamp(self._now())}
                conditions = [*machine["status"].get("conditions", ()), drained]
                self._api.patch(machine, {"status": {"conditions": conditions}}, "status")
        if hooks.get("preTerminate"):
            return
        self.destroyed.setdefault(name, [pod["metadata"]["name"] for pod in self._residents(name)])
        self._kubelets.kill(name)
        if node := self._api.get("Node", name):
            self._api.delete(node)
        # The controller manager collects these too, but only after a minute.
        for pod in self._pods_on(name):
            self._api.delete(pod, gracePeriodSeconds=0)
        self._api.patch(machine, {"metadata": {"finalizers": None}})

    def _drain(self, name):
        """As drainNode does, in pkg/controller/machine of openshift/machine-api-operator."""
        is_modern = self._release >= (4, 4)
        if not (node := self._api.get("Node", name)):
            return is_modern
        self._api.patch(node, {"spec": {"unschedulable": True}})
        skips_dead_pods = is_modern and objects.condition(node, "Ready").get("status") == "Unknown"
        awaited = [pod for pod in self._residents(name) if not (skips_dead_pods and _is_overdue(pod))]
        for pod in awaited:
            if skips_dead_pods or not objects.is_terminating(pod):
                meta = {key: pod["metadata"][key] for key in ("name", "namespace")}
                options = {"deleteOptions": {"gracePeriodSeconds": 1}} if skips_dead_pods else {}
                eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": meta, **options}
                self._api.call("POST", path("Pod", meta["name"], meta["namespace"], "eviction"), eviction)
        return not awaited

    def _residents(self, name):
        return [pod for pod in self._pods_on(name) if objects.owner_of(pod).get("kind") != "DaemonSet"]

    def _pods_on(self, name):
        return [pod for pod in self._api.list("Pod") if pod["spec"].get("nodeName") == name]


def _counts(machine_set, machine):
    owner, wanted = objects.owner_of(machine), machine_set["spec"]["selector"]["matchLabels"]
    is_anothers = owner and owner["uid"] != machine_set["metadata"]["uid"]
    is_selected = wanted and wanted.items() <= machine["metadata"].get("labels", {}).items()
    return is_selected and not is_anothers and not objects.is_terminating(machine)


def _is_paused(machine_or_set):
    return machine_or_set.get("status", {}).get("authoritativeAPI", "MachineAPI") != "MachineAPI"


def _is_overdue(pod):
    """By the control plane's clock, which set the time."""
    deleted = pod["metadata"].get("deletionTimestamp")
    return deleted and datetime.now(UTC) - datetime.fromisoformat(deleted) > timedelta(seconds=1)


def _annotations(machine):
    return machine["metadata"].get("annotations", {})


@contextlib.contextmanager
def _unless_overtaken():
    try:
        yield
    except ApiError as error:
        if error.status not in _TRY_AGAIN:
            raise
