"""A small client for the lab's API server, which shares no code with the product."""

import json
import re
import ssl

import urllib3

_GROUPS = {
    "api/v1": "ConfigMap Event LimitRange Pod PersistentVolumeClaim ReplicationController ResourceQuota Secret "
    "Service ServiceAccount *Namespace *Node *PersistentVolume",
    "apis/admissionregistration.k8s.io/v1": "*MutatingWebhookConfiguration *ValidatingWebhookConfiguration "
    "*ValidatingAdmissionPolicy *ValidatingAdmissionPolicyBinding",
    "apis/apiextensions.k8s.io/v1": "*CustomResourceDefinition",
    "apis/apps/v1": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    "apis/batch/v1": "CronJob Job",
    "apis/certificates.k8s.io/v1": "*CertificateSigningRequest",
    "apis/coordination.k8s.io/v1": "Lease",
    "apis/discovery.k8s.io/v1": "EndpointSlice",
    "apis/machine.openshift.io/v1beta1": "Machine MachineSet",
    "apis/node.k8s.io/v1": "*RuntimeClass",
    "apis/policy/v1": "PodDisruptionBudget",
    "apis/rbac.authorization.k8s.io/v1": "Role RoleBinding *ClusterRole *ClusterRoleBinding",
    "apis/resource.k8s.io/v1": "ResourceClaim ResourceClaimTemplate *DeviceClass *ResourceSlice",
    "apis/scheduling.k8s.io/v1": "*PriorityClass",
    "apis/storage.k8s.io/v1": "CSIStorageCapacity *CSIDriver *CSINode *StorageClass *VolumeAttachment",
    # Those of the stand-ins for operators.
    "apis/apps.kruise.io/v1alpha1": "CloneSet",
    "apis/argoproj.io/v1alpha1": "Workflow",
    "apis/core.strimzi.io/v1beta2": "StrimziPodSet",
    "apis/infrastructure.cluster.x-k8s.io/v1beta1": "Metal3Remediation",
    "apis/karpenter.sh/v1": "*NodeClaim *NodePool",
    "apis/longhorn.io/v1beta2": "InstanceManager Replica Setting Volume",
    "apis/platform.example.com/v1": "WorkerPool",
    "apis/postgresql.cnpg.io/v1": "Cluster",
    "apis/sparkoperator.k8s.io/v1beta2": "SparkApplication",
}
"""The kinds under each root. A star marks a kind that has no namespace."""
_ROOTS = {kind.lstrip("*"): root for root, kinds in _GROUPS.items() for kind in kinds.split()}
_CLUSTER_WIDE = {kind[1:] for kinds in _GROUPS.values() for kind in kinds.split() if kind.startswith("*")}


def api_version(kind):
    return _ROOTS[kind].partition("/")[2]


def path(kind, name=None, namespace=None, subresource=None):
    plural = re.sub("y$", "ie", kind.lower()) + ("es" if kind.endswith("s") else "s")
    scope = f"namespaces/{namespace}" if namespace and kind not in _CLUSTER_WIDE else None
    return "/" + "/".join(filter(None, [_ROOTS[kind], scope, plural, name, subresource]))


def _path_of(manifest, subresource=None):
    meta = manifest["metadata"]
    return path(manifest["kind"], meta["name"], meta.get("namespace", "default"), subresource)


class ApiError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


class Api:
    """Calls the API server as one user: by a token, or by a client certificate and its key."""

    def __init__(self, url, authority, token=None, certificate=None):
        self.url = url
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        tls = ssl.create_default_context(cafile=authority)
        if certificate:
            tls.load_cert_chain(*certificate)
        self._pool = urllib3.PoolManager(ssl_context=tls, maxsize=48, retries=False)

    def call(self, method, target, body=None, content_type="application/json"):
        reply = self._pool.request(
            method,
            self.url + target,
            body=None if body is None else json.dumps(body),
            headers={**self._headers, "Content-Type": content_type},
            timeout=60,
        )
        if reply.status >= 400:
            raise ApiError(reply.status, f"{method} {target}: {reply.data.decode()}")
        return reply.json() if "json" in reply.headers["Content-Type"] else reply.data.decode()

    def create(self, manifest):
        """Creates an object, then sets the status that the manifest holds, which the server drops on creation."""
        kind = manifest["kind"]
        made = self.call("POST", path(kind, namespace=manifest["metadata"].get("namespace", "default")), manifest)
        if "status" in manifest and kind != "Node":
            return self.patch(made, {"status": manifest["status"]}, "status")
        return made

    def get(self, kind, name, namespace="default"):
        """The object, or None."""
        try:
            return self.call("GET", path(kind, name, namespace))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def list(self, kind, namespace=None):
        items = self.call("GET", path(kind, namespace=namespace))["items"]
        return [{"apiVersion": api_version(kind), "kind": kind, **item} for item in items]

    def patch(self, manifest, changes, subresource=None, style="merge"):
        return self.call("PATCH", _path_of(manifest, subresource), changes, f"application/{style}-patch+json")

    def delete(self, manifest, **options):
        return self.call("DELETE", _path_of(manifest), options)

    def watch(self, kind, since=""):
        """Yields (event type, object) for every change, until the server ends the stream.

        It begins after the resource version `since`, or else with all that exists.
        """
        url = f"{self.url}{path(kind)}?watch=true&resourceVersion={since}"
        reply = self._pool.request("GET", url, headers=self._headers, preload_content=False, timeout=None)
        if reply.status >= 400:
            raise ApiError(reply.status, f"watch {kind}: {reply.data.decode()}")
        unfinished = b""
        for chunk in reply.stream(None):
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            for event in map(json.loads, lines):
                if event["type"] != "ERROR":
                    yield event["type"], event["object"]

    def close(self):
        self._pool.clear()
