"""The nodes that a URL chooses for a forecast. A name that is no node's does not cost the others their forecast."""

from collections.abc import Sequence
from urllib.parse import unquote

from msgspec import Struct
from starlette.datastructures import QueryParams

from muster.model.errors import InputError
from muster.serve.cached_snapshot import CachedSnapshot
from muster.text.wording import nearest_name, quoted

_MOST_NODES = 100
_MOST_SUGGESTIONS = 3
"""Each compares a name with those of the whole fleet."""


class UnknownName(Struct, frozen=True):
    typed: str
    problem: str
    nearest: str | None


class Selection(Struct, frozen=True):
    nodes: tuple[str, ...]
    unknown: Sequence[UnknownName]


def selection_in(cached: CachedSnapshot, params: QueryParams) -> Selection:
    """Raises `InputError` unless it has at least one node."""
    targets = tuple(dict.fromkeys((*map(unquote, params.getlist("pick")), *params.getlist("node"))))
    if not 0 < len(targets) <= _MOST_NODES:
        raise InputError(f"Choose from 1 to {_MOST_NODES} nodes. `muster forecast --selector` takes any number.")
    selection = cached.memo(("selection", targets), lambda: _resolve(cached, targets))
    if not selection.nodes:
        first = selection.unknown[0]
        raise InputError(first.problem + (f" Did you mean {first.nearest}?" if first.nearest else ""))
    return selection


def _resolve(cached: CachedSnapshot, targets: Sequence[str]) -> Selection:
    names = cached.cluster_view.nodes.keys()
    nodes, unknown = list[str](), list[UnknownName]()
    for target in targets:
        typed = target if target in names else target.strip().removeprefix("node/")
        try:
            nodes.append(cached.forecaster.named(typed))
        except InputError:
            is_shared = any(name.startswith(f"{typed}@") for name in names)
            problem = f"{'More than one node' if is_shared else 'No node that was read'} is called {quoted(typed)}."
            nearest = nearest_name(typed, names - {*targets}) if len(unknown) < _MOST_SUGGESTIONS else None
            unknown.append(UnknownName(typed, problem, nearest))
    return Selection(tuple(dict.fromkeys(nodes)), unknown)
