"""How long an operation should take to move its replicas, and whether its deadline allows for that.

The engine's forecaster knows how long one replica of each workload takes. An operation moves them in its own batches
(`eviction_batches`), so the forecast's `duration` does not apply. A long time is never a reason to refuse: a replica
may not use its grace period, and the deadline stops the operation without harm.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from itertools import chain, islice
from math import ceil
from typing import NamedTuple

from muster.forecast.operation_view import OperationView
from muster.model.forecast import MAY_PASS_DEADLINE, NO_TIME, Duration, ForecastWarning, MoveTime, longest
from muster.model.observation import NodeState, ReplicaState
from muster.text.wording import seconds_in_words

_FEWEST_BATCHES = 4
_PER_BATCH = Duration(1, 5)
"""To read the cluster and forecast again."""


class TimeEstimate(NamedTuple):
    total: Duration
    past_deadline: ForecastWarning | None


def estimate_time(seen: OperationView, waves: Sequence[Sequence[NodeState]]) -> TimeEstimate:
    """The deadline applies to each wave."""
    by_wave = list(_wave_times(seen, waves))
    total = sum((time for _, time in by_wave), NO_TIME)
    if not total.at_most or seen.terms.deadline is None:
        return TimeEstimate(total, None)
    subject, slowest = max(by_wave, key=lambda pair: pair[1].at_most)
    if slowest.at_most <= (allowed := seen.terms.deadline // timedelta(seconds=1)):
        return TimeEstimate(total, None)
    certainty = "is" if slowest.likely > allowed else "may be"
    summary = (
        f"The deadline of {seconds_in_words(allowed)} {certainty} too short for {subject}. "
        f"To allow for it: --deadline {ceil(slowest.at_most / 60)}m"
    )
    return TimeEstimate(total, ForecastWarning(MAY_PASS_DEADLINE, subject, summary))


def time_lines(seen: OperationView, waves: Sequence[Sequence[NodeState]]) -> list[str]:
    """What a plan says of its time."""
    total, warning = estimate_time(seen, waves)
    if not total.at_most:
        return []
    about, limit = seconds_in_words(total.likely), seconds_in_words(total.at_most, round_up=True)
    return [f"Draining should take about {about}, and at most {limit}.", *([warning.summary] if warning else [])]


def _wave_times(seen: OperationView, waves: Sequence[Sequence[NodeState]]) -> Iterator[tuple[str, Duration]]:
    """Each wave's slowest workload, and its time. A later wave may have a share of what the earlier ones moved."""
    times: dict[str, MoveTime] = {}
    moved = defaultdict[str, list[ReplicaState]](list)
    for wave in filter(None, waves):
        times |= (own := seen.forecaster.move_times([node.ref.name for node in wave]))
        replicas = [replica for node in wave for replica in seen.replicas_on(node.ref)]
        stops = {subject: time.stop for subject, time in own.items() if not time.is_last}
        usual = stops | dict(_workload_times(seen, replicas, times))
        share = islice(chain.from_iterable(map(moved.__getitem__, sorted(moved))), 0, None, len(waves))
        worst = stops | dict(_workload_times(seen, [*replicas, *share], times))
        last = longest(time.stop for time in own.values() if time.is_last)
        if own:
            slowest = max(worst or own, key=lambda subject: worst.get(subject, last).at_most)
            yield slowest, Duration(longest(usual.values()).likely, longest(worst.values()).at_most) + last
        for replica in replicas:
            moved[replica.workload or ""].append(replica)


def _workload_times(
    seen: OperationView, replicas: Sequence[ReplicaState], times: Mapping[str, MoveTime]
) -> Iterator[tuple[str, Duration]]:
    """Workloads that share a budget take turns."""
    counts = Counter(replica.workload for replica in replicas)
    spending = Counter(replica.budget.name for replica in replicas if replica.budget)
    found: dict[str, Duration] = {}
    for key, replica in {replica.workload: replica for replica in replicas}.items():
        if not (key and (workload := seen.workload(key)) and (time := times.get(workload.subject))):
            continue
        size, turns = largest_batch(workload.wanted), 0
        if budget := replica.budget:
            size = min(size, max(1, budget.allows))
            turns = ceil(spending[budget.name] / max(1, budget.allows))
        batches = max(turns, 1 + ceil((counts[key] - 1) / size))
        batch = time.back + Duration(time.settle, time.settle) + _PER_BATCH
        if time.start_in_turn:
            batch += time.start_in_turn * (min(size, counts[key]) - 1)
        # With --surge, the only replica begins to stop once a second one serves.
        last = batch + time.stop if seen.terms.surge and workload.wanted == 1 else longest((batch, time.stop))
        found[workload.subject] = longest((batch * (batches - 1) + last, found.get(workload.subject, last)))
    yield from found.items()


def largest_batch(count: int) -> int:
    """The most replicas of a workload of this size that an operation evicts at once."""
    return max(1, count // _FEWEST_BATCHES)
