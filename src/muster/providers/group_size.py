"""Raises the size of a cloud's own group. No cloud makes that write conditional, so the size is compared first."""

from muster.model.errors import StepFailedError


def raised_size(group: str, field: str, current: int, desired: int | None, added: int) -> int | None:
    """None if an earlier try raised it. `desired` is the size to start from, and `field` the cloud's name for it."""
    if desired is None:
        raise StepFailedError(f"Cannot grow the group {group} without the count to start from.")
    if current == desired + added:
        return None
    if current != desired:
        raise StepFailedError(f"Someone else changed the {field} of the group {group} from {desired} to {current}.")
    return desired + added
