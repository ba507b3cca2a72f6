"""The checks of a node itself: its taints, its labels and its name."""

from collections.abc import Iterator
from functools import lru_cache, partial

from muster.engines.common.node_bitset import NodeSet
from muster.engines.kubernetes.objects.label_selector import (
    NodeSelector,
    NodeTerm,
    Requirement,
    requirements_from_labels,
)
from muster.engines.kubernetes.objects.node import SCALING_DOWN_KEY, Taint
from muster.engines.kubernetes.objects.pod import Toleration
from muster.engines.kubernetes.scheduler.cluster_indexes import NodeLabels
from muster.engines.kubernetes.scheduler.fleet import CORDON, Fleet
from muster.engines.kubernetes.scheduler.objections import (
    LABEL_ON_NODE,
    Cause,
    Objection,
    objection_to_pod,
    rejected_nodes,
)
from muster.engines.kubernetes.scheduler.pod_info import PodInfo
from muster.text.wording import quoted

NODE_DOWN_TAINT_KEYS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")

# These prefixes belong to controllers that mark a node as sick, unfinished or leaving.
_STATE_PREFIXES = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cluster.x-k8s.io/",
    "karpenter.sh/",
    SCALING_DOWN_KEY,
    # The cluster autoscaler leaves these off the node that it expects to add: its utils/taints/taints.go.
    *(f"{kind}-taint.cluster-autoscaler.kubernetes.io/" for kind in ("startup", "status", "ignore")),
    "cloud.google.com/impending-node-termination",
)


def is_condition_taint(taint: Taint) -> bool:
    """Whether a taint says that the node is unfit, rather than that it is set aside for some pods."""
    return taint.key.startswith(_STATE_PREFIXES) or taint.key.endswith("not-ready")


def tolerates(replica: PodInfo, taint: Taint) -> bool:
    return any(toleration.tolerates(taint) for toleration in replica.spec.tolerations)


def taints(fleet: Fleet, replica: PodInfo) -> Iterator[Objection]:
    """The scheduler reads no node condition: only the taints that follow from them."""
    all_taints = fleet.taints | {CORDON: fleet.cordoned | fleet.taints.get(CORDON, 0)}
    for taint, nodes in all_taints.items():
        # A pod that names its node meets only the kubelet, which checks only NoExecute.
        applies = taint.effect == "NoExecute" or not replica.spec.node_name
        if nodes and applies and not tolerates(replica, taint):
            yield _tainted(taint, nodes)


def tolerated_nodes(fleet: Fleet, replica: PodInfo) -> NodeSet:
    """The nodes to which `taints` has no objection, for a pod that names no node."""
    barring = _untolerated(replica.spec.tolerations, (CORDON, *fleet.taints))
    nodes = fleet.everywhere & ~fleet.cordoned if CORDON in barring else fleet.everywhere
    for taint in barring:
        nodes &= ~fleet.taints.get(taint, 0)
    return nodes


@lru_cache(maxsize=256)
def _untolerated(tolerations: tuple[Toleration, ...], all_taints: tuple[Taint, ...]) -> list[Taint]:
    return [taint for taint in all_taints if not any(toleration.tolerates(taint) for toleration in tolerations)]


def cordons(replica: PodInfo, nodes: NodeSet) -> Iterator[Objection]:
    """What `taints` would add if these nodes were cordoned."""
    if not (replica.spec.node_name or tolerates(replica, CORDON)):
        yield _tainted(CORDON, nodes)


def _tainted(taint: Taint, nodes: NodeSet) -> Objection:
    if taint == CORDON:
        wanted, observed = "a schedulable node", "is cordoned"
    elif taint.key in NODE_DOWN_TAINT_KEYS:
        wanted, observed = "a ready node", f"is {taint.key.partition('/')[2].replace('-', ' ')}"
    else:
        wanted, observed = "a node fit for work" if is_condition_taint(taint) else "no untolerated taint", ""
    return Objection(Cause.TAINT, nodes, lambda: wanted, lambda _: observed or f"has: {taint}", taint, lead_in="{node}")


def selectors(fleet: Fleet, replica: PodInfo) -> Iterator[Objection]:
    labels, spec = fleet.labels, replica.spec
    if spec.node_name:
        yield _wrong_name(labels, Requirement("nodeName", "In", (spec.node_name,)))
    for requirement in requirements_from_labels(spec.node_selector):
        yield _wrong_label(labels, requirement)
    if required := spec.affinity.node_affinity.required:
        yield from _node_affinity(labels, required)


def selected_nodes(fleet: Fleet, replica: PodInfo) -> NodeSet:
    """The nodes to which `selectors` has no objection. Many workloads ask for the same ones."""
    spec = replica.spec
    asked = (selectors, spec.node_name, spec.affinity.node_affinity.required, *spec.node_selector.items())
    return fleet.fixed(asked, lambda: ~rejected_nodes(selectors(fleet, replica)))


def _node_affinity(labels: NodeLabels, selector: NodeSelector) -> Iterator[Objection]:
    terms = [term for term in selector.node_selector_terms if term != NodeTerm()]
    if not terms:
        yield objection_to_pod(Cause.SELECTOR, "node affinity", "has only empty terms, which match no node")
    elif len(terms) == 1:
        yield from (_wrong_label(labels, requirement) for requirement in terms[0].match_expressions)
        yield from (_wrong_name(labels, requirement) for requirement in terms[0].match_fields)
    else:
        nodes = ~labels.meeting_any(terms)
        yield Objection(
            Cause.SELECTOR,
            nodes,
            lambda: describe_terms(terms),
            lambda node: describe_node_labels(labels, terms, node),
            selector,
            lead_in=terms_lead_in(terms),
        )


def describe_terms(terms: list[NodeTerm]) -> str:
    return ", or ".join(" and ".join(map(str, term.match_expressions + term.match_fields)) for term in terms)


def terms_lead_in(terms: list[NodeTerm]) -> str:
    return LABEL_ON_NODE if any(term.match_expressions for term in terms) else "{node}"


def describe_node_labels(labels: NodeLabels, terms: list[NodeTerm], node: int) -> str:
    keys = list(dict.fromkeys(requirement.key for term in terms for requirement in term.match_expressions))
    if len(keys) == 1:
        return labels.shown(node, keys[0])
    return ", ".join(f"{key} {labels.shown(node, key)}" for key in keys) or "is another node"


def _wrong_label(labels: NodeLabels, requirement: Requirement) -> Objection:
    nodes, observed = ~labels.meeting(requirement), partial(labels.shown, key=requirement.key)
    return Objection(Cause.SELECTOR, nodes, requirement.__str__, observed, requirement, lead_in=LABEL_ON_NODE)


def _wrong_name(labels: NodeLabels, requirement: Requirement) -> Objection:
    def observed(node: int) -> str:
        if requirement.operator != "In":
            return f"is: {quoted(labels.names[node])}"
        return "is another node" if named else "no node has that name"

    named = labels.meeting_field(requirement)
    lead_in = "the node's name" if requirement.operator != "In" else "{node}" if named else ""
    return Objection(Cause.SELECTOR, ~named, requirement.__str__, observed, requirement, lead_in=lead_in)
