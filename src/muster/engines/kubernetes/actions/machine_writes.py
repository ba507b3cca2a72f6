"""The writes by which any owner's machine is removed or its set resized. Each holds the object as it was read."""

from collections.abc import Mapping

from msgspec import Struct

from muster.engines.kubernetes.objects.kinds import ApiObject
from muster.model.errors import StepFailedError
from muster.model.step import GrowMachineSet


class Annotate(Struct, frozen=True):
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


MachineWrite = Annotate | Resize | Delete


def must_grow(step: GrowMachineSet, count: int) -> bool:
    """False if the set already has the step's count. Raises if it has changed, or would shrink."""
    if count == step.after:
        return False
    if count != step.before:
        raise StepFailedError(f"Somebody has changed the count of {step.set} from {step.before} to {count}.")
    if step.after < count:
        raise StepFailedError(f"{step.set} would choose for itself which of its Machines to delete.")
    return True
