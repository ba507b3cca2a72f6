"""Decodes objects and gathers them into a cluster, for files and live reads alike."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from muster.kubernetes.cluster import Cluster
from muster.kubernetes.kinds import KINDS, Kind, Object
from muster.kubernetes.objects.budget import Budget
from muster.kubernetes.objects.decoding import decode_object
from muster.kubernetes.objects.event import Event, NewEvent
from muster.kubernetes.objects.meta import Meta
from muster.kubernetes.objects.pod import Pod
from muster.kubernetes.objects.workload import Workload
from muster.kubernetes.siblings import share_parts

Json = bytes | memoryview | msgspec.Raw

_DECODERS = {kind.name: msgspec.json.Decoder(kind.shape) for kind in KINDS.values()}
_NEW_EVENT = msgspec.json.Decoder(NewEvent)


class ListMeta(msgspec.Struct, rename="camel"):
    resource_version: str | None = None
    self_link: str | None = None
    continue_token: str | None = msgspec.field(default=None, name="continue")


class Inventory:
    """Threads may share one as long as each takes its own kinds."""

    def __init__(self) -> None:
        self._objects: dict[str, dict[str, Object]] = {name: {} for name in KINDS}
        self._damage: dict[str, str] = {}
        self._last_pod = Pod(Meta())
        self.server_version = ""

    def take(self, kind: Kind, json: Json, origin: str, listed_as: str = "") -> Object | None:
        """An object that cannot be decoded is left out, and its kind is then not whole.

        The items of a typed list state no API version, so the list's is given as `listed_as`.
        """
        try:
            found = decode_object(json, _DECODERS[kind.name])
            if isinstance(found, Event) and not found.involved_object.kind:
                found = decode_object(json, _NEW_EVENT).filling(found)
        except (ValueError, RecursionError) as error:
            self.spoil(kind, f"{_called(kind, json)} in {origin} cannot be read: {error}")
            return None
        metadata = found.metadata
        if not metadata.name:
            self.spoil(kind, f"a {kind.name} in {origin} has no name")
        elif kind.only_in is None or kind.only_in == metadata.namespace:
            if isinstance(found, Pod):
                share_parts(found, self._last_pod)
                self._last_pod = found
            elif isinstance(found, Workload) and not found.kind:
                found = msgspec.structs.replace(found, kind=kind.name)
            elif isinstance(found, Budget) and listed_as:
                found = msgspec.structs.replace(found, api_version=listed_as)
            held = self._objects[kind.name]
            key = f"{metadata.namespace}\0{metadata.name}"  # Sorts as the pair would, in half the time.
            if key not in held or recency(metadata.resource_version) >= recency(held[key].metadata.resource_version):
                held[key] = found
        return found

    def spoil(self, kind: Kind, reason: str) -> None:
        self._damage.setdefault(kind.name, reason)

    def forget(self, kind: Kind) -> None:
        self._objects[kind.name].clear()
        self._damage.pop(kind.name, None)

    def count(self, kind: Kind) -> int:
        return len(self._objects[kind.name])

    def objects(self, kind: Kind) -> list[Object]:
        return list(self._objects[kind.name].values())

    def damage(self, kind: Kind) -> str | None:
        return self._damage.get(kind.name)

    def cluster(self, gaps: Mapping[str, str | None], now: datetime | None) -> Cluster:
        fields: defaultdict[str, Any] = defaultdict(tuple)
        for name, held in self._objects.items():
            fields[KINDS[name].field] += tuple(map(held.__getitem__, sorted(held)))
        return Cluster(now=now, gaps={**gaps, **self._damage}, server_version=self.server_version, **fields)


def recency(version: str) -> tuple[int, str]:
    """Resource versions are decimal numbers that only grow."""
    return len(version), version


class _Name(msgspec.Struct):
    name: str
    namespace: str = ""


class _Named(msgspec.Struct):
    metadata: _Name


def _called(kind: Kind, json: Json) -> str:
    try:
        named = msgspec.json.decode(json, type=_Named).metadata
    except (ValueError, RecursionError):
        return f"a {kind.name}"
    return kind.subject(Meta(name=named.name, namespace=named.namespace))
