"""What version 1 of muster.toml holds. Add keys only with defaults, and rename nothing."""

from datetime import timedelta
from pathlib import Path
from typing import ClassVar, Literal

from msgspec import Struct

from muster.config.validation import TomlValidator
from muster.model.accepted_risks import StandingAcceptance
from muster.model.declared_owner import DeclaredOwner
from muster.model.diagnosis import IgnoreRule
from muster.model.finding import Severity
from muster.model.sets import SetPolicy
from muster.model.thresholds import Thresholds

VERSION = 1


class ProviderSettings(Struct, frozen=True, tag_field="kind"):
    """A `[providers.NAME]` table. Each kind of provider has a subclass in its own package, tagged with its `kind`."""

    template_type: ClassVar[type[Struct]]

    def read_template(self, table: object, key: str, validator: TomlValidator) -> Struct:
        """Validates the `[sets.NAME.template]` table of a set on this provider."""
        return validator.table(table, self.template_type, key)

    def group_named_by(self, template: Struct | None) -> str | None:
        """The template's `group`, if it names a group of the platform's own. Only one set may manage that group."""
        return None

    def agrees_with(self, other: "ProviderSettings") -> bool:
        """Whether the two providers give the same answer for any provider ID that both own."""
        return self == other


class DeclaredSet(Struct, frozen=True):
    policy: SetPolicy
    provider: str | None = None
    """None for an OpenShift MachineSet, which has a template of its own."""
    template: Struct | None = None
    """Of the provider's kind."""


class ServeSettings(Struct, frozen=True, kw_only=True):
    keep_size: bool = False
    repair: bool = False
    remove_gone_nodes: bool = False
    approve_certificates: bool = False
    resume: bool = False
    interval: timedelta = timedelta(seconds=30)

    @property
    def may_write(self) -> bool:
        """A controller must be able to finish what it began, so each of them implies `resume`."""
        return self.resume or self.keep_size or self.repair or self.remove_gone_nodes or self.approve_certificates


class ReceiverSettings(Struct, frozen=True, kw_only=True):
    """A `[notify.NAME]` table. The URL is a secret, so everything else calls the receiver by that name."""

    url: str | None = None
    url_file: Path | None = None
    url_env: str | None = None
    severity: Severity = Severity.WARNING
    settle: timedelta = timedelta(seconds=30)
    unreadable_after: timedelta = timedelta(minutes=3)
    cluster: str | None = None
    """What messages call the cluster."""

    def __post_init__(self) -> None:
        if sum(map(bool, (self.url, self.url_file, self.url_env))) != 1:
            raise ValueError("needs exactly one of url, url_file and url_env")


class Config(Struct, frozen=True, kw_only=True):
    providers: dict[str, ProviderSettings] = {}
    sets: dict[str, DeclaredSet] = {}
    serve: ServeSettings = ServeSettings()
    journal: Literal["file", "cluster"] = "file"
    history: Literal["file", "cluster"] | None = None
    notify: dict[str, ReceiverSettings] = {}
    thresholds: Thresholds = Thresholds()
    ignore: tuple[IgnoreRule, ...] = ()
    accept: tuple[StandingAcceptance, ...] = ()
    owner: tuple[DeclaredOwner, ...] = ()
