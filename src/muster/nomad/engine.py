"""Nomad, as `muster.model.engine.Engine`."""

from collections.abc import Sequence
from datetime import datetime

from muster.model.engine import Connection, Progress
from muster.model.rules import Rule
from muster.model.thresholds import Thresholds
from muster.nomad.facts import Facts
from muster.nomad.files import FileReader
from muster.nomad.live.control import LiveControl
from muster.nomad.live.feed import LiveFeed
from muster.nomad.live.reading import read_cluster
from muster.nomad.live.share import CONNECTIONS
from muster.nomad.live.store import VariableStore
from muster.nomad.rules.scope import RULES, codes_about
from muster.nomad.snapshot import Snapshot

__all__ = ["codes_about", "configured_by", "control", "feed", "read_live", "reader", "rules", "store"]


def configured_by(connection: Connection) -> str | None:
    return next((name for name in ("NOMAD_ADDR", "NOMAD_TOKEN") if connection.environ.get(name)), None)


def rules() -> Sequence[Rule[Facts]]:
    return RULES


def reader() -> FileReader:
    return FileReader()


def read_live(connection: Connection, progress: Progress, now: datetime | None) -> Snapshot:
    namespace = connection.environ.get("NOMAD_NAMESPACE", "").strip("* ") or "default"
    # Nothing runs beside a single reading, so it may take the whole share.
    return Snapshot(read_cluster(connection, progress, now, connections=CONNECTIONS), namespace=namespace)


def feed(connection: Connection) -> LiveFeed:
    return LiveFeed(connection)


def control(connection: Connection, progress: Progress, thresholds: Thresholds) -> LiveControl:
    return LiveControl(connection, progress)


def store(connection: Connection) -> VariableStore:
    return VariableStore(connection)
