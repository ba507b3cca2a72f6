"""What it means for a drain that some replacements run on nodes that an autoscaler adds.

Such a replacement is minutes late, and no more. That is a warning while other replicas serve. If none does, the
workload is down for those minutes, and the shortfall stays.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence

from muster.engines.kubernetes.controllers.node_groups import AutoscaledGroup
from muster.engines.kubernetes.controllers.placeholders import is_placeholder
from muster.engines.kubernetes.forecast.duration import ExtraTime
from muster.engines.kubernetes.forecast.result import SimulationResult, workload_subject
from muster.engines.kubernetes.forecast.simulation_state import EvictedPod
from muster.engines.kubernetes.forecast.warnings import service_gap_warnings
from muster.grouping import group_by
from muster.model.forecast import WAITS_FOR_NEW_NODE, Assumption, ForecastWarning, Shortfall
from muster.text.wording import counted


class ScaleUp:
    """Of one ending. It is empty where no autoscaler is counted on."""

    def __init__(self, ending: SimulationResult | None) -> None:
        self._delayed: dict[EvictedPod, AutoscaledGroup] = {}
        self._nodes: dict[int, AutoscaledGroup] = {}
        self.shortfalls: Sequence[Shortfall] = ()
        if ending and (new := ending.simulation.state.new_nodes):
            run = ending.simulation
            for evicted, arrival in run.placed.items():
                if new.nodes >> arrival.node & 1 and evicted.pod.spec.node_name:
                    self._delayed[evicted] = self._nodes[arrival.node] = new.offer(arrival.node).group
            self.shortfalls = list(self._outages(ending))

    def delays(self, evicted: EvictedPod) -> bool:
        return evicted in self._delayed

    def added_to(self, times: Mapping[EvictedPod, ExtraTime]) -> Mapping[EvictedPod, ExtraTime]:
        """With the time that each new node takes."""
        later = dict(times)
        for evicted, group in self._delayed.items():
            other = times.get(evicted, ExtraTime())
            later[evicted] = ExtraTime(other.before_eviction, other.before_start + group.launch_time)
        return later

    def warnings(self) -> Iterator[ForecastWarning]:
        for subject, pods in group_by(self._delayed, workload_subject).items():
            if not is_placeholder(pods[0].pod):
                group = self._delayed[pods[0]]
                summary = f"No node has room for {counted(len(pods), 'replica')} until one is added to {group.subject}."
                yield ForecastWarning(WAITS_FOR_NEW_NODE, subject, summary)

    def assumptions(self) -> Iterator[Assumption]:
        for group, nodes in Counter(self._nodes.values()).items():
            yield Assumption(
                group.subject, f"{group.autoscaler} adds {counted(nodes, 'node')}, and the cloud has room."
            )

    def _outages(self, ending: SimulationResult) -> Iterator[Shortfall]:
        run = ending.simulation
        evicted = list(run.evicted.values())
        gaps = {warning.subject for warning in service_gap_warnings(evicted, run.preempted)}
        prompt = {workload_subject(pod) for pod in evicted if pod in run.placed and pod not in self._delayed}
        for subject, pods in group_by(self._delayed, workload_subject).items():
            owner = pods[0].owner
            # A StatefulSet may hold back the pods that have room behind one that has none.
            if owner and subject in gaps and (subject not in prompt or owner.kind == "StatefulSet"):
                summary = f"None of its replicas serves until a node is added to {self._delayed[pods[0]].subject}."
                # An operation evicts one replica at a time, and keeps the last until another is ready.
                is_paced = run.state.for_operation and owner.serving > 1 and run.preempted.keys().isdisjoint(pods)
                if not is_paced:
                    yield Shortfall(subject, len(pods), summary)


def severity(ending: SimulationResult) -> tuple[int, ...]:
    """Sorts the worse outcome last."""
    hangs, short, *rest = ending.severity
    outages = ScaleUp(ending).shortfalls
    return hangs, short + len(outages), *rest, ending.simulation.launched.bit_count()


def comparison_key(ending: SimulationResult) -> Hashable:
    return ending.comparison_key, frozenset(shortfall.subject for shortfall in ScaleUp(ending).shortfalls)
