"""What the API server does to a pod before the scheduler sees it. A stored pod has been through this already."""

from collections.abc import Iterator, Mapping

from msgspec import structs

from muster.kubernetes.objects.pod import Container, Pod, PodAffinity, PodTerm, Toleration
from muster.kubernetes.objects.selector import Requirement
from muster.kubernetes.objects.storage import PersistentVolumeClaim, StorageClass
from muster.kubernetes.placement.eligibility import DOWN_KEYS
from muster.kubernetes.placement.fleet import Fleet
from muster.kubernetes.placement.limits import with_default_requests, with_limit_ranges
from muster.kubernetes.placement.objection import Cause, not_read, refusal
from muster.kubernetes.placement.replica import Replica
from muster.kubernetes.quirks import Quirk
from muster.model.phrases import quoted
from muster.model.redaction import quoted_value

_NAMESPACE_SELECTORS = ("openshift.io/node-selector", "scheduler.alpha.kubernetes.io/node-selector")
_DEFAULT_CLASS = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")
_BUILT_IN_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


def admit(fleet: Fleet, pod: Pod) -> Replica:
    replica = _with_host_ports(with_default_requests(_as_understood(fleet, Replica(pod))))
    for step in (_with_label_keys, with_limit_ranges, _with_namespace_selector, _with_priority, _with_runtime_class):
        replica = step(fleet, replica)
    return with_ephemeral_claims(fleet, _with_default_tolerations(replica))


def new_claim(fleet: Fleet, template: PersistentVolumeClaim, namespace: str, name: str) -> PersistentVolumeClaim:
    """A claim as it would be stored. One that names no class gets the newest default."""
    meta = structs.replace(template.metadata, namespace=namespace, name=name)
    claim = PersistentVolumeClaim(meta, template.spec)
    defaults = [each for each in fleet.cluster.storage_classes if _is_default(each)]
    if claim.spec.storage_class_name is not None or claim.class_name or not defaults:
        return claim
    defaults.sort(key=lambda each: each.metadata.name)
    newest = max(defaults, key=lambda each: each.metadata.age_order)
    return structs.replace(claim, spec=structs.replace(claim.spec, storage_class_name=newest.metadata.name))


def _is_default(storage_class: StorageClass) -> bool:
    return any(storage_class.metadata.annotations.get(key) == "true" for key in _DEFAULT_CLASS)


def with_ephemeral_claims(fleet: Fleet, replica: Replica) -> Replica:
    made = {
        key.name: new_claim(fleet, volume.ephemeral.volume_claim_template, *key)
        for key, volume in replica.claims()
        if volume.ephemeral
    }
    return structs.replace(replica, new_claims={**replica.new_claims, **made}) if made else replica


def _as_understood(fleet: Fleet, replica: Replica) -> Replica:
    if replica.spec.resources and Quirk.DROPS_POD_RESOURCES in fleet.cluster.quirks:
        return replica.with_spec(resources=None).noted("Before Kubernetes 1.34, a pod's own resources are ignored.")
    return replica


def _with_host_ports(replica: Replica) -> Replica:
    def exposed(container: Container) -> Container:
        ports = (structs.replace(port, host_port=port.host_port or port.container_port) for port in container.ports)
        return structs.replace(container, ports=tuple(ports))

    return replica.with_containers(exposed) if replica.spec.host_network else replica


def _with_label_keys(fleet: Fleet, replica: Replica) -> Replica:
    labels = replica.pod.metadata.labels

    def narrowed(term: PodTerm) -> PodTerm:
        if term.label_selector is None:
            return term
        keys = (("In", term.match_label_keys), ("NotIn", term.mismatch_label_keys))
        more = (Requirement(key, operator, (labels[key],)) for operator, own in keys for key in own if key in labels)
        expressions = tuple(dict.fromkeys((*term.label_selector.match_expressions, *more)))
        return structs.replace(term, label_selector=structs.replace(term.label_selector, match_expressions=expressions))

    affinity = replica.spec.affinity
    if not (affinity.pod_affinity.required or affinity.pod_anti_affinity.required):
        return replica
    if Quirk.DROPS_LABEL_KEYS in fleet.cluster.quirks:
        terms = (*affinity.pod_affinity.required, *affinity.pod_anti_affinity.required)
        is_keyed = any(term.match_label_keys or term.mismatch_label_keys for term in terms)
        return replica.noted("Before Kubernetes 1.31, pod affinity's label keys are ignored.") if is_keyed else replica
    near = PodAffinity(tuple(map(narrowed, affinity.pod_affinity.required)))
    apart = PodAffinity(tuple(map(narrowed, affinity.pod_anti_affinity.required)))
    return replica.with_spec(affinity=structs.replace(affinity, pod_affinity=near, pod_anti_affinity=apart))


