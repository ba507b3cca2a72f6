"""What one seed stands for: a small cluster, its operators' commands, and the conditions under which they work.

A scenario names no engine's objects, so the simulated and the real clusters play the same one. Every replica takes
one slot, and the nodes that no command names have enough slots for all of them until a fault takes that room away.
A new condition needs an entry here, and a way to stage it in each cluster.

    slow operator        a custom resource's pods are replaced seconds late, under `--accept unknown`
    sick sibling         a replica begins to crash or to fail its check
    broken replacements  every new replica crashes
    canaries             a job has two unpromoted canaries
    vanishing room       other work fills the spare nodes after a cordon, an eviction or a kill
    skewed clock         some nodes' clocks are wrong by 30 s or 5 min
    slow link            evictions, or all writes, arrive up to 3 s late
    two operators        each has a journal and a node, and they share a workload
    kill                 the process dies just before or after a write arrives, and is resumed
    local data           a replica writes to its node's disk, or a node has a volume that nothing mounts
    machine down         the command of `maintain` takes the machine down, for a while or for good
    new registration     a node registers again under the same name and a new ID

The real Nomad agents share one host, so their runs have no skewed clocks and no `--reboots`.
"""

import random
from dataclasses import dataclass, field

ENGINES = ("kubernetes", "nomad")
NODES = ("w1", "w2", "w3", "w4")
SLOTS = 6
FILLER = "filler"
"""The name of whatever takes up spare room."""
FOR_EVER = 100_000

HARMLESS = frozenset({"slow operator", "skewed clock", "slow link", "kill", "machine down"})
"""Conditions that give an operation no reason to refuse or stop."""
_SHARED = ("sick sibling", "broken replacements", "vanishing room", "skewed clock", "slow link", "two operators")
_SHARED += ("kill", "local data", "machine down", "new registration")
CONDITIONS = {"kubernetes": (*_SHARED, "slow operator"), "nomad": (*_SHARED, "canaries")}
_DATA = {"kubernetes": ("inline", "volume", "unused volume"), "nomad": ("sticky", "volume", "unused volume")}


@dataclass
class App:
    name: str
    homes: tuple[str, ...]
    """The node of each replica."""
    has_budget: bool = False
    replaced_after: float | None = None
    """For pods of a custom resource: how many seconds its operator takes."""
    canaries: tuple[str, ...] = ()
    """The nodes of a new version's unpromoted canaries."""
    data: str | None = None
    """A `volume` outlives its replica. Data that is `inline` or `sticky` shows only while the replica is there."""
    is_broken: bool = False
    """Its new replicas crash."""
    has_check: bool = False


@dataclass
class Command:
    verb: str
    nodes: tuple[str, ...]
    accept: tuple[str, ...] = ()
    max_out: int | None = None
    downtime: float = 0
    """For how many seconds the command of `maintain` takes the machine down, before it returns."""
    reboots: bool = False


@dataclass
class Fault:
    kind: str
    """`crash loop` or `failing check` of an app, `full` with so many slots left, or `new registration` of a node."""
    subject: str | int
    after: int | str
    """How many of the first operator's cordons and evictions come before it, or `kill` for while it is dead."""


@dataclass
class Operator:
    name: str
    commands: list[Command]
    """Each is run if the one before it has finished."""
    starts_after: float = 0
    lag: float = 0
    """How many seconds late its evictions arrive."""
    lags_all_writes: bool = False
    kills: dict[int, str] = field(default_factory=dict)
    """By the number of a write: whether the process dies `before` or `after` the write arrives."""
    resumes_after: float = 0

    @property
    def nodes(self):
        return {node for command in self.commands for node in command.nodes}


@dataclass
class Scenario:
    engine: str
    seed: int
    conditions: frozenset[str]
    apps: list[App]
    operators: list[Operator]
    faults: list[Fault] = field(default_factory=list)
    skews: dict[str, int] = field(default_factory=dict)
    """By how many seconds a node's clock is ahead."""
    unused_volumes: tuple[str, ...] = ()
    """The nodes with a volume that holds data, and that nothing mounts."""

    @property
    def must_finish(self):
        stays_down = any(command.downtime == FOR_EVER for user in self.operators for command in user.commands)
        return self.conditions <= HARMLESS and not stays_down

    @property
    def bystanders(self):
        """The nodes that no command names."""
        return [node for node in NODES if not any(node in operator.nodes for operator in self.operators)]

    def app(self, name):
        return next((app for app in self.apps if app.name == name), None)


def scenario_of(engine, seed):
    chance = random.Random(f"{engine} {seed}")
    conditions = frozenset(chance.sample(CONDITIONS[engine], chance.choice([0, 1, 1, 1, 2, 2, 2, 3, 3, 4])))
    if "two operators" in conditions and chance.random() < 0.6:
        conditions |= {"slow link"}
    scenario = Scenario(engine, seed, conditions, _apps(chance), _operators(chance, conditions))
    for name, add in _ADDERS.items():
        if name in conditions:
            add(chance, scenario)
    if not scenario.must_finish and chance.random() < 0.25:
        _accept(scenario, chance.choice(["hang", "unknown", "short"]))
    return scenario


