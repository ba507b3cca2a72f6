"""Nomad as an engine. What talks to a cluster is imported late, so that reading files does not wait for it."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from muster.engines.nomad.input.file_reader import FileReader
from muster.engines.nomad.rules import registry
from muster.engines.nomad.rules.registry import codes_about
from muster.engines.nomad.snapshot import Snapshot
from muster.engines.nomad.upgrade import SKEW_RULES
from muster.model.applied import Applied
from muster.model.document import TextFile
from muster.model.engine import ConnectionOptions, ProgressCallback
from muster.model.rule import Rule
from muster.model.snapshot import WorkloadFile
from muster.model.thresholds import Thresholds

if TYPE_CHECKING:
    from muster.engines.nomad.live.control import LiveControl
    from muster.engines.nomad.live.variable_store import VariableStore
    from muster.engines.nomad.live.watcher import LiveWatcher
    from muster.engines.nomad.rehearsal.simulated_cluster import SimulatedCluster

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


def rules() -> tuple[Rule[Any], ...]:
    return (*registry.rules(), *SKEW_RULES)


def knows_layout(text: TextFile) -> bool:
    from muster.engines.nomad.input.node_logs import is_agent_log
    from muster.engines.nomad.input.pastes.paste_reader import PasteReader

    return is_agent_log(text.origin, text.text) or PasteReader().add(text.text, may_be_a_message=False)


def address(connection: ConnectionOptions) -> str:
    from muster.engines.nomad.live.agent_connection import server_of
    from muster.transport.http_errors import without_credentials

    region = connection.region or connection.environ.get("NOMAD_REGION")
    return without_credentials(server_of(connection).url) + (f", region {region}" if region else "")


def configured_by(connection: ConnectionOptions) -> str | None:
    return next((name for name in ("NOMAD_ADDR", "NOMAD_TOKEN") if connection.environ.get(name)), None)


def read_live(connection: ConnectionOptions, progress: ProgressCallback, now: datetime | None) -> Snapshot:
    from muster.engines.nomad.live.agent_connection import CONNECTIONS
    from muster.engines.nomad.live.cluster_reader import read_cluster

    namespace = connection.environ.get("NOMAD_NAMESPACE", "").strip("* ") or "default"
    # Nothing runs beside a single reading, so it may take the whole share.
    return Snapshot(read_cluster(connection, progress, now, connections=CONNECTIONS), namespace=namespace)


def control(connection: ConnectionOptions, progress: ProgressCallback, thresholds: Thresholds) -> "LiveControl":
    from muster.engines.nomad.live.control import LiveControl

    return LiveControl(connection, progress)


def rehearsal(snapshot: object, thresholds: Thresholds) -> "SimulatedCluster":
    from muster.engines.nomad.rehearsal.simulated_cluster import SimulatedCluster

    assert isinstance(snapshot, Snapshot)
    return SimulatedCluster(snapshot.cluster)


def watcher(connection: ConnectionOptions) -> "LiveWatcher":
    from muster.engines.nomad.live.watcher import LiveWatcher

    return LiveWatcher(connection)


def apply(snapshot: object, files: Sequence[WorkloadFile], thresholds: Thresholds) -> tuple[Snapshot, Applied]:
    from muster.engines.nomad.applying.apply import apply_files

    assert isinstance(snapshot, Snapshot)
    return apply_files(snapshot, files)


def store(connection: ConnectionOptions) -> "VariableStore":
    from muster.engines.nomad.live.variable_store import VariableStore

    return VariableStore(connection)
