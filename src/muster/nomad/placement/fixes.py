"""The smallest changes that would open nodes, each confirmed by running the model again."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from muster.model.nodeset import NodeSet, members
from muster.model.phrases import listed
from muster.model.placement import Fix
from muster.nomad.placement.ask import Ask
from muster.nomad.placement.fleet import Fleet
from muster.nomad.placement.host import Host
from muster.nomad.placement.job_changes import JobChange, job_change
from muster.nomad.placement.misses import Miss, easiest_first
from muster.nomad.placement.node_changes import LARGE, SLIP, SMALL, NodeChange, node_change
from muster.nomad.placement.placing import feasible, next_needs

_MOST_FIXES = 3
_MOST_TRIALS = 12
_MOST_KINDS_OF_MISS = 8


class _Plan(Struct):
    on_nodes: list[NodeChange]
    in_job: list[JobChange]
    nodes: NodeSet = 0

    @property
    def steps(self) -> dict[str, float]:
        """One step can meet several needs, as installing the CNI plugins does."""
        changes: list[NodeChange | JobChange] = [*self.on_nodes, *self.in_job]
        return {change.text: change.cost for change in changes}

    @property
    def cost(self) -> float:
        # Where several nodes agree on a spelling, the slip is more likely the job's.
        is_shared = self.nodes.bit_count() > 1 and any(change.cost == SLIP for change in self.on_nodes)
        return sum(self.steps.values()) + (SMALL - SLIP if is_shared else 0)


class Trial(Struct, frozen=True):
    """A change that opens nodes, with the fleet and the group's needs once it is made."""

    summary: str
    cost: float
    opened: NodeSet
    fleet: Fleet
    ask: Ask


def trials(fleet: Fleet, ask: Ask, misses: Sequence[Miss]) -> Iterator[Trial]:
    """The cheapest first."""
    before = feasible(fleet, ask)
    for plan in _plans(fleet, misses[:_MOST_KINDS_OF_MISS])[:_MOST_TRIALS]:
        changed = _carried_out(fleet, ask, plan)
        if opened := feasible(*changed) & ~before:
            yield Trial(_summary(plan, fleet, opened), plan.cost, opened, *changed)


def smallest_fixes(fleet: Fleet, ask: Ask, among: NodeSet) -> tuple[Fix, ...]:
    misses = easiest_first(fleet, next_needs(fleet, ask), among)
    found = list(_one_more_node(fleet, ask, misses))
    found += ((trial.cost, trial.opened, trial.summary) for trial in trials(fleet, ask, misses))
    found.sort(key=lambda each: (each[0], -each[1].bit_count(), each[2]))
    return tuple(Fix(summary, opened.bit_count()) for _, opened, summary in found[:_MOST_FIXES])


def _plans(fleet: Fleet, misses: Sequence[Miss]) -> list[_Plan]:
    """For each node, a plan that leans on changing it and one that leans on changing the job. Cheapest first."""
    plans: dict[tuple[str, ...], _Plan] = {}
    for needs, nodes in misses:
        for index in members(nodes):
            host = fleet.hosts[index]
            options = [(node_change(need, host), job_change(need, host)) for need in needs]
            if not all(on_node or in_job for on_node, in_job in options):
                continue
            for plan in (
                _Plan([it for it, _ in options if it], [it for other, it in options if it and not other]),
                _Plan([it for it, other in options if it and not other], [it for _, it in options if it]),
            ):
                known = plans.setdefault(tuple(plan.steps), plan)
                known.on_nodes = max(known.on_nodes, plan.on_nodes, key=len)
                known.nodes |= 1 << index
    # Of plans that differ only in a number, such as how far to lower memory, the cheapest is enough.
    unlike: dict[str, _Plan] = {}
    for plan in sorted(plans.values(), key=lambda plan: (plan.cost, -plan.nodes.bit_count())):
        unlike.setdefault("".join(filter(str.isalpha, "".join(plan.steps))), plan)
    return list(unlike.values())


def _carried_out(fleet: Fleet, ask: Ask, plan: _Plan) -> tuple[Fleet, Ask]:
    def changed(host: Host) -> Host:
        for change in plan.on_nodes:
            host = host.as_node(change.apply(host))
        return host

    needs = ask.needs
    for change in plan.in_job:
        needs = tuple(filter(None, map(change.apply, needs)))
    trial = fleet.fork()
    trial.change(plan.nodes if plan.on_nodes else 0, changed)
    return trial, replace(ask, needs=needs)


def _summary(plan: _Plan, fleet: Fleet, opened: NodeSet) -> str:
    parts = []
    if plan.on_nodes:
        names = sorted(fleet.cluster.node_names[index] for index in members(plan.nodes & opened or plan.nodes))
        parts.append(f"{_joined(plan.on_nodes)} on {listed(names)}")
    if plan.in_job:
        parts.append(f"{_joined(plan.in_job)} in the job")
    return ", and ".join(parts)


def _joined(changes: Sequence[NodeChange | JobChange]) -> str:
    texts = list(dict.fromkeys(change.text for change in changes))
    return listed(texts, len(texts))


def _one_more_node(fleet: Fleet, ask: Ask, misses: Sequence[Miss]) -> Iterator[tuple[float, NodeSet, str]]:
    """An empty twin of a node that only lacks room."""
    needs = next_needs(fleet, ask)
    full = (miss for miss in misses if all(need.cause.is_room for need in miss[0]))
    for failed, index in ((failed, index) for failed, nodes in full for index in members(nodes)):
        twin = fleet.hosts[index].holding(())
        if all(need.judge(twin) is True for need in (*failed, *needs)):
            yield LARGE + 0.5, 1 << index, f"add a node like {fleet.cluster.node_names[index]}"
            return
