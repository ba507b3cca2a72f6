"""One search for everything that has a page.

A query is words, and a result has each of them in one of its fields. For nodes the query is first tried as a selector,
by the code that `--selector` uses. If that picks none, `key=value` is read as a word, which matches the end of a key
and a whole value. So `zone=a` finds `topology.kubernetes.io/zone=a`, and `rack=r1` finds `meta.rack=r1`.

A word matches part of a value, and would give a withheld one away letter by letter. So words are compared only with
values as the node's page shows them. A selector needs the whole value, and is run unless that looks like a credential.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from functools import cache

from msgspec import Struct
from msgspec.structs import astuple
from starlette.datastructures import QueryParams

from muster.model.errors import InputError
from muster.model.finding import Finding
from muster.model.journal import OperationRecord
from muster.model.search_terms import Fields, ReplicaTerms, SearchTerms
from muster.model.sets import SetState
from muster.report.html.navigation import page_url, paged, subject_url
from muster.report.html.node_map import NodeTile
from muster.report.operations import kind_of, subjects_of
from muster.serve.cached_snapshot import CachedSnapshot
from muster.serve.snapshot_cache import CachedState
from muster.text.admission_messages import HIDDEN
from muster.text.label_selectors import keys_compared_by
from muster.text.wording import listed, nearest_name

_SELECTOR_SIGN = re.compile(r"[=!<>(,]")
_MOST_WORDS = 20
_SHORTEST_PART = 3
"""A shorter word would be part of nearly every ID and label, so it matches only a name, or a whole value."""
_FIRST_FEW, _PER_PAGE = 12, 60


class Kind(StrEnum):
    NODES = "nodes"
    FINDINGS = "findings"
    WORKLOADS = "workloads"
    REPLICAS = "replicas"
    MACHINES = "machines"
    SETS = "sets"
    OPERATIONS = "operations"


class Match(Struct, frozen=True):
    is_exact: bool
    reasons: tuple[str, ...] = ()
    """The fields that matched, other than the name."""


class Result(Struct, frozen=True):
    name: str
    url: str | None
    """None where the name is a subject, or that of a node."""
    match: Match
    detail: str = ""


class NodeMatches(Struct, frozen=True):
    found: Mapping[str, Match]
    notes: tuple[str, ...] = ()
    """Why a selector was not run."""


class Query:
    def __init__(self, text: str) -> None:
        self.text = text.strip()
        self.words = self.text.casefold().split()[:_MOST_WORDS]
        # Every node's subject has this, so it is searched only where it is typed.
        self.node_prefix = "node/" if any(word.startswith("node/") for word in self.words) else ""
        # Most nodes share most of their labels.
        self._words_in = cache(self._find_words)

    def match(self, name: str, fields: Iterable[tuple[str, str]] = ()) -> Match | None:
        """A field without a key is one that the result shows anyway."""
        name = name.casefold()
        missing = {word for word in self.words if word not in name}
        is_exact = any(name == word or name.endswith(f"/{word}") for word in self.words)
        reasons = []
        for key, value in fields if missing else ():
            if found := missing.intersection(self._words_in(key, value)):
                missing -= found
                is_exact |= not found.isdisjoint(_whole_forms(value.casefold()))
                reasons += [f"{key}{value}" if key.endswith("=") else f"{key} {value}"] if key else []
        return None if missing or not self.words else Match(is_exact, tuple(reasons))

    def _find_words(self, key: str, value: str) -> Sequence[str]:
        """The key of a label ends in `=`, and is searched too."""
        value = "" if value == HIDDEN else value.casefold()
        pair = f"{key.casefold().removesuffix('=')}={value}"
        text = pair if key.endswith("=") else value

        def is_found(word: str) -> bool:
            if "=" in word:
                return bool(value) and (pair == word or pair.endswith((f"/{word}", f".{word}")))
            return word in _whole_forms(value) or (len(word) >= _SHORTEST_PART and word in text)

        return list(filter(is_found, self.words))


def _whole_forms(value: str) -> tuple[str, ...]:
    """An address may have a port, and a provider ID ends in the instance's."""
    return value, value.rpartition(":")[0], value.rpartition("/")[2]


