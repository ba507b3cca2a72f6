"""The checks of where other pods are: affinity, anti-affinity and topology spread."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from muster.engines.common.node_bitset import NodeSet, first, union
from muster.engines.kubernetes.objects.label_selector import requirements_from_labels
from muster.engines.kubernetes.objects.pod import SpreadConstraint
from muster.engines.kubernetes.scheduler.fleet import Fleet
from muster.engines.kubernetes.scheduler.node_filters import selected_nodes, tolerates
from muster.engines.kubernetes.scheduler.objections import LABEL_ON_NODE, Cause, Objection, not_read
from muster.engines.kubernetes.scheduler.placed_pods import PodsHolding, PodsMatching
from muster.engines.kubernetes.scheduler.pod_info import AffinityTerm, PodInfo
from muster.engines.kubernetes.scheduler.resource_filters import pod_names
from muster.engines.kubernetes.scheduler.usage_counters import DomainCounts
from muster.engines.kubernetes.version_differences import Quirk
from muster.text.wording import counted, quoted

_DOMAIN_WORDS = {
    "kubernetes.io/hostname": "node",
    "topology.kubernetes.io/zone": "zone",
    "topology.kubernetes.io/region": "region",
}


def domain_word(key: str) -> str:
    """What an operator calls one domain of a topology key."""
    return _DOMAIN_WORDS.get(key, key)


def _domain_of_node(key: str) -> str:
    return "{node}" if (word := domain_word(key)) == "node" else f"the {word} of {{node}}"


def affinity(fleet: Fleet, replica: PodInfo) -> Iterator[Objection]:
    """One pod must meet all the terms at once."""
    terms = replica.affinity_terms()
    if not terms:
        return
    yield from (_missing_topology_key(fleet, Cause.AFFINITY, term.topology_key, term) for term in terms)
    if kind := _unread(fleet, "Pod", "Node") or _unread_namespaces(fleet, terms):
        yield not_read(Cause.AFFINITY, f"beside a {terms[0]}", kind)
        return
    pods = _matching(fleet, replica, terms)
    counters = [fleet.domain_counts(pods, term.topology_key) for term in terms]
    # If no pod matches yet and this one matches its own terms, it may go anywhere.
    if any(counts.occupied for counts in counters) or not pods.matches(replica):
        for term, counts in zip(terms, counters, strict=True):
            yield _affinity_unmet(fleet, replica, term, counts, len(terms))


def _affinity_unmet(fleet: Fleet, replica: PodInfo, term: AffinityTerm, counts: DomainCounts, terms: int) -> Objection:
    def wanted() -> str:
        return f"a {term}{_scope(fleet, replica, term)} {_within(term)}"

    observed = "has none" if terms == 1 else "has none that meets every term"
    nodes = fleet.labels.having(term.topology_key) & ~counts.occupied
    return Objection(
        Cause.AFFINITY, nodes, wanted, lambda _: observed, term, lead_in=_domain_of_node(term.topology_key)
    )


def anti_affinity(fleet: Fleet, replica: PodInfo) -> Iterator[Objection]:
    """It works both ways: a pod is also kept out by the terms of those already there."""
    own: dict[AffinityTerm, NodeSet] = {}
    for term in replica.anti_affinity_terms():
        if kind := _unread_namespaces(fleet, [term]):
            yield not_read(Cause.ANTI_AFFINITY, f"away from any {term}", kind)
        counts = fleet.domain_counts(_matching(fleet, replica, [term]), term.topology_key)
        own[term] = counts.occupied
        yield _repelled(term, counts, own[term], partial(_own_term_wanted, fleet, replica, term), about=term)
    for term in fleet.anti_affinity_terms_against(replica):
        counts = fleet.domain_counts(PodsHolding(term), term.topology_key)
        nodes, wanted = counts.occupied & ~own.get(term, 0), partial(_other_term_wanted, term)
        if _reaches(fleet, term, replica.namespace):
            yield _repelled(term, counts, nodes, wanted, about=None)
        elif kind := _unread_namespaces(fleet, [term]):
            yield not_read(Cause.ANTI_AFFINITY, wanted(), kind, nodes)
    if not fleet.cluster.is_complete("Node") and any(domain_word(term.topology_key) != "node" for term in own):
        yield not_read(Cause.ANTI_AFFINITY, "away from pods on other nodes", "Node")


def _repelled(
    term: AffinityTerm, counts: DomainCounts, nodes: NodeSet, wanted: Callable[[], str], about: object
) -> Objection:
    def observed(node: int) -> str:
        return f"has: {pod_names(counts.beside(node))}"

    return Objection(Cause.ANTI_AFFINITY, nodes, wanted, observed, about, lead_in=_domain_of_node(term.topology_key))


def _own_term_wanted(fleet: Fleet, replica: PodInfo, term: AffinityTerm) -> str:
    return f"no {term}{_scope(fleet, replica, term)} {_within(term)}"


def _other_term_wanted(term: AffinityTerm) -> str:
    return f"no pod {_within(term)} that repels a {term}"


def _reaches(fleet: Fleet, term: AffinityTerm, namespace: str) -> bool:
    if namespace in term.namespaces or term.namespace_labels is None:
        return namespace in term.namespaces
    if term.namespace_labels and namespace not in fleet.objects.namespaces and _unread(fleet, "Namespace"):
        return False
    labels = fleet.objects.namespace_labels(namespace)
    return all(requirement.accepts(labels.get(requirement.key)) for requirement in term.namespace_labels)


def _matching(fleet: Fleet, replica: PodInfo, terms: Sequence[AffinityTerm]) -> PodsMatching:
    """The pods that meet every one of the terms."""
    reached: frozenset[str] | None = None
    for term in terms:
        if not _spans_all(fleet, term):
            others = (replica.namespace, *fleet.objects.namespaces) if term.namespace_labels else ()
            names = frozenset(name for name in (*term.namespaces, *others) if _reaches(fleet, term, name))
            reached = names if reached is None else reached & names
    return PodsMatching(tuple(label for term in terms for label in term.labels), reached)


def _within(term: AffinityTerm) -> str:
    word = domain_word(term.topology_key)
    return "on the node" if word == "node" else f"in the same {word}"


def _spans_all(fleet: Fleet, term: AffinityTerm) -> bool:
    """Asked of the incoming pod's terms, whose namespace selector the scheduler also tries against no labels at all.

    So `env NotIn (prod)` takes in every namespace, even those labelled `env=prod`.
    """
    if Quirk.SELECTS_NAMESPACES_EXACTLY in fleet.cluster.quirks:
        return term.namespace_labels == ()
    return term.namespace_labels is not None and all(requirement.accepts(None) for requirement in term.namespace_labels)


def _scope(fleet: Fleet, replica: PodInfo, term: AffinityTerm) -> str:
    if _spans_all(fleet, term):
        return " of any namespace"
    places = [*term.namespaces, *(f"with {label}" for label in term.namespace_labels or ())]
    return "" if places == [replica.namespace] else f" of namespace {', '.join(places)}"


def required_spreads(replica: PodInfo) -> list[SpreadConstraint]:
    return [rule for rule in replica.spec.topology_spread_constraints if rule.when_unsatisfiable != "ScheduleAnyway"]


def spread(fleet: Fleet, replica: PodInfo) -> Iterator[Objection]:
    keyed = _keyed_nodes(fleet, replica)
    for constraint in required_spreads(replica):
        yield _missing_topology_key(fleet, Cause.SPREAD, constraint.topology_key, constraint)
        if kind := _unread(fleet, "Pod", "Node"):
            yield not_read(Cause.SPREAD, _skew_wanted(constraint), kind)
        else:
            yield _skew_exceeded(fleet, replica, constraint, keyed & _counted_nodes(fleet, replica, constraint))


def _keyed_nodes(fleet: Fleet, replica: PodInfo) -> NodeSet:
    """A node that lacks one constraint's key is counted by none of them."""
    return fleet.everywhere & ~union(~fleet.labels.having(rule.topology_key) for rule in required_spreads(replica))


