"""Reads the files of `--with`, and sorts their objects by whether they bear on an answer."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from muster.engines.kubernetes.input.idle_pods import note_if_idle
from muster.engines.kubernetes.input.manifests import decode_manifest
from muster.engines.kubernetes.input.template_digests import note_template_digest
from muster.engines.kubernetes.objects.kinds import ApiObject, Kind, find_kind
from muster.engines.kubernetes.objects.workload import Workload
from muster.model.errors import InputError
from muster.model.finding import Unknown
from muster.model.snapshot import WorkloadFile
from muster.text.wording import quoted, shell

_NO_BEARING = ("leases", "events", "csrs", "autoscaler_statuses", "attachments")
_NOT_SIMULATED = (
    "cluster_api_machine_sets", "machine_deployments", "node_claims",
    "machines", "machine_sets", "cluster_api_machines", "config_pools", "versions", "operators", "virtual_machines",
)  # fmt: skip
_BUILT_IN_GROUP = re.compile(r"[a-z]*|.*(?<!\.x-)\.k8s\.io")
_RUNS_PODS = re.compile(
    r"Application(Set)?|Helm(Release|Chart)|Kustomization|Subscription|Prometheus(Agent)?|Alertmanager|ThanosRuler"
    r"|(Kubelet|Machine)Config|.*(Cluster|Deployment|Job|Run|Workflow|Set)"
)
_POD_FIELDS = frozenset(("containers", "replicas", "instances", "image", "podTemplate", "nodeSelector", "tolerations"))
_APPLYING_HOOK = re.compile(r"install|upgrade")


class Manifest(NamedTuple):
    kind: Kind
    object: ApiObject
    fields: dict[str, Any]
    """As written, which shows what was left out."""
    origin: str

    @property
    def subject(self) -> str:
        return self.kind.subject(self.object.metadata)

    def stated(self, *path: str) -> Any:
        return stated(self.fields, *path)


@dataclass
class ManifestFiles:
    manifests: dict[str, Manifest] = field(default_factory=dict)
    """By subject. Of two with one name, the later is what stays."""
    passed_over: int = 0
    custom_kinds: dict[str, None] = field(default_factory=dict)
    """Of those passed over, the kinds that are not Kubernetes' own."""
    unknown: list[Unknown] = field(default_factory=list)


def stated(value: object, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def read_files(files: Sequence[WorkloadFile], namespace: str) -> ManifestFiles:
    read = ManifestFiles()
    for file in files:
        values = ((document.origin, document.decode(msgspec.json.Decoder())) for document in file.documents)
        objects = [(origin, fields) for origin, value in values for fields in _objects(value, origin)]
        if not objects:
            raise InputError(f"{file.origin} holds no Kubernetes manifest, and the cluster is a Kubernetes one.")
        for origin, fields in objects:
            _add(read, fields, origin, namespace)
    return read


def _objects(value: object, origin: str) -> Iterator[dict[str, Any]]:
    """A folder may hold other data, such as a chart's values. What only resembles an object is an error."""
    if isinstance(value, list):
        yield from (fields for item in value for fields in _objects(item, origin))
    elif not isinstance(value, dict):
        return
    elif isinstance(items := value.get("items"), list) and str(value.get("kind", "List")).endswith("List"):
        outer = {"apiVersion": value.get("apiVersion"), "kind": str(value.get("kind", "")).removesuffix("List")}
        yield from _objects([outer | item for item in items if isinstance(item, dict)], origin)
    elif all(value.get(name) and isinstance(value[name], str) for name in ("apiVersion", "kind")):
        yield value
    elif value.keys() & {"kind", "metadata", "spec"}:
        raise InputError(f"{origin} holds an object that lacks its apiVersion or its kind.")


def _add(read: ManifestFiles, fields: dict[str, Any], origin: str, namespace: str) -> None:
    kind, group = find_kind(fields["apiVersion"], fields["kind"]), fields["apiVersion"].rpartition("/")[0]
    hook = stated(fields, "metadata", "annotations", "helm.sh/hook")
    if group == "kustomize.config.k8s.io":
        raise InputError(
            f"{origin} is a kustomization. Give its output: kubectl kustomize FOLDER | muster ... --with -"
        )
    if kind is None and _BUILT_IN_GROUP.fullmatch(group) and _has_pod_fields(fields.get("spec")):
        raise InputError(f"{origin} holds a {quoted(fields['kind'])}, which {fields['apiVersion']} does not have.")
    if (kind and kind.field in _NO_BEARING) or (hook and not _APPLYING_HOOK.search(str(hook))):
        read.passed_over += 1
    elif kind and kind.field not in _NOT_SIMULATED:
        json = msgspec.json.encode(fields)
        found = decode_manifest(kind, json, origin, namespace)
        if isinstance(found, Workload):
            note_if_idle(found, json)
            note_template_digest(found, json)
        manifest = Manifest(kind, found, fields, origin)
        # An object that has only the start of a name is a new one each time.
        read.manifests[manifest.subject if stated(fields, "metadata", "name") else str(len(read.manifests))] = manifest
    elif kind or (not _BUILT_IN_GROUP.fullmatch(group) and _may_run_pods(fields)):
        name, where = stated(fields, "metadata", "name"), stated(fields, "metadata", "namespace") or namespace
        subject = f"{fields['kind'].lower()}/{where}/{name}"
        reason = f"a {fields['kind']} may make pods or change nodes, and muster does not simulate its controller"
        command = shell("kubectl", "explain", fields["kind"].lower(), f"--api-version={fields['apiVersion']}")
        read.unknown.append(Unknown(subject, "what applying it does", command, reason))
    else:
        read.passed_over += 1
        if not _BUILT_IN_GROUP.fullmatch(group):
            read.custom_kinds[fields["kind"]] = None


def _may_run_pods(fields: dict[str, Any]) -> bool:
    return bool(_RUNS_PODS.fullmatch(fields["kind"])) or _has_pod_fields(fields.get("spec"), _POD_FIELDS)


def _has_pod_fields(value: object, names: frozenset[str] = frozenset(("containers",)), depth: int = 5) -> bool:
    """A definition's schema names such fields too, but further down."""
    if not (depth and isinstance(value, dict | list)):
        return False
    inner = value.values() if isinstance(value, dict) else value
    is_here = isinstance(value, dict) and not names.isdisjoint(value)
    return is_here or any(_has_pod_fields(part, names, depth - 1) for part in inner)