def matching_nodes(cached: CachedSnapshot, tiles: Mapping[str, NodeTile], text: str) -> NodeMatches:
    return cached.memo(("nodes matching", text), lambda: _matching_nodes(cached, tiles, Query(text)))


def _matching_nodes(cached: CachedSnapshot, tiles: Mapping[str, NodeTile], query: Query) -> NodeMatches:
    terms, notes = cached.cluster_view.search_terms, tuple[str, ...]()
    if _SELECTOR_SIGN.search(query.text):
        try:
            if picked := _selected(cached, terms, query.text):
                return NodeMatches(dict.fromkeys(picked, Match(is_exact=True)))
        except InputError as error:
            notes = (str(error),)

    def fields_of(tile: NodeTile) -> Iterator[tuple[str, str]]:
        node, own = tile.node, terms.nodes[tile.node.name]
        yield from (("zone", node.zone), ("pool", node.pool), ("state", node.state), ("fault", tile.why), *own.fields)
        yield from ((f"{key}=", value) for key, value in own.labels.items())

    matches = ((name, query.match(query.node_prefix + name, fields_of(tile))) for name, tile in tiles.items())
    found = {name: match for name, match in matches if match}
    return NodeMatches(found, () if found else notes)


def _selected(cached: CachedSnapshot, terms: SearchTerms, text: str) -> Sequence[str]:
    """No word finds a withheld value, so a shortened key of such a label is written out for the selector."""
    key, _, value = text.partition("=")
    hidden = {full for node in terms.nodes.values() for full, shown in node.labels.items() if shown == HIDDEN}
    meant = sorted(full for full in hidden if full.endswith((f".{key}", f"/{key}")))
    is_known = any(key in node.labels for node in terms.nodes.values())
    selector = f"{meant[0]}={value}" if meant and not is_known else text
    cached.refuse_secret_labels(keys_compared_by(selector))
    return cached.forecaster.selected(selector)


def search_page(
    state: CachedState, tiles: Mapping[str, NodeTile], params: QueryParams, page: int
) -> Mapping[str, object]:
    """Each kind shows its first few results, and `kind` pages through one."""
    cached, query = state.require(), Query(params.get("q", ""))
    nodes = matching_nodes(cached, tiles, query.text)
    results = dict(cached.memo(("search", query.text), lambda: _in_cluster(cached, query, nodes)))
    results[Kind.MACHINES] = _best_first([*results[Kind.MACHINES], *_instances(query, state.sets.value)])
    results[Kind.SETS] = _best_first(_sets(query, state.sets.value))
    results[Kind.OPERATIONS] = _best_first(_operations(query, [item.record for item in state.operations.value]))
    only = next((kind for kind in Kind if kind == params.get("kind")), None)
    kinds = [kind for kind in Kind if results[kind] and only in (None, kind)]
    kinds.sort(key=lambda kind: not results[kind][0].match.is_exact)
    shown = {kind: paged(results[kind], *((page, _PER_PAGE) if only else (1, _FIRST_FEW))) for kind in kinds}
    replicas = [result.name for result in shown[Kind.REPLICAS].items] if Kind.REPLICAS in shown else []
    listings = (("The sets", state.sets), ("The journal", state.operations))
    return {
        "q": query.text,
        "only": only,
        "shown": shown,
        "total": sum(results.total for results in shown.values()),
        "has_exact": any(results[kind][0].match.is_exact for kind in kinds),
        "tiles": tiles,
        "replicas": cached.memo(
            ("found", *replicas), lambda: {name: cached.cluster_view.replicas_of(name) for name in replicas}
        ),
        "notes": [
            *map(state.source.added_within, nodes.notes),
            *(f"{what} could not be searched: {listing.error}" for what, listing in listings if listing.error),
        ],
        "nearest": None if shown else _nearest(cached, query),
        "unknown": [fact for fact in cached.check.unknown if fact.subject == "cluster"],
        "is_unfinished": any(listing.is_awaited for _, listing in listings),
    }


def absent_page(state: CachedState, tiles: Mapping[str, NodeTile], subject: str) -> Mapping[str, object] | None:
    """What still names a subject that was not read, such as the operation that retired a node, if anything does."""
    values = search_page(state, tiles, QueryParams(q=subject), 1)
    return {**values, "is_absent": True} if "/" in subject and values["has_exact"] else None