def _with_default_tolerations(replica: Replica) -> Replica:
    own = replica.spec.tolerations
    covered = {each.key for each in own if each.effect in ("", "NoExecute")}
    added = (Toleration(key, "Exists", effect="NoExecute") for key in DOWN_KEYS if not covered & {key, ""})
    return replica.with_spec(tolerations=(*own, *added))


def _with_namespace_selector(fleet: Fleet, replica: Replica) -> Replica:
    namespace = fleet.catalogue.namespaces.get(replica.namespace)
    if namespace is None:
        if fleet.cluster.is_whole("Namespace"):
            is_standard = replica.namespace in ("default", "kube-system")
            is_new = not is_standard and replica.namespace not in fleet.cluster.namespaces_with_pods
            return replica.noted(f"Namespace {replica.namespace} does not exist yet.") if is_new else replica
        if fleet.labels.having("node.openshift.io/os_id"):
            return replica.refused(not_read(Cause.SELECTOR, "the project's node selector", "Namespace"))
        return replica.noted(f"Namespace {replica.namespace} was not read. It is taken to add no node selector.")
    for key in _NAMESPACE_SELECTORS:
        selector = dict(_pairs(namespace.metadata.annotations.get(key, "")))
        replica = _with_selector(replica, selector, f"Namespace {replica.namespace} (by {key})")
    return replica


def _pairs(selector: str) -> Iterator[tuple[str, str]]:
    for pair in filter(str.strip, selector.split(",")):
        key, _, value = pair.partition("=")
        yield key.strip(), value.strip("= ")


def _with_selector(replica: Replica, added: Mapping[str, str], source: str) -> Replica:
    if not added:
        return replica
    own = replica.spec.node_selector
    for key, value in added.items():
        if key not in own:
            replica = replica.noted(f"{source} adds the node selector {key} = {quoted_value(key, value)}.")
        elif own[key] != value:
            wanted = f"{key} = {quoted_value(key, own[key])}"
            replica = replica.refused(refusal(Cause.SELECTOR, wanted, f"{source} demands {quoted_value(key, value)}"))
    return structs.replace(replica.with_spec(node_selector={**added, **own}), imposed=replica.imposed | set(added))


def _with_priority(fleet: Fleet, replica: Replica) -> Replica:
    name, classes = replica.spec.priority_class_name, fleet.catalogue.priority_classes
    defaults = (each for each in classes.values() if each.global_default)
    found = classes.get(name) if name else min(defaults, key=lambda each: each.value, default=None)
    if found:
        return replica.with_spec(priority=found.value, preemption_policy=found.preemption_policy)
    if not name or name in _BUILT_IN_PRIORITIES:
        return replica.with_spec(priority=_BUILT_IN_PRIORITIES.get(name, 0))
    return _lacking(fleet, replica, Cause.ROOM, "PriorityClass", name)


def _with_runtime_class(fleet: Fleet, replica: Replica) -> Replica:
    name = replica.spec.runtime_class_name
    found = fleet.catalogue.runtime_classes.get(name)
    if found is None:
        return _lacking(fleet, replica, Cause.SELECTOR, "RuntimeClass", name) if name else replica
    overhead = dict(found.overhead.pod_fixed)
    if overhead:
        amounts = ", ".join(f"{resource} {quantity}" for resource, quantity in overhead.items())
        replica = replica.noted(f"RuntimeClass {name} adds an overhead of {amounts}.")
    replica = replica.with_spec(overhead=overhead, tolerations=replica.spec.tolerations + found.scheduling.tolerations)
    return _with_selector(replica, found.scheduling.node_selector, f"RuntimeClass {name}")


def _lacking(fleet: Fleet, replica: Replica, cause: Cause, kind: str, name: str) -> Replica:
    wanted = f"{kind} {quoted(name)}"
    if fleet.cluster.is_whole(kind):
        return replica.refused(refusal(cause, wanted, "does not exist, so the pod is not admitted"))
    return replica.refused(not_read(cause, wanted, kind))
