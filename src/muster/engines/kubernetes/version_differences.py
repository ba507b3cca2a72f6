"""The ways in which older control planes behave differently from today's, with their default feature gates."""

import re
from collections.abc import Iterable
from enum import Enum, auto

from muster.engines.common.newer_release import newer_release
from muster.model.forecast import Assumption

_NEWEST_KNOWN = (1, 34)
"""The newest release that the model is tested against."""
_RELEASE = re.compile(r"v?([0-9]{1,9})\.([0-9]{1,9})")


class Quirk(Enum):
    IGNORES_OUT_OF_SERVICE = auto()
    """The out-of-service taint ends no pod and detaches no volume. Only deleting the dead Node does."""
    DROPS_LABEL_KEYS = auto()
    """Pod affinity terms lose their `matchLabelKeys` and `mismatchLabelKeys` at admission."""
    DROPS_POD_RESOURCES = auto()
    IGNORES_LINGERING_VOLUMES = auto()
    """Only the volumes of a node's pods count against its attach limit."""
    IGNORES_SIDECAR_PORTS = auto()
    SELECTS_NAMESPACES_EXACTLY = auto()
    """A term's namespace selector takes in only the namespaces whose labels meet it."""
    USES_INCOMPLETE_POOLS = auto()
    """Devices are allocated from a pool before its driver has published all its slices."""
    ALPHA_EXTENDED_RESOURCE_CLAIMS = auto()
    """A class serves no node that lists its resource, even as zero. A pod that has claims of its own needs the class's
    devices even on a node whose plugin offers the resource."""
    NO_EXTENDED_RESOURCE_CLAIMS = auto()
    """Only a device plugin can offer an extended resource."""
    NO_DEVICE_TAINT_RULES = auto()


_ENDED = {
    Quirk.IGNORES_OUT_OF_SERVICE: (1, 26),
    Quirk.DROPS_LABEL_KEYS: (1, 31),
    Quirk.IGNORES_LINGERING_VOLUMES: (1, 32),
    Quirk.DROPS_POD_RESOURCES: (1, 34),
    Quirk.IGNORES_SIDECAR_PORTS: (1, 34),
    Quirk.SELECTS_NAMESPACES_EXACTLY: (1, 34),
    Quirk.USES_INCOMPLETE_POOLS: (1, 35),
    Quirk.ALPHA_EXTENDED_RESOURCE_CLAIMS: (1, 35),
    Quirk.NO_EXTENDED_RESOURCE_CLAIMS: (1, 36),
    Quirk.NO_DEVICE_TAINT_RULES: (1, 37),
}


def quirks_of(versions: Iterable[str]) -> frozenset[Quirk]:
    """Those of the newest of the versions. No kubelet may be newer than its API server."""
    releases = _releases(versions)
    return frozenset(quirk for quirk, end in _ENDED.items() if releases and max(releases) < end)


def release_assumptions(versions: Iterable[str]) -> tuple[Assumption, ...]:
    return newer_release("Kubernetes", _releases(versions), _NEWEST_KNOWN)


def newest_release(versions: Iterable[str]) -> tuple[int, int] | None:
    return max(_releases(versions), default=None)


def _releases(versions: Iterable[str]) -> list[tuple[int, int]]:
    return [(int(match[1]), int(match[2])) for match in map(_RELEASE.match, set(versions)) if match]
