"""What the objects of a cluster can be searched by. It holds no value that a page withholds."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

Fields = Sequence[tuple[str, str]]
"""Values, each under the word by which a result says what matched."""


class NodeTerms(Struct, frozen=True):
    fields: Fields
    labels: Mapping[str, str]
    """Labels, or meta and attributes, under their keys in a selector. A withheld value reads `[hidden]`."""


class ReplicaTerms(Struct, frozen=True, gc=False):
    id: str
    node: str
    name: str = ""
    """Where its subject does not hold that, as for an allocation."""
    workload: str = ""
    """Its subject. Given where that of the replica does not say whose it is."""


class SearchTerms(Struct, frozen=True, kw_only=True):
    nodes: Mapping[str, NodeTerms]
    replicas: Mapping[str, ReplicaTerms]
    """By subject, the finished too."""
    machines: Mapping[str, Fields] = {}
    """By subject."""
