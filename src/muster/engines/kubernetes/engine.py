"""Kubernetes as an engine. What talks to a cluster is imported late, so that reading files does not wait for it."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

from muster.engines.kubernetes.input.file_reader import FileReader
from muster.engines.kubernetes.input.pastes.message_findings import RULES_OF_MESSAGES
from muster.engines.kubernetes.rules import registry
from muster.engines.kubernetes.rules.registry import codes_about
from muster.engines.kubernetes.snapshot import Snapshot
from muster.engines.kubernetes.version_skew import SKEW_RULES
from muster.model.applied import Applied
from muster.model.document import TextFile
from muster.model.engine import ConnectionOptions, ProgressCallback
from muster.model.rule import Rule
from muster.model.snapshot import WorkloadFile
from muster.model.thresholds import Thresholds

if TYPE_CHECKING:
    from muster.engines.kubernetes.live.configmap_store import ConfigMapStore
    from muster.engines.kubernetes.live.control import LiveControl
    from muster.engines.kubernetes.live.watcher import LiveWatcher
    from muster.engines.kubernetes.rehearsal.simulated_cluster import SimulatedCluster

__all__ = [
    "address",
    "apply",
    "codes_about",
    "configured_by",
    "control",
    "knows_layout",
    "read_live",
    "reader",
    "rehearsal",
    "rules",
    "store",
    "watcher",
]

reader = FileReader


def knows_layout(text: TextFile) -> bool:
    from muster.engines.kubernetes.input.pastes.known_layouts import has_known_layout

    return has_known_layout(text)


def rules() -> tuple[Rule[Any], ...]:
    return (*registry.rules(), *RULES_OF_MESSAGES, *SKEW_RULES)


def address(connection: ConnectionOptions) -> str:
    from muster.engines.kubernetes.live import kubeconfig
    from muster.transport.http_errors import without_credentials

    return without_credentials(kubeconfig.find_server(connection).url)


def configured_by(connection: ConnectionOptions) -> str | None:
    from muster.engines.kubernetes.live import kubeconfig

    return kubeconfig.configured_by(connection)


def read_live(connection: ConnectionOptions, progress: ProgressCallback, now: datetime | None) -> Snapshot:
    from muster.engines.kubernetes.live.cluster_reader import read_cluster
    from muster.engines.kubernetes.live.custom_owners import OwnerReader, bearing_on_drain
    from muster.engines.kubernetes.live.eviction_dry_runs import EvictionDryRuns
    from muster.engines.kubernetes.live.kubeconfig import find_context
    from muster.engines.kubernetes.live.policy_params import ParamReader
    from muster.transport.http import HttpClient

    server, namespace = find_context(connection)
    with closing(HttpClient(server)) as http:
        cluster = read_cluster(http, progress, now)
        params = ParamReader(http).of(cluster.validating_policies, cluster.validating_policy_bindings)
        cluster = replace(cluster, policy_params=params)
        if connection.for_forecasts:
            named = [name.removeprefix("node/") for name in connection.only_draining]
            owned = bearing_on_drain(cluster.pods, set(named)) if named else cluster.pods
            cluster = replace(cluster, custom_owners=OwnerReader(http).of(owned))
            pods = [pod for name in named for pod in cluster.pods_on.get(name, ())] if named else cluster.pods
            answers = EvictionDryRuns(http).ask(cluster, pods, is_everything=not named)
            cluster = replace(cluster, eviction_answers=answers)
        return Snapshot(cluster, namespace=namespace)


def watcher(connection: ConnectionOptions) -> "LiveWatcher":
    from muster.engines.kubernetes.live.kubeconfig import find_server
    from muster.engines.kubernetes.live.watcher import LiveWatcher
    from muster.transport.http import HttpClient

    with ExitStack() as on_failure:
        opened = LiveWatcher(on_failure.enter_context(closing(HttpClient(find_server(connection)))))
        on_failure.pop_all()
    return opened


def control(connection: ConnectionOptions, progress: ProgressCallback, thresholds: Thresholds) -> "LiveControl":
    from muster.engines.kubernetes.live.control import LiveControl
    from muster.engines.kubernetes.live.kubeconfig import find_server
    from muster.transport.http import HttpClient

    http = HttpClient(find_server(connection))
    try:
        return LiveControl(http, progress, thresholds)
    except BaseException:
        http.close()
        raise


def rehearsal(snapshot: object, thresholds: Thresholds) -> "SimulatedCluster":
    from muster.engines.kubernetes.rehearsal.simulated_cluster import SimulatedCluster

    assert isinstance(snapshot, Snapshot)
    snapshot.pasted.refuse_alone(snapshot.cluster)
    return SimulatedCluster(snapshot.cluster, thresholds)


def apply(snapshot: object, files: Sequence[WorkloadFile], thresholds: Thresholds) -> tuple[Snapshot, Applied]:
    from muster.engines.kubernetes.applying.apply import apply_files

    assert isinstance(snapshot, Snapshot)
    return apply_files(snapshot, files, thresholds)


def store(connection: ConnectionOptions) -> "ConfigMapStore":
    from muster.engines.kubernetes.live.configmap_store import ConfigMapStore
    from muster.engines.kubernetes.live.kubeconfig import find_server

    return ConfigMapStore(find_server(connection), connection.environ)
