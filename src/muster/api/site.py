"""Where an operator works: a cluster, a configuration and a journal."""

import getpass
import os
import socket
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from muster.api.answers import explained, names_or_files
from muster.api.catalogue import known_code
from muster.api.engines import pick
from muster.api.second_source import is_providers, spelt_out, subjects_within, with_providers
from muster.config.folders import state_folder
from muster.config.loading import load_config
from muster.config.schema import Config
from muster.model.control import Rehearsal
from muster.model.diagnosis import Diagnosis
from muster.model.engine import Connection, Progress, Snapshot, Target
from muster.model.errors import InputError
from muster.model.intent import SetIntent
from muster.model.journal import Journal, Status
from muster.model.sets import SetPolicy
from muster.model.sifting import without_ignored
from muster.model.supply import Supply
from muster.model.thresholds import Thresholds
from muster.model.variables import Variables
from muster.operations.audit.checking import check_with_providers
from muster.operations.command import run_command
from muster.operations.desk import Desk
from muster.operations.journal import SqliteJournal
from muster.operations.rehearsing import rehearsed
from muster.operations.store_journal import StoreJournal
from muster.operations.world import World
from muster.providers.configured import providers_of, supplies_of


@dataclass(frozen=True, kw_only=True)
class Site:
    connection: Connection
    engine: str | None = None
    state: Path | None = None
    config: Path | None = None
    is_live: bool = True
    """Beside files, the usual configuration is not read: they are often of somebody else's cluster."""
    _identities: list[str] = field(default_factory=list, init=False, repr=False, compare=False)
    """The cluster's, once it is known. Finding it costs a reading of the whole cluster."""

    @cached_property
    def settings(self) -> Config:
        return load_config(self.config) if self.is_live or self.config else Config()

    @property
    def thresholds(self) -> Thresholds:
        return self.settings.thresholds

    def open_journal(self, *, to_write: bool, waits: bool = True) -> SqliteJournal | StoreJournal:
        """A file that does not exist is made only `to_write`. `waits` is for telling a live holder from a dead one."""
        if self.shares_journal:
            return StoreJournal(pick(self.engine, self.connection).store(self.connection), waits=waits)
        return SqliteJournal(self.journal_path if to_write or os.path.lexists(self.journal_path) else None)

    @property
    def shares_journal(self) -> bool:
        return self.is_live and self.settings.journal == "cluster" and not self.state

    @property
    def journal_path(self) -> Path:
        path = self.state or state_folder() / "journal.db"
        if not (self.state or path.is_absolute()):
            raise InputError("This user has no home folder for the journal. Give --state, or set XDG_STATE_HOME.")
        return path

    def live_desk(self, journal: Journal, progress: Progress) -> Desk:
        """The caller closes the desk's control."""
        providers = providers_of(self.settings)
        control = pick(self.engine, self.connection).control(self.connection, progress, self.thresholds)
        self._identities[:] = [control.identity]
        supplies = supplies_of(self.settings, control.identity)
        world = World(control, providers, run_command, supplies=supplies, policies=self._policies)
        return Desk(world, journal, _user(), self.thresholds)

    def dry_desk(self, progress: Progress, past: Journal | None = None) -> Desk:
        """Rehearses on the live cluster as it is now. It takes over the sets' history and open work from `past`."""
        live = self.live_desk(SqliteJournal(), progress)
        with closing(live.world.control) as control:
            desk = self._rehearsing(control.confirm(None).rehearsal(), live.world.supplies)
        desk = replace(desk, original=control.identity)
        if past:
            for record in (it for it in past.records() if it.cluster == control.identity):
                if isinstance(record.intent, SetIntent) or record.status is Status.INTERRUPTED:
                    desk.copy_in(record, past.entries(record.id))
        return desk

    def rehearsal_desk(self, rehearsal: Rehearsal) -> Desk:
        """Files do not say which cluster they are of, so no provider's set can be found from them."""
        return self._rehearsing(rehearsal, {})

    def check(self, snapshot: Snapshot, progress: Progress) -> Diagnosis:
        return self.heeding_ignores(self.audit(snapshot, progress))

    def audit(self, snapshot: Snapshot, progress: Progress) -> Diagnosis:
        """Every finding, with the providers as a second source."""
        return self._diagnosis(snapshot, self._supplies(progress))

    def heeding_ignores(self, audit: Diagnosis) -> Diagnosis:
        """Only `check` does."""
        for place, ignore in enumerate(self.settings.ignore):
            if ignore.code:
                known_code(ignore.code, f"ignore[{place}] in {self.config or 'muster.toml'}: ")
        return without_ignored(audit, self.settings.ignore)

    def why(
        self, snapshot: Snapshot, targets: Sequence[str], progress: Progress, variables: Variables | None = None
    ) -> Diagnosis:
        """A target may be a file."""
        with names_or_files(targets, variables) as asked:
            return self.explained(snapshot, asked, progress)

    def explained(
        self, snapshot: Snapshot, targets: Sequence[Target], progress: Progress, audit: Diagnosis | None = None
    ) -> Diagnosis:
        """No text is taken for a path. Providers are asked about a set or an instance, and a node without `audit`."""
        if not providers_of(self.settings):
            return explained(snapshot, targets, self.thresholds)
        sets = [name for name, it in self.settings.sets.items() if it.provider and self.is_live]
        targets = [spelt_out(it, sets, snapshot) for it in targets]
        theirs = [it for it in targets if isinstance(it, str) and is_providers(it)]
        answer = explained(snapshot, [it for it in targets if it not in theirs], self.thresholds)
        if not (theirs or any(it.startswith("node/") for it in answer.subjects)):
            return answer
        supplies = self._supplies(progress)
        within = subjects_within(theirs, snapshot, supplies)
        return with_providers(answer, audit or self._diagnosis(snapshot, supplies), within)

    def _supplies(self, progress: Progress) -> Mapping[str, Supply]:
        if not (self.is_live and self.settings.sets and providers_of(self.settings)):
            return {}
        if not self._identities:
            engine = pick(self.engine, self.connection)
            with closing(engine.control(self.connection, progress, self.thresholds)) as control:
                self._identities.append(control.identity)
        return supplies_of(self.settings, self._identities[-1])

    def _diagnosis(self, snapshot: Snapshot, supplies: Mapping[str, Supply]) -> Diagnosis:
        if not (providers := providers_of(self.settings)):
            return snapshot.check(self.thresholds)
        with closing(self.open_journal(to_write=False, waits=False)) as journal:
            return check_with_providers(snapshot, self.thresholds, providers, supplies, self._policies, journal)

    @property
    def _policies(self) -> Mapping[str, SetPolicy]:
        return {name: it.policy for name, it in self.settings.sets.items() if self.is_live or not it.provider}

    def _rehearsing(self, rehearsal: Rehearsal, supplies: Mapping[str, Supply]) -> Desk:
        world = rehearsed(rehearsal, providers_of(self.settings), supplies, self._policies)
        return Desk(world, SqliteJournal(), _user(), self.thresholds)


def _user() -> str:
    try:
        name = getpass.getuser()
    except (KeyError, OSError):
        name = f"uid {os.getuid()}"
    return f"{name}@{socket.gethostname()}"
