"""What a forecast is asked to suppose.

The command line, the HTTP query and the Python function each build one `WhatIf`, and it reaches the engine unchanged.
To add a what-if, add a field here and an option of that name in `cli/forecast.py`, and apply it in `supposing` in each
engine's `forecast/forecaster.py`. The HTTP parameter is derived from the field. To offer it to Python programs too, add
an argument to `forecast` in `app/queries.py`.
"""

from datetime import timedelta

from msgspec import Struct, field

from muster.model.errors import InputError
from muster.model.forecast import Disruption

DEFAULT_DRAIN_DEADLINE = timedelta(hours=1)
_MAX_ADDED_NODES = 5000


class DrainOptions(Struct, frozen=True, kw_only=True):
    """Those of Nomad's own drain. On Kubernetes the deadline changes nothing, and `ignore_system` is refused."""

    deadline: timedelta | None = DEFAULT_DRAIN_DEADLINE
    ignore_system: bool = False
    for_operation: bool = False
    """The drain is muster's, which kills nothing at its deadline: it waits for batch work. Every engine takes this."""


class WhatIf(Struct, frozen=True, kw_only=True):
    nodes: tuple[str, ...] = field(default=(), name="node")
    """To drain, as the operator names them."""
    selector: str | None = None
    """Picks more nodes to drain, by label."""
    each: bool = False
    """Drain each of them alone. If none is picked, each node of the cluster."""
    by: str | None = None
    """With `each`, take together the nodes that have one value of this key: `zone`, `datacenter`, `pool` or a label.

    Without `each` it is `KEY=VALUE`, and picks that one group."""
    fail: bool = False
    """The nodes die, and are not drained."""
    rolling: bool = False
    """The nodes are maintained in waves, each given back before the next. If none is picked, all of them are."""
    spare: bool = False
    """Find which of the nodes can be removed for good. If none is picked, any may be."""
    add_nodes: int = 0
    like: str | None = None
    """The node that the added ones copy."""
    deadline: timedelta | None = DEFAULT_DRAIN_DEADLINE
    ignore_system: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.add_nodes <= _MAX_ADDED_NODES:
            raise InputError(f"add_nodes is {self.add_nodes}. Give a number from 1 to {_MAX_ADDED_NODES:,}.")
        if bool(self.add_nodes) != (self.like is not None):
            raise InputError("add_nodes and like go together.")
        if self.by is not None and not (self.group_key and self.each == (self.group is None)):
            raise InputError("by takes a key, such as zone, and goes with each. Without each, give one group: zone=a.")
        if self.rolling and (self.each or self.fail or self.ignore_system):
            raise InputError("rolling cannot go with each, fail or ignore_system.")
        if self.spare and (self.each or self.fail or self.rolling or self.add_nodes or self.ignore_system):
            raise InputError("spare cannot go with each, fail, rolling, add_nodes or ignore_system.")
        if self.fail and self.ignore_system:
            raise InputError("fail cannot go with ignore_system, which is an option of a drain.")
        if self.deadline is not None and self.deadline <= timedelta(0):
            raise InputError("Give a deadline above zero, or None.")

    @property
    def group_key(self) -> str | None:
        return self.by and self.by.partition("=")[0].strip()

    @property
    def group(self) -> str | None:
        return self.by.partition("=")[2] if self.by and "=" in self.by else None

    @property
    def disruption(self) -> Disruption:
        if self.rolling:
            return Disruption.ROLLING
        return Disruption.FAILURE if self.fail else Disruption.DRAIN

    @property
    def is_plain_drain(self) -> bool:
        """Whether it is one drain of the real cluster, which `muster drain` could carry out."""
        return not (self.each or self.fail or self.rolling or self.spare or self.add_nodes)

    @property
    def drain_options(self) -> DrainOptions:
        return DrainOptions(
            deadline=self.deadline, ignore_system=self.ignore_system, for_operation=self.rolling or self.spare
        )

    @property
    def caption(self) -> str:
        """For a report: how the supposed cluster differs from the real one, if it does."""
        return f"This supposes {self.add_nodes:,} more like {self.like}." if self.add_nodes else ""
