"""The two engines behind one face, each with a service. `muster` acts with the rights that ship with it."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import asdict

from tests.engines.nomad.live import muster_user as nomad_operators
from tests.labs.kubernetes import objects
from tests.labs.kubernetes.kubelet_process import kubelet_template
from tests.labs.kubernetes.lab import Lab as KubernetesLab
from tests.labs.kubernetes.muster_user import ROLES, USER, grant_roles
from tests.labs.nomad.lab import Lab as NomadLab
from tests.labs.nomad.machines import client_template
from tests.labs.processes import repeating

_SERVICE = "shop"
_GRACE_SECONDS = 8
"""How long an agent may be silent. It is long enough for a busy machine."""


@contextmanager
def nomad():
    with NomadLab(acl=True, heartbeats=("1s", f"{_GRACE_SECONDS}s")) as lab:
        yield Nomad(lab)


@contextmanager
def kubernetes(*, openshift=False):
    with (
        tempfile.TemporaryDirectory() as folder,
        KubernetesLab(folder, openshift=openshift, node_grace=_GRACE_SECONDS, token_users=[USER]) as lab,
    ):
        lab.kubectl("apply", "-f", ROLES / "journal.yaml")
        lab.kubectl("create", "rolebinding", USER, "--namespace=muster", "--role=muster-journal", f"--user={USER}")
        grant_roles(lab)
        yield Kubernetes(lab)


@contextmanager
def booting(cluster, platform):
    """For instances that run nothing by themselves: each gets an agent for as long as it is on."""
    booted = set()

    def follow():
        running = platform.running()
        for instance in booted - running.keys():
            cluster.kill_agent(instance)
            booted.remove(instance)
        for instance in running.keys() - booted:
            cluster.start_agent(instance, running[instance])
            booted.add(instance)

    with repeating(follow, 0.25):
        yield


class Nomad:
    def __init__(self, lab):
        self.lab = lab
        self.folder = lab.folder
        self.flags = ["--engine", "nomad"]
        # Unless it may read how short the lab's heartbeats are, it waits out the usual ones after each purge.
        policies = nomad_operators.shipped_policies() | {"heartbeats": 'agent { policy = "read" }'}
        token = nomad_operators.token_with(lab, policies)
        self.environment = lab.environment | {"NOMAD_TOKEN": token}
        self.agents = {}
        self._job = nomad_operators.service(_SERVICE)

    def process_template(self):
        return asdict(client_template(self.lab))

    def start_agent(self, instance, name):
        self.agents[instance] = self.lab.add_client(name, wait=False, meta={"muster.instance": instance})

    def kill_agent(self, instance):
        self.agents[instance].kill()

    def nodes(self):
        """The provider ID of each node that has a record."""
        return sorted(self._instance_of(node["ID"]) for node in self.lab.get("/v1/nodes"))

    def cordoned(self):
        return [node["Name"] for node in self.lab.get("/v1/nodes") if node["SchedulingEligibility"] != "eligible"]

    def marks(self):
        """The texts that `muster` keeps beside the nodes that it works on."""
        paths = [variable["Path"] for variable in self.lab.get("/v1/vars?prefix=muster/nodes")]
        return [self.lab.get(f"/v1/var/{path}")["Items"]["value"] for path in paths]

    def deploy(self, count):
        nomad_operators.deploy(self.lab, nomad_operators.service(_SERVICE, count=count))

    def serving(self):
        """The node of each replica that serves."""
        return [allocation["NodeID"] for allocation in nomad_operators.running(self.lab, self._job)]

    def busiest(self):
        """The provider ID of the node with the most replicas."""
        homes = self.serving()
        return self._instance_of(max(homes, key=homes.count))

    def _instance_of(self, node_id):
        return self.lab.get(f"/v1/node/{node_id}")["Meta"]["muster.instance"]


class Kubernetes:
    def __init__(self, lab):
        self.lab = lab
        self.folder = Path(lab.control_plane.folder)
        self.flags = ["--engine", "kubernetes"]
        self.environment = {"KUBECONFIG": str(lab.users[USER].kubeconfig)}
        self._names = {}

    def process_template(self):
        return kubelet_template(self.lab)

    def start_agent(self, instance, name):
        """A kubelet that finds a Node of its name takes that over."""
        if instance in self._names:
            self.lab.kubelets.revive(name)
        else:
            self.lab.kubelets.register(objects.node(name, providerID=instance))
        self._names[instance] = name

    def kill_agent(self, instance):
        self.lab.kubelets.kill(self._names[instance])

    def nodes(self):
        return sorted(node["spec"]["providerID"] for node in self.lab.api.list("Node"))

    def cordoned(self):
        return [node["metadata"]["name"] for node in self.lab.api.list("Node") if node["spec"].get("unschedulable")]

    def marks(self):
        notes = (node["metadata"].get("annotations", {}) for node in self.lab.api.list("Node"))
        return [note["muster/mark"] for note in notes if "muster/mark" in note]

    def deploy(self, count):
        deployment = objects.workload("Deployment", _SERVICE, replicas=count)
        self.lab.create(deployment, objects.budget(_SERVICE, maxUnavailable=1))
        self.lab.wait_until_ready(_SERVICE, count)

    def serving(self):
        pods = self.lab.pods(_SERVICE)
        return [pod["spec"]["nodeName"] for pod in pods if objects.is_ready(pod) and objects.is_active(pod)]

    def busiest(self):
        homes = self.serving()
        return self.lab.api.get("Node", max(homes, key=homes.count))["spec"]["providerID"]
