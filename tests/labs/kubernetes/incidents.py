"""A small healthy OpenShift cluster, and the incidents that befall it."""

from tests.labs.kubernetes import machines, objects, signing_requests
from tests.labs.kubernetes.lab import Lab
from tests.labs.processes import wait_for

MONITORING = "openshift-monitoring"
MASTERS = ["master-0", "master-1", "master-2"]
WORKERS = ["worker-a", "worker-b", "worker-c"]
SPARES = ["ssd-1", "ssd-2", "ssd-3", "ssd-4"]
OLD_RELEASE = (4, 3)
"""The last whose Machine controller is held by a missing Node or a dead one."""
KUBELETS = {OLD_RELEASE: "v1.16.2", (4, 18): "v1.31.6"}


def openshift_lab(folder):
    return Lab(folder, openshift=True, node_grace=8)


def machine_name(node):
    return f"demo-{node}"


def machine_of(lab, node):
    return lab.api.get("Machine", machine_name(node), machines.NAMESPACE)


def healthy_cluster(lab):
    """Three masters and three workers, with one Alertmanager on each worker."""
    lab.reset()
    _add_masters(lab)
    add_machine_set(lab, "workers", WORKERS)
    for node in WORKERS:
        lab.approve(lab.bootstrapper().api.create(signing_requests.client(f"csr-client-{node}", node)))
        lab.approve(lab.node_user(node).api.create(signing_requests.serving(f"csr-serving-{node}", node)))
    local = {"volumes": [{"name": "data", "emptyDir": {}}], "requests": {"cpu": "100m", "memory": "200Mi"}}
    tokenless = {"automountServiceAccountToken": False}
    apart = objects.one_per_host("alertmanager")
    lab.create(
        objects.workload("StatefulSet", "alertmanager", MONITORING, 3, affinity=apart, **local, **tokenless),
        objects.workload("Deployment", "prometheus-adapter", MONITORING, 3, **local, **tokenless),
        objects.workload("DaemonSet", "node-exporter", MONITORING, **tokenless),
    )
    for app in ("alertmanager", "prometheus-adapter", "node-exporter"):
        lab.wait_until_ready(app, 3)


def set_release(lab, release):
    """Has every kubelet report the version that this release of OpenShift ships."""
    for node in lab.api.list("Node"):
        lab.api.patch(node, {"status": {"nodeInfo": {"kubeletVersion": KUBELETS[release]}}}, "status")


def scale_up(lab):
    add_machine_set(lab, "ssd", SPARES)
    lab.wait_until_ready("node-exporter", len(WORKERS + SPARES))


def add_worker(lab, name):
    add_machine_set(lab, "more-workers", [name])
    lab.wait_until_ready("node-exporter", len(WORKERS) + 1)


def scale_down_leaving_machines(lab):
    """The Nodes go first. Before OpenShift 4.4 the Machines then wait for ever to drain them."""
    lab.api.patch(machines.machine_set("ssd", 0), {"spec": {"replicas": 0}})
    for node in SPARES:
        delete_machine(lab, node)
        lab.kubelets.kill(node)
        lab.api.delete(objects.node(node))

    def collect_pods():
        # The controller manager does the same, but only after a minute.
        left = [pod for pod in lab.pods("node-exporter") if pod["spec"].get("nodeName") not in WORKERS]
        for pod in left:
            lab.api.delete(pod, gracePeriodSeconds=0)
        return not left

    wait_for(collect_pods, "the pods of the deleted nodes to go")


def delete_machine(lab, node):
    machine = machine_of(lab, node)
    lab.api.delete(machine)
    lab.api.patch(machine, {"status": {"phase": "Deleting"}}, "status")


def drain(lab, node, timeout=60):
    flags = ["--ignore-daemonsets", "--delete-emptydir-data", f"--timeout={timeout}s"]
    return lab.kubectl("drain", node, *flags, check=False)


def lose_kubelet(lab, node):
    lab.kubelets.kill(node)

    def is_unreachable():
        taints = lab.api.get("Node", node)["spec"].get("taints", ())
        return any(taint["key"] == "node.kubernetes.io/unreachable" for taint in taints)

    wait_for(is_unreachable, f"the controller manager to miss {node}")


def drain_dead_node(lab, node):
    """Starts a drain that cannot end, and returns the pods that it leaves terminating."""
    evicted = [
        pod["metadata"]["name"]
        for pod in lab.pods("alertmanager") + lab.pods("prometheus-adapter")
        if pod["spec"]["nodeName"] == node
    ]

    def hangs_with_all_evicted():
        # On a busy machine kubectl can give up before it has asked for every eviction.
        assert drain(lab, node, timeout=1).returncode == 1
        return all("deletionTimestamp" in lab.api.get("Pod", name, MONITORING)["metadata"] for name in evicted)

    wait_for(hangs_with_all_evicted, f"the pods of {node} to be evicted")
    lab.wait_until_ready("prometheus-adapter", 3)
    return evicted


def request_serving_certificate(lab, node, extra_hosts=()):
    """Files the request `csr-pending`, as the node's only serving request."""
    lab.kubectl("delete", "csr", f"csr-serving-{node}")
    lab.node_user(node).api.create(signing_requests.serving("csr-pending", node, extra_hosts))


def _add_masters(lab):
    role = "node-role.kubernetes.io/master"
    hooks = {"preDrain": [{"name": "EtcdQuorumOperator", "owner": "clusteroperator/etcd"}]}
    held = {"type": "Drainable", "status": "False", "reason": "HookPresent", "severity": "Warning"}
    for node in _add_nodes(lab, MASTERS, role, taints=[{"key": role, "effect": "NoSchedule"}]):
        machine = machines.machine(machine_name(node["metadata"]["name"]), node, "master", lifecycleHooks=hooks)
        machine["status"]["conditions"] = [held]
        lab.create(machine)


def add_machine_set(lab, name, nodes):
    owner = lab.create(machines.machine_set(name, len(nodes)))
    labels = owner["spec"]["selector"]["matchLabels"]
    for node in _add_nodes(lab, nodes, "node-role.kubernetes.io/worker"):
        machine = machines.machine(machine_name(node["metadata"]["name"]), node, labels=labels)
        lab.create(objects.owned_by(owner, machine))


def _add_nodes(lab, names, role, **spec):
    nodes = [objects.node(name, {role: ""}, providerID=machines.provider_id(name), **spec) for name in names]
    for name, node in zip(names, nodes, strict=True):
        node["metadata"]["annotations"] = {f"{machines.GROUP}/machine": f"{machines.NAMESPACE}/{machine_name(name)}"}
    return lab.add_nodes(*nodes)
