"""Wires a cluster, muster.toml, the providers and a journal together, for one command or for `muster serve`."""

import getpass
import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from muster.app.differences import difference_for
from muster.app.engine_registry import pick_engine, rehearsal_of, require_known_code
from muster.app.finding_filters import without_ignored
from muster.app.offered_commands import diagnosis_for, offer_for, prediction_for
from muster.app.queries import maintenance_setup, why_for_targets
from muster.app.why_with_providers import add_provider_findings, expand_set_name, is_provider_subject, subjects_within
from muster.config.loading import load_config, state_folder
from muster.config.schema import Config
from muster.forecast.difference import compare
from muster.forecast.drain_offer import offer_drain
from muster.forecast.operation_view import OperationView
from muster.forecast.prediction import predict
from muster.forecast.rolling import MaintenanceSetup
from muster.model.control import Rehearsal
from muster.model.diagnosis import Diagnosis, IgnoreRule
from muster.model.difference import Difference
from muster.model.drain_offer import DrainOffer
from muster.model.engine import ConnectionOptions, ProgressCallback, no_progress
from muster.model.errors import InputError, ProviderError
from muster.model.forecast import Prediction
from muster.model.intent import SetIntent
from muster.model.journal import Journal, OperationStatus
from muster.model.key_value_store import LeaderLease
from muster.model.provider import NodeGroup
from muster.model.sets import SetPolicy
from muster.model.snapshot import Snapshot, Target
from muster.model.thresholds import Thresholds
from muster.model.what_if import DrainOptions, WhatIf
from muster.operations.audit.provider_check import check_with_providers
from muster.operations.environment import Environment, policies_by_member
from muster.operations.journal.cluster_store import StoreJournal
from muster.operations.journal.lease import leader_lease
from muster.operations.journal.lock_files import FileLease
from muster.operations.journal.sqlite import SqliteJournal
from muster.providers.registry import PROVIDER_KINDS, node_groups_of, providers_of
from muster.text.source_options import SourceOptions

if TYPE_CHECKING:
    from muster.operations.runner import OperationRunner


