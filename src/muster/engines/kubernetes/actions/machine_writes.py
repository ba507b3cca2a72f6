"""The writes by which any owner's machine is removed or its set resized. Each holds the object as it was read."""

from collections.abc import Mapping

from msgspec import Struct

from muster.engines.kubernetes.objects.kinds import ApiObject


class Mark(Struct, frozen=True):
    """Annotates a Machine so that its set deletes it first. The step goes on after it."""

    kind: str
    target: ApiObject
    annotations: Mapping[str, str]


class Resize(Struct, frozen=True):
    kind: str
    target: ApiObject
    replicas: int
    annotations: Mapping[str, str] = {}


class Delete(Struct, frozen=True):
    kind: str
    target: ApiObject


MachineWrite = Mark | Resize | Delete