def _in_cluster(cached: CachedSnapshot, query: Query, nodes: NodeMatches) -> Mapping[Kind, Sequence[Result]]:
    view = cached.cluster_view
    found = {
        Kind.NODES: (Result(name, None, match) for name, match in sorted(nodes.found.items())),
        Kind.FINDINGS: _findings(query, cached.check.findings),
        Kind.WORKLOADS: _subjects(query, view.workloads, lambda _: ()),
        Kind.REPLICAS: _replicas(query, view.search_terms.replicas),
        Kind.MACHINES: _subjects(query, view.search_terms.machines, view.search_terms.machines.__getitem__),
    }
    return {kind: _best_first(results) for kind, results in found.items()}


def _best_first(results: Iterable[Result]) -> Sequence[Result]:
    return sorted(results, key=lambda result: not result.match.is_exact)


def _subjects(query: Query, subjects: Iterable[str], fields_of: Callable[[str], Fields]) -> Iterator[Result]:
    return (Result(name, None, match) for name in subjects if (match := query.match(name, fields_of(name))))


def _replicas(query: Query, replicas: Mapping[str, ReplicaTerms]) -> Iterator[Result]:
    """There may be hundreds of thousands, so one word sifts them first."""

    def fields_of(name: str) -> Fields:
        own = replicas[name]
        return (
            ("ID", own.id),
            ("name", own.name),
            ("of", own.workload),
            ("", own.node and query.node_prefix + own.node),
        )

    word = max(query.words, key=len, default="").removeprefix("node/")
    likely = (name for name, own in replicas.items() if word in " ".join((name, *astuple(own))).casefold())
    return _subjects(query, sorted(likely), fields_of)


def _findings(query: Query, findings: Iterable[Finding]) -> Iterator[Result]:
    for finding in findings:
        fields = (
            *(("leads to", code) for code in finding.codes[1:]),
            *(("concerns", subject) for subject in (*finding.subjects[1:], *finding.alike)),
            ("severity", finding.severity),
        )
        if match := query.match(name := f"{finding.code} {finding.subject}", fields):
            url = page_url("finding", code=finding.code, subject=finding.subject)
            yield Result(
                name, url, Match(match.is_exact or finding.code in query.words, match.reasons), finding.summary
            )


def _sets(query: Query, sets: Iterable[SetState]) -> Iterator[Result]:
    return _subjects(query, [f"set/{state.policy.name}" for state in sets], lambda _: ())


def _instances(query: Query, sets: Iterable[SetState]) -> Iterator[Result]:
    """The machines that providers list. A Machine is an object of the cluster, and is found there."""
    for state in sets:
        subject = f"set/{state.policy.name}"
        for machine in (machine for machine in state.machines if not machine.id.startswith("machine/")):
            member = machine.member
            fields = (
                ("node", machine.node.ref.name if machine.node else ""),
                ("provider ID", member.id),
                *(("address", address) for address in member.addresses),
            )
            if match := query.match(member.name, fields):
                yield Result(member.name, subject_url(subject), match, f"{machine.phase}, in {subject}")


def _operations(query: Query, records: Sequence[OperationRecord]) -> Iterator[Result]:
    for record in reversed(records):
        subjects = subjects_of(record)
        fields = (*(("of", subject) for subject in subjects), ("status", record.status), ("by", record.asked_by))
        if match := query.match(f"{kind_of(record)} operation/{record.id}", fields):
            detail = f"{kind_of(record)} {listed(subjects)}: {record.status}"
            yield Result(record.id, page_url("operation", id=record.id), Match(match.is_exact), detail)


def _nearest(cached: CachedSnapshot, query: Query) -> str | None:
    if len(query.words) != 1 or _SELECTOR_SIGN.search(query.text):
        return None

    def compute() -> str | None:
        view = cached.cluster_view
        names = (subject.rpartition("/")[2] for subject in view.workloads)
        codes = (finding.code for finding in cached.check.findings)
        return nearest_name(query.text.rpartition("/")[2], {*view.nodes, *names, *codes})

    return cached.memo(("nearest", query.text), compute)
