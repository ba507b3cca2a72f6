"""Which `muster drain` to offer after a forecast, and why the plain one would be refused.

A forecast is of the engine's own drain, which has no brakes. `muster drain` also heeds the limit on nodes out at once,
other controllers, and each workload's last ready replica, so it can refuse nodes whose forecast is safe. The offer is
therefore decided by the code that decides the operation's plan (`safety_checks`), and not from the verdict.

Every command that is offered would begin. One that takes a risk is offered only as a rehearsal. None is offered for a
drain that would begin and might not finish.
"""

from collections.abc import Iterator, Sequence

from muster.forecast.operation_view import OperationView, is_locked_by_another
from muster.forecast.safety_checks import Risk, busy_refusals, forecast_with_risks, max_out_refusals, pools_of
from muster.model.accepted_risks import DATA_RISK, acceptance_of
from muster.model.drain_offer import DrainOffer, OfferedCommand
from muster.model.observation import NodeState
from muster.text.wording import listed, muster_command

_ONLY_COSTS = ("short", "lost", DATA_RISK)
"""The drain ends despite these. Any other risk can hold or stop it, even once it is accepted."""
_MOST_ACCEPTED, _MOST_NAMED = 10, 100
"""Nobody reads a longer command before running it."""


def offer_drain(seen: OperationView, names: Sequence[str], selector: str | None = None) -> DrainOffer:
    """`selector` picks exactly these nodes, and stands for them in a command."""
    if unknowns := seen.cluster.unknowns:
        return DrainOffer(tuple(f"It needs {fact.needs}, which could not be read." for fact in unknowns))
    nodes = [node for name in names if (node := seen.cluster.node_named(name))]
    if len(nodes) < len(names) or not nodes:
        return DrainOffer(("Not all of these nodes were read.",))
    risks, taken, limits = _risks(seen, nodes), _taken_by_others(seen, nodes), max_out_refusals(seen, names)
    refusals = (*taken, *limits, *(f"{risk.summary.rstrip('.')}. {risk.only_way_out}".strip() for risk in risks))
    commands = list(_within_limit(seen, nodes)) if limits else []
    limit = _limit_flags(seen, names) if limits else ()
    accepted = _accept_flags(risks)
    if not taken and limit is not None and accepted is not None:
        changes = ["the limit raised"] * bool(limit) + ["the risks accepted"] * bool(accepted)
        flags = (*(("--selector", selector) if selector else ()), *limit, *accepted)
        purpose = f"With {listed(changes)}:" if changes else ""
        commands += _commands(() if selector else names, flags, purpose, only_rehearse=bool(risks))
    return DrainOffer(tuple(dict.fromkeys(refusals)), tuple(commands))


def _risks(seen: OperationView, nodes: Sequence[NodeState]) -> list[Risk]:
    return forecast_with_risks(seen, nodes, seen.forecaster.drain([node.ref.name for node in nodes]))[1]


def _taken_by_others(seen: OperationView, nodes: Sequence[NodeState]) -> list[str]:
    locked = (
        f"{node.lock.holder} is working on {node.ref.name} (operation {node.lock.operation})."
        for node in nodes
        if node.lock and is_locked_by_another(seen, node)
    )
    return [*busy_refusals(nodes), *locked]


def _accept_flags(risks: Sequence[Risk]) -> Sequence[str] | None:
    """None unless flags would get the drain through."""
    accepted = dict.fromkeys(acceptance_of(risk.name, risk.subject) for risk in risks)
    if len(accepted) > _MOST_ACCEPTED or any(risk.name not in _ONLY_COSTS for risk in risks):
        return None
    return [word for acceptance in accepted for word in ("--accept", acceptance)]


def _limit_flags(seen: OperationView, names: Sequence[str]) -> Sequence[str] | None:
    """None for the control plane, whose limit no flag raises. The flag sets that of every pool, so it must fit each."""
    pools = pools_of(seen)
    entered = {pools[name].name: pools[name] for name in names if name not in pools[name].out}.values()
    if any(pool.is_control_plane and not pool.allows(names) for pool in entered):
        return None
    return "--max-out", str(max(len(pool.out | pool.nodes.intersection(names)) for pool in entered))


def _within_limit(seen: OperationView, nodes: Sequence[NodeState]) -> Iterator[OfferedCommand]:
    """The drain of as many of the nodes as may be out at once, if nothing else stands in its way."""
    pools, part = pools_of(seen), dict[str, NodeState]()
    for node in nodes:
        if len(part) < _MOST_NAMED and pools[node.ref.name].allows((*part, node.ref.name)):
            part[node.ref.name] = node
    names, states = list(part), list(part.values())
    if part and not (_taken_by_others(seen, states) or _risks(seen, states)):
        yield from _commands(names, (), f"Within the limit, only {listed(names)}:")


def _commands(
    names: Sequence[str], flags: Sequence[str], purpose: str, *, only_rehearse: bool = False
) -> Iterator[OfferedCommand]:
    rehearsal = muster_command("drain", "--dry-run", *flags, on=names)
    yield OfferedCommand(label="Rehearse", command=rehearsal, writes=False, purpose=purpose)
    if not only_rehearse:
        yield OfferedCommand(label="Drain", command=muster_command("drain", *flags, on=names), writes=True)
