"""Reads what `describe pod` and `get events` print of pods that the scheduler refuses."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from muster.kubernetes.pastes.rows import NAME, AnyRow, PodRow
from muster.pastes.transcript import Block

_UNNAMED = "NAME"
_OPENING = re.compile(rf"(?<!\S)Name: ({NAME}) Namespace: ({NAME}) ")
_NODE = re.compile(rf"(?:(?:Priority|Service Account|Security Policy).{{0,400}}?)?Node: ({NAME})?")
_STATUS = re.compile(r" Status: ([A-Z][a-z]{1,20})\b")
_REFUSAL = (
    r"0/[0-9]{1,6} nodes are available: (?:\{[^{}]{0,400}\}|[^.{]|\.(?=\S)){1,1000}+\.?"
    r"|No nodes are available that match all of the (?:following )?predicates::?(?: [\w /.-]{1,80} \([0-9]+\),?){1,20}"
    r"|pod has unbound (?:immediate )?PersistentVolumeClaims"
)
_DESCRIBED = re.compile(rf"Warning FailedScheduling (?:[\w<>(),.-]{{1,80}} ){{0,8}}?({_REFUSAL})")
_LISTED = re.compile(
    rf"(?<!\S)(?:([a-z][a-z0-9-]{{0,62}}) )?(?:[0-9]{{1,4}}[dhms]){{1,2}} "
    rf"Warning FailedScheduling pod/({NAME}) ({_REFUSAL})"
)
_PLACED = re.compile(rf"Successfully assigned (?:([a-z0-9-]{{1,63}})/)?({NAME})")


def described_pods(block: Block) -> Iterator[PodRow]:
    """Events outlive what they tell of, so a refusal counts only while nothing shows the pod on a node."""
    before, *named = _OPENING.split(" ".join(block.output.split()))
    placed = _by_name(PodRow(name=name, namespace=own) for own, name in _PLACED.findall(before))
    has_namespaces = "NAMESPACE LAST SEEN" in before or not {"-A", "--all-namespaces"}.isdisjoint(block.command)
    namespace = block.option("-n", "--namespace")
    for own, name, refusal in _LISTED.findall(before):
        row = PodRow(name=name, namespace=own if has_namespaces else namespace, status="Pending", refusal=refusal)
        if not _alike(row, placed):
            yield row
    if (refusal := _last_refusal(before)) and not placed:
        asked = re.search(rf" describe (?:po|pods?)[ /]({NAME})", " ".join(block.command))
        yield PodRow(name=asked[1] if asked else _UNNAMED, namespace=namespace, status="Pending", refusal=refusal)
    for name, own, text in zip(named[::3], named[1::3], named[2::3], strict=True):
        if (node := _NODE.match(text)) and (status := _STATUS.search(text)):
            refusal = _last_refusal(text) if status[1] == "Pending" and not node[1] else None
            yield PodRow(name=name, namespace=own, status=status[1], node_name=node[1], refusal=refusal)


def with_described(rows: Sequence[AnyRow], described: Sequence[PodRow]) -> list[AnyRow]:
    """A table may lack the namespace. Where it gives a pod another status, it is believed before an event."""
    listed = _by_name(row for row in rows if isinstance(row, PodRow))
    kept = [it for it in described if it.status in ({row.status for row in _alike(it, listed)} or {it.status})]
    told = _by_name(kept)

    def in_namespace(row: PodRow) -> PodRow:
        spaces = {it.namespace for it in (*told[row.name], *listed.get(row.name, ())) if it.namespace}
        return replace(row, namespace=spaces.pop()) if len(spaces) == 1 else row

    return [
        in_namespace(row) if isinstance(row, PodRow) and not row.namespace and row.name in told else row
        for row in (*rows, *kept)
    ]


def _by_name(pods: Iterable[PodRow]) -> dict[str, list[PodRow]]:
    """Of a pod that is told of many times in one state, one row."""
    named: dict[str, list[PodRow]] = {}
    for pod in {(it.subject, it.status): it for it in pods}.values():
        named.setdefault(pod.name, []).append(pod)
    return named


def _alike(pod: PodRow, named: Mapping[str, Sequence[PodRow]]) -> list[PodRow]:
    """Those that may be the same pod. A StatefulSet's have the same names in every namespace."""
    same = named.get(pod.name, ())
    return [it for it in same if it.namespace == pod.namespace or not (it.namespace and pod.namespace)]


def _last_refusal(text: str) -> str | None:
    refusals: list[str] = _DESCRIBED.findall(text)
    return refusals[-1] if refusals else None
