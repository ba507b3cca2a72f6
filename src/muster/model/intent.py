"""What an operator asked for. Journals store these: add fields only with defaults, and keep their stored names."""

from datetime import timedelta
from typing import TypeAlias

from msgspec import Struct, field

from muster.model.accepted_risks import StandingAcceptance
from muster.model.step import ApproveCsr, NodeRef, SkipMachineDrain
from muster.model.window import Window


class OperationOptions(Struct, frozen=True, kw_only=True):
    """What the operator allows."""

    accept: tuple[str, ...] = ()
    """Risks by name, such as `short`, `lost:pod/shop/debug` or `short:statefulset/db/*`."""
    standing: tuple[StandingAcceptance, ...] = ()
    """Those that muster.toml accepts."""
    off: tuple[str, ...] = ()
    """The IDs of the nodes whose machines the operator says are off."""
    surge: bool = False
    deadline: timedelta | None = timedelta(hours=1)
    """For each wave."""
    most_out: int | None = None
    """How many nodes of a pool may be out at once, in place of the default percentage."""

    @property
    def acceptances(self) -> tuple[str, ...]:
        return (*self.accept, *(standing.acceptance for standing in self.standing))


class _Intent(Struct, frozen=True, tag_field="operation"):
    pass


class DrainIntent(_Intent, frozen=True, tag="drain"):
    nodes: tuple[NodeRef, ...]


class UndrainIntent(_Intent, frozen=True, tag="undrain"):
    nodes: tuple[NodeRef, ...]


class MaintainIntent(_Intent, frozen=True, tag="maintain"):
    nodes: tuple[NodeRef, ...]
    command: str
    reboots: bool = False
    windows: tuple[Window, ...] = ()
    """With any, a wave begins only while one is open."""
    gates: tuple[str, ...] = ()
    """Shell commands that must succeed before each wave."""


class RetireIntent(_Intent, frozen=True, tag="retire"):
    nodes: tuple[NodeRef, ...]


class FixTarget(Struct, frozen=True):
    subject: str
    node: NodeRef | None = None
    """The node that its remediation acts on. A subject changes when a node of the same name goes; an ID does not."""
    write: ApproveCsr | SkipMachineDrain | None = None
    """The step that the plan showed, if the remediation is a single step."""
    had_fault: bool = False
    """Whether a finding concerned it when the plan was made."""


class FixIntent(_Intent, frozen=True, tag="fix"):
    targets: tuple[FixTarget, ...] = field(name="patients")

    @property
    def nodes(self) -> tuple[NodeRef, ...]:
        return tuple(target.node for target in self.targets if target.node)


class ForgetIntent(_Intent, frozen=True, tag="forget"):
    """Removes the records of down nodes whose machines the provider confirms gone. It touches no machine."""

    nodes: tuple[NodeRef, ...]


class _OnSet(_Intent, frozen=True):
    set: str

    @property
    def nodes(self) -> tuple[NodeRef, ...]:
        """It chooses them as it goes."""
        return ()


class ScaleIntent(_OnSet, frozen=True, tag="scale"):
    size: int
    declared: int | None = None
    """The size in muster.toml at the time. Once that changes, it is the wanted size again."""


class RollIntent(_OnSet, frozen=True, tag="roll"):
    """A repair is a roll of the members that are named."""

    members: tuple[str, ...]
    """The IDs of those to replace."""
    size: int


class ReapIntent(_OnSet, frozen=True, tag="reap"):
    """Its record in the journal is the evidence that these instances were seen leaked."""

    leaked: tuple[str, ...]
    past_grace: tuple[str, ...] = field(default=(), name="ripe")
    """Those that were also seen leaked a grace period ago. Only these are destroyed."""


SetIntent: TypeAlias = ScaleIntent | RollIntent | ReapIntent
Intent: TypeAlias = DrainIntent | UndrainIntent | MaintainIntent | RetireIntent | FixIntent | ForgetIntent | SetIntent