def _counted_nodes(fleet: Fleet, replica: PodInfo, constraint: SpreadConstraint) -> NodeSet:
    left_out = ~selected_nodes(fleet, replica) if constraint.node_affinity_policy == "Honor" else 0
    if constraint.node_taints_policy == "Honor":
        left_out |= union(nodes for taint, nodes in fleet.taints.items() if not tolerates(replica, taint))
    return ~left_out


def spread_partitions(fleet: Fleet, replica: PodInfo) -> Iterator[NodeSet]:
    """For each of the pod's constraints, the nodes that it counts, and those whose domains hold equally many pods."""
    for constraint in required_spreads(replica):
        within = _keyed_nodes(fleet, replica) & _counted_nodes(fleet, replica, constraint)
        yield within
        yield from fleet.domain_counts(
            _counted_pods(replica, constraint), constraint.topology_key, within
        ).by_count.values()


def _counted_pods(replica: PodInfo, constraint: SpreadConstraint) -> PodsMatching:
    own = replica.pod.metadata.labels
    shared = requirements_from_labels({name: own[name] for name in constraint.match_label_keys if name in own})
    labels = constraint.label_selector.requirements + shared if constraint.label_selector else ()
    # Here, unlike anywhere else, an empty selector counts no pod that has a node.
    namespaces = frozenset([replica.namespace] if constraint.label_selector else [])
    return PodsMatching(labels, namespaces, with_terminating=False, only_nominated=not labels)


