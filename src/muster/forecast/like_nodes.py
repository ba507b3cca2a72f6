"""Spares a plan of many waves from modelling the whole cluster again after each.

A wave leaves its nodes empty, and the scheduler favours empty nodes. So say that each node of the next wave moves all
its replicas to an empty node just like it. The cluster is then what it was before that wave, except that those pairs
of nodes have exchanged names. Both nodes of each pair have had their turn, so no later wave asks about either, and the
same forecaster serves on, with all that it has worked out. For example, a is empty and b runs web. Once b is drained
onto a, one node is empty and one runs web, as before, and a drain of c ends in the same way.

This only chooses which of the possible placements the later waves are forecast on. Each wave is still forecast in
full, for any placement of its own replicas.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from muster.grouping import group_by
from muster.model.forecaster import ComparesNodes, Forecaster


class EmptiedNodes:
    """The nodes that earlier waves have left empty in one forecaster's cluster."""

    def __init__(self, forecaster: Forecaster, likenesses: Mapping[str, int], drained: Iterable[str] = ()) -> None:
        self.forecaster, self._likenesses = forecaster, likenesses
        self._empty: list[str] = []
        if isinstance(forecaster, ComparesNodes):
            self._empty += (node for node in drained if node in likenesses and forecaster.is_empty(node))
            self._can_move_whole = cache(forecaster.can_move_whole)

    @staticmethod
    def before_any_wave(forecaster: Forecaster, *, compares: bool) -> "EmptiedNodes":
        likenesses = forecaster.likenesses() if compares and isinstance(forecaster, ComparesNodes) else {}
        return EmptiedNodes(forecaster, likenesses)

    def wave_like(self, last: Sequence[str], nodes: Iterable[str]) -> list[str]:
        """The first of these nodes that can move to empty ones, and no more of any kind than the last wave had."""
        had, empty = Counter(map(self._likenesses.get, last)), group_by(self._empty, self._likenesses.get)
        return list(self._stand_ins(nodes, [node for kind, alike in empty.items() for node in alike[: had[kind]]]))

    def after(self, wave: Sequence[str]) -> "EmptiedNodes":
        """Once the wave is given back, but for the names of nodes that have had their turn."""
        if len(stand_ins := self._stand_ins(wave, self._empty)) == len(wave):
            return self
        # To drain the empty node in a node's place moves nothing, and keeps the rest of the wave off that room.
        drained = [stand_ins.get(node, node) for node in wave]
        return EmptiedNodes(self.forecaster.after(drained), self._likenesses, dict.fromkeys((*self._empty, *drained)))

    def _stand_ins(self, nodes: Iterable[str], empty: Iterable[str]) -> dict[str, str]:
        """For the first of these nodes that can each move to an empty one like it, that one."""
        left, found = group_by(empty, self._likenesses.get), dict[str, str]()
        for node in nodes:
            if (alike := left.get(self._likenesses.get(node))) and self._can_move_whole(node):
                found[node] = alike.pop()
        return found
