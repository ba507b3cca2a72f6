"""What a rule is given to judge."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from muster.model.rules import Fault
from muster.model.thresholds import Thresholds
from muster.nomad.cluster import Cluster
from muster.nomad.placement.assessment import Assessor
from muster.nomad.placement.fleet import Fleet
from muster.nomad.placement.host import Dimension
from muster.nomad.placement.shortfalls import Shortfall, shortfalls


@dataclass(frozen=True)
class Facts:
    cluster: Cluster
    thresholds: Thresholds = field(default_factory=Thresholds)
    asked: Container[str] = frozenset()
    """The subjects that `why` was asked about. Of these, a state too harmless for `check` is still told."""
    _origin: "Facts | None" = None

    def asking(self, asked: Container[str]) -> "Facts":
        """What is costly to work out does not depend on the question, and is shared."""
        return replace(self, asked=asked, _origin=self)

    @cached_property
    def assessor(self) -> Assessor:
        return self._origin.assessor if self._origin else Assessor(self.cluster)

    @property
    def fleet(self) -> Fleet:
        return self.assessor.fleet

    @cached_property
    def largest(self) -> Mapping[Dimension, int]:
        """The most that any one node offers."""
        if self._origin:
            return self._origin.largest
        return {it: max((host.capacity[it] for host in self.fleet.hosts), default=0) for it in Dimension}

    @cached_property
    def shortfalls(self) -> tuple[Shortfall, ...]:
        return self._origin.shortfalls if self._origin else tuple(shortfalls(self.assessor))

    @cached_property
    def shortfalls_of(self) -> Mapping[str, Sequence[Shortfall]]:
        """Those that are faults, by their job's subject."""
        found: defaultdict[str, list[Shortfall]] = defaultdict(list)
        for each in self.shortfalls:
            if isinstance(each.result, Fault):
                found[each.result.subject].append(each)
        return found
