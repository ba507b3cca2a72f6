"""Ways of making the choices that are Nomad's: which group goes next, which replica, and to which node."""

from collections.abc import Callable, Hashable, Sequence
from math import inf
from random import Random

from msgspec import Struct

from muster.engines.common.node_bitset import NodeSet, node_set
from muster.engines.nomad.forecast.crowding_out import Places
from muster.engines.nomad.forecast.free_room import FreeRoom
from muster.engines.nomad.forecast.group_migration import GroupMigration
from muster.engines.nomad.forecast.task_groups import ForecastGroup
from muster.engines.nomad.scheduler.node_selection import MAX_CANDIDATE_NODES

_ENDLESS = 2.0**53

Progress = Callable[[], Hashable]
"""Gives how far the run has got."""


class GreedyStrategy(Struct, frozen=True):
    """By default the likely course: the largest group first, and each replica on the fullest node that holds it."""

    victim: ForecastGroup | None = None
    """This group goes last, and the others waste as much of its room as they can."""
    largest_first: bool = True

    def group(self, ready: Sequence[GroupMigration], progress: Progress) -> int:
        return ready.index(min(ready, key=self.rank))

    def rank(self, migration: GroupMigration) -> float:
        """Orders groups that are too many to choose from one by one."""
        if (workload := migration.workload) is self.victim:
            return inf
        size = workload.size[0] + workload.size[1]
        return -size if self.largest_first else size

    def replica(self, options: int) -> int:
        return 0 if self.largest_first else options - 1

    def favoured(self, room: FreeRoom, workload: ForecastGroup) -> NodeSet:
        """The nodes to offer first, since only a few are offered."""
        return room.candidates(self.victim) if self.victim else 0

    def node(self, nodes: Sequence[int], workload: ForecastGroup, room: FreeRoom) -> int:
        if self.victim is None:
            free_memory = [room.free[node][1] for node in nodes]
            return free_memory.index(min(free_memory))
        wanted = [(at, size, workload.size[at]) for at, size in enumerate(self.victim.size[:3]) if size]
        suited, wastes = room.candidates(self.victim), []
        harmful = [node for node in nodes if suited >> node & 1] or nodes
        for node in harmful:
            free, before, after = room.free[node], _ENDLESS, _ENDLESS
            for at, size, taken in wanted:
                if (fits := free[at] / size) < before:
                    before = fits
                if (fits := (free[at] - taken) / size) < after:
                    after = fits
            wastes.append((int(before) - int(after), -(after % 1)))
        return nodes.index(harmful[wastes.index(max(wastes))])


class CrowdingStrategy:
    """Sends replicas to the places that leave the victim no node. Those go first, and then the victim."""

    def __init__(self, victim: ForecastGroup, places: Places) -> None:
        self._victim = victim
        self._places = {workload: list(nodes) for workload, nodes in places.items()}
        self._elsewhere = ~node_set(node for nodes in places.values() for node in nodes)

    def group(self, ready: Sequence[GroupMigration], progress: Progress) -> int:
        return ready.index(min(ready, key=self.rank))

    def rank(self, migration: GroupMigration) -> float:
        return 1 if migration.workload is self._victim else 0 if self._places.get(migration.workload) else 2

    def replica(self, options: int) -> int:
        return 0

    def favoured(self, room: FreeRoom, workload: ForecastGroup) -> NodeSet:
        return 1 << nodes.pop() if (nodes := self._places.get(workload)) else self._elsewhere

    def node(self, nodes: Sequence[int], workload: ForecastGroup, room: FreeRoom) -> int:
        return 0


class AlreadyTriedError(Exception):
    """An earlier script got to the same point by another way, and every way on from there has been run."""


class ScriptedStrategy:
    """Follows a list of choices. Past its end it takes the first option, or a random one if it has a generator.

    The nodes outside `focus` matter to no contested group, so they count as one option.
    """

    def __init__(
        self,
        focus: NodeSet,
        script: Sequence[int] = (),
        random: Random | None = None,
        visited: set[Hashable] | None = None,
    ) -> None:
        self._focus = focus
        self._script = script
        self._random = random
        self._visited = set() if visited is None else visited
        self._made: list[tuple[int, int]] = []
        self.has_missed_nodes = False
        """Whether a replica had more nodes than are offered."""

    def next_script(self) -> "ScriptedStrategy | None":
        """The next script in the order that visits them all."""
        made = self._made
        for last in reversed(range(len(made))):
            if made[last][0] + 1 < made[last][1]:
                script = [*(choice for choice, _ in made[:last]), made[last][0] + 1]
                return ScriptedStrategy(self._focus, script, visited=self._visited)
        return None

    def group(self, ready: Sequence[GroupMigration], progress: Progress) -> int:
        if not self._random and len(self._made) >= len(self._script):
            if (point := progress()) in self._visited:
                raise AlreadyTriedError
            self._visited.add(point)
        return self._choose(len(ready))

    def rank(self, migration: GroupMigration) -> float:
        return self._random.random() if self._random else 0

    def replica(self, options: int) -> int:
        return self._choose(options)

    def favoured(self, room: FreeRoom, workload: ForecastGroup) -> NodeSet:
        return self._focus

    def node(self, nodes: Sequence[int], workload: ForecastGroup, room: FreeRoom) -> int:
        in_focus = sum([self._focus >> node & 1 for node in nodes])
        self.has_missed_nodes |= in_focus == MAX_CANDIDATE_NODES
        return self._choose(min(len(nodes), in_focus + 1))

    def _choose(self, options: int) -> int:
        if len(self._made) < len(self._script):
            choice = self._script[len(self._made)]
        else:
            choice = self._random.randrange(options) if self._random else 0
        self._made.append((choice, options))
        return choice


PlacementStrategy = GreedyStrategy | CrowdingStrategy | ScriptedStrategy
"""Each gives its choices as positions among the options."""