@dataclass(frozen=True, kw_only=True)
class Context:
    connection: ConnectionOptions
    engine: str | None = None
    state: Path | None = None
    config: Path | None = None
    is_live: bool = True
    """With files, the default muster.toml is not read: they are often of somebody else's cluster."""
    source: SourceOptions = field(default_factory=SourceOptions)
    """For the commands that answers offer."""
    _identities: list[str] = field(default_factory=list, init=False, repr=False, compare=False)
    """The cluster's, once it is known. Finding it costs a reading of the whole cluster."""

    @cached_property
    def settings(self) -> Config:
        return load_config(self.config, PROVIDER_KINDS) if self.is_live or self.config else Config()

    @property
    def thresholds(self) -> Thresholds:
        return self.settings.thresholds

    def open_journal(self, *, to_write: bool, waits: bool = True) -> SqliteJournal | StoreJournal:
        """A file that does not exist is made only `to_write`. `waits` to see whether a holder is alive."""
        if self.shares_journal:
            return StoreJournal(pick_engine(self.engine, self.connection).store(self.connection), waits=waits)
        return SqliteJournal(self.journal_path if to_write or os.path.lexists(self.journal_path) else None)

    @property
    def shares_journal(self) -> bool:
        return self.is_live and self.settings.journal == "cluster" and not self.state

    @property
    def shares_history(self) -> bool:
        """By default, only a process that has another reason to write to the cluster's store keeps it there."""
        settings = self.settings
        if settings.history:
            return settings.history == "cluster"
        return self.shares_journal and (settings.serve.may_write or bool(settings.notify))

    @property
    def journal_name(self) -> str:
        """Where it is, in words."""
        return "the cluster's own store" if self.shares_journal else str(self.journal_path)

    @property
    def journal_path(self) -> Path:
        path = self.state or state_folder() / "journal.db"
        if not (self.state or path.is_absolute()):
            raise InputError("This user has no home folder for the journal. Give --state, or set XDG_STATE_HOME.")
        return path

    def live_runner(self, journal: Journal, progress: ProgressCallback) -> "OperationRunner":
        """The caller closes the runner's control."""
        # Commands that only read should not wait for the planners to load.
        from muster.operations.runner import OperationRunner
        from muster.operations.user_commands import run_command

        providers = providers_of(self.settings)
        control = pick_engine(self.engine, self.connection).control(self.connection, progress, self.thresholds)
        self._identities[:] = [control.identity]
        node_groups = node_groups_of(self.settings, control.identity)
        # A `nomad` command within the user's own must reach the region of its node.
        run = partial(run_command, region=self.connection.region)
        environment = Environment(control, providers, run, node_groups=node_groups, policies=self._policies)
        return OperationRunner(environment, journal, _user(), self.thresholds, standing=self.settings.accept)

    def dry_run_runner(self, progress: ProgressCallback, past: Journal | None = None) -> "OperationRunner":
        """Rehearses on the live cluster as it is now. It takes over the sets' history and open work from `past`."""
        live = self.live_runner(SqliteJournal(), progress)
        with closing(live.environment.control) as control:
            runner = self.rehearsing(control.reread(None).rehearsal(), live.environment.node_groups)
        runner = replace(runner, original=control.identity)
        if past:
            for record in (record for record in past.records() if record.cluster == control.identity):
                if isinstance(record.intent, SetIntent) or record.status is OperationStatus.INTERRUPTED:
                    runner.import_operation(record, past.entries(record.id))
        return runner

    def rehearsal_runner(self, snapshot: Snapshot) -> "OperationRunner":
        """Files do not say which cluster they are of, so no provider's set can be found from them."""
        return self.rehearsing(rehearsal_of(snapshot, self.thresholds), {})

    def audit(self, snapshot: Snapshot, progress: ProgressCallback) -> Diagnosis:
        """Every finding, with the providers as a second source."""
        return diagnosis_for(self.source, self._diagnosis(snapshot, self._node_groups(progress)))

    def apply_ignores(self, audit: Diagnosis) -> Diagnosis:
        """Only `check` and `diff` apply them."""
        return without_ignored(audit, self._ignores())

    def _ignores(self) -> Sequence[IgnoreRule]:
        for index, ignore in enumerate(self.settings.ignore):
            if ignore.code:
                require_known_code(ignore.code, f"ignore[{index}] in {self.config or 'muster.toml'}: ")
        return self.settings.ignore

    def why(
        self, snapshot: Snapshot, targets: Sequence[Target], progress: ProgressCallback, audit: Diagnosis | None = None
    ) -> Diagnosis:
        """No text is taken for a path. Providers are asked about a set or an instance, and a node without `audit`."""
        return diagnosis_for(self.source, self._why(snapshot, targets, progress, audit))

    def forecast(self, snapshot: Snapshot, what_if: WhatIf, progress: ProgressCallback = no_progress) -> Prediction:
        maintenance = self._maintenance_setup(progress) if what_if.rolling else maintenance_setup(self.thresholds)
        return prediction_for(self.source, predict(snapshot, what_if, self.thresholds, progress, maintenance))

    def before_drain(self, snapshot: Snapshot) -> OperationView:
        """The cluster as a `drain` that has not begun would see it. No provider is asked."""
        setup = replace(maintenance_setup(self.thresholds), standing=self.settings.accept, policies=self._policies)
        forecaster = snapshot.forecaster(DrainOptions(for_operation=True), self.thresholds)
        return replace(setup.view_of(snapshot, forecaster, WhatIf()), gives_back=False)

    def drain_offer(self, seen: OperationView, nodes: Sequence[str], selector: str | None = None) -> DrainOffer:
        offer = offer_for(self.source, offer_drain(seen, nodes, selector))
        return offer if self.is_live else offer.rehearsals_only

    def _maintenance_setup(self, progress: ProgressCallback) -> MaintenanceSetup:
        """If a provider does not answer, no data counts as disposable, as for `maintain`."""
        setup = replace(maintenance_setup(self.thresholds), standing=self.settings.accept)
        if disposable := {name: policy for name, policy in self._policies.items() if policy.disposable_volumes}:
            with suppress(ProviderError):
                return replace(setup, policies=policies_by_member(disposable, self._node_groups(progress)))
        return setup

    def diff(self, old: Snapshot, new: Snapshot, progress: ProgressCallback = no_progress) -> Difference:
        """No provider is asked, since a snapshot holds nothing of theirs."""
        return difference_for(self.source, compare(old, new, self.thresholds, self._ignores(), progress))

    def _why(
        self, snapshot: Snapshot, targets: Sequence[Target], progress: ProgressCallback, audit: Diagnosis | None
    ) -> Diagnosis:
        if not providers_of(self.settings):
            return why_for_targets(snapshot, targets, self.thresholds)
        sets = [name for name, declared in self.settings.sets.items() if declared.provider and self.is_live]
        targets = [expand_set_name(target, sets, snapshot) for target in targets]
        of_providers = [target for target in targets if isinstance(target, str) and is_provider_subject(target)]
        answer = why_for_targets(
            snapshot, [target for target in targets if target not in of_providers], self.thresholds
        )
        if not (of_providers or any(subject.startswith("node/") for subject in answer.subjects)):
            return answer
        node_groups = self._node_groups(progress)
        within = subjects_within(of_providers, snapshot, node_groups)
        return add_provider_findings(answer, audit or self._diagnosis(snapshot, node_groups), within)

    def _node_groups(self, progress: ProgressCallback) -> Mapping[str, NodeGroup]:
        if not (self.is_live and self.settings.sets and providers_of(self.settings)):
            return {}
        if not self._identities:
            engine = pick_engine(self.engine, self.connection)
            with closing(engine.control(self.connection, progress, self.thresholds)) as control:
                self._identities.append(control.identity)
        return node_groups_of(self.settings, self._identities[-1])

    def _diagnosis(self, snapshot: Snapshot, node_groups: Mapping[str, NodeGroup]) -> Diagnosis:
        if not (providers := providers_of(self.settings)):
            return snapshot.check(self.thresholds)
        with closing(self.open_journal(to_write=False, waits=False)) as journal:
            return check_with_providers(snapshot, self.thresholds, providers, node_groups, self._policies, journal)

    @property
    def _policies(self) -> Mapping[str, SetPolicy]:
        return {
            name: declared.policy
            for name, declared in self.settings.sets.items()
            if self.is_live or not declared.provider
        }

    def rehearsing(self, rehearsal: Rehearsal, node_groups: Mapping[str, NodeGroup]) -> "OperationRunner":
        from muster.operations.runner import OperationRunner
        from muster.operations.simulated_providers import rehearsal_environment

        environment = rehearsal_environment(rehearsal, providers_of(self.settings), node_groups, self._policies)
        return OperationRunner(environment, SqliteJournal(), _user(), self.thresholds, standing=self.settings.accept)


