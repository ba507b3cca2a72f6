"""Where each capturing tool puts each kind, and what a file's name says of its content."""

import re
from datetime import UTC, datetime
from enum import StrEnum
from functools import cache
from typing import NamedTuple

from muster.engines.kubernetes.objects.kinds import ALL_NAMESPACES, CLUSTER_API, KINDS, SAME_GROUP, Kind


class BundleLayout(StrEnum):
    MUST_GATHER = "a must-gather"
    INSIGHTS = "an Insights archive"
    SUPPORT_BUNDLE = "a support bundle"


class BundleLocation(NamedTuple):
    layout: BundleLayout
    root: str
    kind: Kind | None
    """None for one that muster does not read."""
    namespace: str
    holds_one: bool
    """Whether each object there has a file of its own."""


_FILE = r"\.(?:json|ya?ml)(?:\.gz)?\Z"
_ONE = r"/(?P<one>[^/]+)"
_INSIGHTS_FOLDERS = (
    "node|pod|pdbs|machines|machinehealthchecks|machineconfigpools|certificatesigningrequests|persistentvolumes"
)
_PATHS = [
    (layout, re.compile(f"/{pattern}{_FILE}"))
    for layout, pattern in (
        (BundleLayout.INSIGHTS, f"conditional/namespaces/(?P<namespace>[^/]+)/(?P<kind>[^/]+)(?:/[^/]+)?{_ONE}"),
        (BundleLayout.MUST_GATHER, f"cluster-scoped-resources/(?P<group>[^/]+)/(?P<kind>[^/]+)(?:{_ONE})?"),
        (BundleLayout.MUST_GATHER, f"namespaces/(?P<namespace>[^/]+)/(?P<kind>pods)/[^/]+{_ONE}"),
        (BundleLayout.MUST_GATHER, f"namespaces/(?P<namespace>[^/]+)/(?P<group>[^/]+)/(?P<kind>[^/]+)(?:{_ONE})?"),
        (
            BundleLayout.SUPPORT_BUNDLE,
            "cluster-resources/(?:custom-resources/)?(?P<kind>[^/]+)(?:/(?P<namespace>[^/]+))?",
        ),
        (BundleLayout.INSIGHTS, f"config/(?P<kind>{_INSIGHTS_FOLDERS})(?:/(?P<namespace>[^/]+))?{_ONE}"),
        (BundleLayout.INSIGHTS, f"config/(?P<kind>clusteroperator){_ONE}"),
        (BundleLayout.INSIGHTS, f"(?P<kind>machinesets)/(?P<namespace>openshift-machine-api){_ONE}"),
    )
]
_GO_TIME = re.compile(r"^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)(?:\.\d+)? ([-+]\d{4})", re.MULTILINE)
_INSIGHTS_NAME = re.compile(r"(?:^|/)insights-(\d{4}-\d\d-\d\d-\d{6})(?:\.tar\.gz)?(?:/|$)")


def bundle_location_of(origin: str) -> BundleLocation | None:
    path = "/" + origin.replace("\\", "/")
    for layout, pattern in _PATHS:
        if found := pattern.search(path):
            part = found.groupdict()
            kind = kind_called(".".join(filter(None, (part["kind"], part.get("group")))))
            return BundleLocation(
                layout, origin[: found.start()], kind, part.get("namespace") or "", bool(part.get("one"))
            )
    return None


def file_name(origin: str) -> str:
    return origin.replace("\\", "/").rpartition("/")[2]


def kind_named_by(origin: str) -> Kind | None:
    """As by `pdb.json`, or `machines.cluster.x-k8s.io.yaml`."""
    return kind_called(re.sub(rf"{_FILE}|\.txt\Z", "", file_name(origin).lower().replace(ALL_NAMESPACES, "")))


@cache
def kind_called(resource: str) -> Kind | None:
    name, _, group = resource.lower().partition(".")
    for kind in KINDS.values():
        fits = (SAME_GROUP.get(group, group) or "core") == (kind.group or "core") if group else not _needs_group(kind)
        if fits and re.sub("[-_]", "", name) in _spellings(kind):
            return kind
    return None


def _needs_group(kind: Kind) -> bool:
    """Without a group, `machines` are OpenShift's, and `clusters` may be anybody's."""
    return kind.group == CLUSTER_API and kind.namesake_of is not None


def _spellings(kind: Kind) -> set[str]:
    return {kind.plural, *(name + ending for name in (kind.prefix, *kind.short_names) for ending in ("", "s"))}


def gather_times(text: str) -> list[datetime]:
    """A must-gather's `timestamp` file has a line for its start and one for its end, in the zone where it ran."""
    return [time for stamp, zone in _GO_TIME.findall(text) if (time := _time(stamp + zone, "%Y-%m-%d %H:%M:%S"))]


def insights_time(root: str) -> datetime | None:
    """The operator names each archive for its time, and its pod keeps UTC."""
    named = _INSIGHTS_NAME.search(root)
    return _time(named[1] + "+0000", "%Y-%m-%d-%H%M%S") if named else None


def _time(text: str, form: str) -> datetime | None:
    try:
        return datetime.strptime(text, f"{form}%z").astimezone(UTC)
    except (ValueError, OverflowError):
        return None