def _skew_exceeded(fleet: Fleet, replica: PodInfo, constraint: SpreadConstraint, within: NodeSet) -> Objection:
    key, pods = constraint.topology_key, _counted_pods(replica, constraint)
    counts = fleet.domain_counts(pods, key, within)
    least = min((count for count, nodes in counts.by_count.items() if nodes & within), default=0)
    by_value = fleet.labels.values(key).values()
    domains = sum(1 for nodes in by_value if nodes & within) if constraint.min_domains > 1 else 1
    floor = least if domains >= constraint.min_domains else 0
    most = floor + constraint.max_skew - PodsMatching(pods.labels, pods.namespaces).matches(replica)

    def observed(node: int) -> str:
        here = f"has {counted(len(counts.beside(node)), 'pod')}"
        if floor < least:
            return f"{here}, and there are only {domains} of minDomains {constraint.min_domains}"
        emptiest = fleet.labels.value(first(counts.by_count[least] & within), key) or ""
        return f"{here}, and {quoted(emptiest)} has {least}"

    nodes = sum(nodes for count, nodes in counts.by_count.items() if count > most)
    return Objection(
        Cause.SPREAD, nodes, lambda: _skew_wanted(constraint), observed, constraint, lead_in=_domain_of_node(key)
    )


def _skew_wanted(constraint: SpreadConstraint) -> str:
    return f"spread by {domain_word(constraint.topology_key)}, maxSkew {constraint.max_skew}"


def _missing_topology_key(fleet: Fleet, cause: Cause, key: str, about: AffinityTerm | SpreadConstraint) -> Objection:
    nodes = ~fleet.labels.having(key)
    return Objection(
        cause, nodes, lambda: f"topology label {key}", lambda _: "is not set", about, lead_in=LABEL_ON_NODE
    )


def _unread(fleet: Fleet, *kinds: str) -> str | None:
    return next((kind for kind in kinds if not fleet.cluster.is_complete(kind)), None)


def _unread_namespaces(fleet: Fleet, terms: Sequence[AffinityTerm]) -> str | None:
    return _unread(fleet, "Namespace") if any(term.namespace_labels for term in terms) else None
