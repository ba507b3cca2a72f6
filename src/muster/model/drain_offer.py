"""The commands that are offered after the forecast of a drain."""

from msgspec import Struct


class OfferedCommand(Struct, frozen=True, kw_only=True):
    label: str
    command: str
    writes: bool
    purpose: str = ""
    """How it, and the commands up to the next purpose, differ from the drain that was asked about."""


class DrainOffer(Struct, frozen=True):
    refusals: tuple[str, ...]
    """Why `muster drain` would not take these nodes as they were given."""
    commands: tuple[OfferedCommand, ...] = ()

    @property
    def rehearsals_only(self) -> "DrainOffer":
        """For an answer that is not about the cluster as it is now."""
        return DrainOffer(self.refusals, tuple(offered for offered in self.commands if not offered.writes))