def _apps(chance):
    web = chance.choice([("w1", "w2"), ("w1", "w2"), ("w1", "w1"), ("w1", "w2", "w3"), ("w1", "w1", "w2")])
    apps = [App("web", web, has_budget=chance.random() < 0.3)]
    if chance.random() < 0.6:
        apps.append(App("api", tuple(chance.choices(NODES, k=2)), has_budget=chance.random() < 0.5))
    if chance.random() < 0.4:
        apps.append(App("solo", (chance.choice(NODES[:2]),)))
    return apps


def _operators(chance, conditions):
    def verb():
        return "maintain" if "machine down" in conditions else chance.choice(["drain", "maintain", "retire"])

    if "two operators" in conditions:
        return [
            Operator("ann", [Command(verb(), ("w1",), max_out=2)]),
            Operator("bob", [Command(verb(), ("w2",), max_out=2)], starts_after=chance.choice([0, 0, 0, 1, 4])),
        ]
    if (chosen := verb()) == "maintain":
        command = Command(chosen, NODES[: chance.randint(1, 3)], max_out=chance.choice([None, None, 2]))
    else:
        command = Command(chosen, NODES[: chance.choice([1, 1, 2])], max_out=2)
    return [Operator("ann", [command])]


def _commands(scenario):
    return [command for operator in scenario.operators for command in operator.commands]


def _accept(scenario, *risks):
    for command in _commands(scenario):
        command.accept += risks


def _moment(chance, scenario, earliest=0):
    if scenario.operators[0].kills and chance.random() < 0.6:
        return "kill"
    return chance.randint(earliest, 3)


def _add_kills(chance, scenario):
    for operator in scenario.operators:
        writes = chance.sample(range(1, 9), chance.choice([1, 1, 2]))
        operator.kills = {write: chance.choice(["before", "after"]) for write in writes}
        operator.resumes_after = chance.choice([0, 5, 45])


def _add_slow_operator(chance, scenario):
    web = scenario.app("web")
    web.replaced_after, web.has_budget = chance.choice([3, 8, 25]), False
    _accept(scenario, "unknown")


def _add_sick_sibling(chance, scenario):
    kind = chance.choice(["crash loop", "failing check"])
    scenario.app("web").has_check = kind == "failing check"
    scenario.faults.append(Fault(kind, "web", _moment(chance, scenario)))


def _add_broken_replacements(chance, scenario):
    chance.choice(scenario.apps).is_broken = True


def _add_canaries(chance, scenario):
    scenario.app("web").canaries = tuple(chance.choices(NODES[2:], k=2))


def _add_vanishing_room(chance, scenario):
    scenario.faults.append(Fault("full", chance.choice([0, 0, 1]), _moment(chance, scenario, earliest=1)))


def _add_new_registration(chance, scenario):
    scenario.faults.append(Fault("new registration", "w1", _moment(chance, scenario, earliest=1)))


def _add_skew(chance, scenario):
    scenario.skews = {node: chance.choice([-300, -30, -30, 30, 300]) for node in ("w1", chance.choice(NODES))}
    if chance.random() < 0.5:
        _accept(scenario, "hang")


def _add_slow_link(chance, scenario):
    for operator in scenario.operators:
        operator.lag, operator.lags_all_writes = chance.choice([0.5, 1.5, 1.5, 3]), chance.random() < 0.25


def _add_downtime(chance, scenario):
    for command in _commands(scenario):
        command.downtime, command.reboots = chance.choice([15, 40, 70, 70, FOR_EVER]), chance.random() < 0.3


def _add_data(chance, scenario):
    kind, ann = chance.choice(_DATA[scenario.engine]), scenario.operators[0]
    if kind == "unused volume":
        scenario.unused_volumes = ("w1",)
    else:
        scenario.apps.append(App("db", ("w1",), data=kind))
    if (dice := chance.random()) < 0.3:
        _accept(scenario, *(f"data:{node}" for node in NODES))
    elif dice < 0.55 and ann.commands[0].verb == "retire":
        ann.commands.insert(0, Command("drain", ("w1",), ("data:w1",), max_out=2))


_ADDERS = {
    "kill": _add_kills,
    "slow operator": _add_slow_operator,
    "sick sibling": _add_sick_sibling,
    "broken replacements": _add_broken_replacements,
    "canaries": _add_canaries,
    "vanishing room": _add_vanishing_room,
    "new registration": _add_new_registration,
    "skewed clock": _add_skew,
    "slow link": _add_slow_link,
    "machine down": _add_downtime,
    "local data": _add_data,
}