def _user() -> str:
    try:
        name = getpass.getuser()
    except (KeyError, OSError):
        name = f"uid {os.getuid()}"
    return f"{name}@{socket.gethostname()}"


class ServeContext:
    """The leader's lease, kept where the journal is, and an operation runner for each thread."""

    def __init__(self, app_context: Context) -> None:
        self._context = app_context
        self._shared: StoreJournal | None = None
        self.lease: LeaderLease
        engine = pick_engine(app_context.engine, app_context.connection)
        if app_context.shares_journal:
            # One for all threads: it detects a dead holder only by watching for renewals over time.
            self._shared = StoreJournal(engine.store(app_context.connection), waits=False)
            # With connections of its own, a renewal never queues behind the journal.
            self.lease = leader_lease(engine.store(app_context.connection))
        else:
            # A file that cannot be used is no outage to wait out.
            SqliteJournal(app_context.journal_path).close()
            self.lease = FileLease(Path(f"{app_context.journal_path.resolve()}.leader"))

    @contextmanager
    def open_runner(self) -> Iterator["OperationRunner"]:
        with (
            nullcontext(self._shared) if self._shared else closing(SqliteJournal(self._context.journal_path)) as journal
        ):
            runner = self._context.live_runner(journal, no_progress)
            with closing(runner.environment.control):
                yield runner
