"""The what-ifs that pages ask, worked out in the background and kept from one snapshot to the next.

A rolling upgrade of a large fleet can take minutes to forecast, and a live cluster has a new snapshot every few
seconds. Under the lock that queries share, it would hold up every other page. Memoised in its snapshot, it would be
thrown away before anyone saw it. So each what-if runs on a thread and a copy of the snapshot of its own, and its last
answer is shown, with its age, until there is a newer one.

- Work begins only when a page asks. Nothing is queued: a page that finds every worker busy asks again.
- A quick what-if follows each snapshot. After a slow one comes a rest of ten times its cost.
- The rest is only as long as the cost once nodes or faults have changed, and the answer is then marked as outdated.
- The reader can end the rest, by naming the answer that is to be replaced.
"""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import count

from msgspec import Struct

from muster.model.engine import ProgressCallback
from muster.model.forecast import Prediction
from muster.model.snapshot import Snapshot
from muster.model.what_if import WhatIf
from muster.serve.cached_snapshot import CachedSnapshot
from muster.serve.snapshot_cache import CachedState

_WORKERS = 2
"""Each builds a model of the whole cluster."""
_MAX_KEPT = 32
_QUICK_SECONDS = 1.0
_REST_PER_SECOND_OF_WORK = 10
_MIN_REST_SECONDS = 60.0


class WhatIfAnswer(Struct, frozen=True, kw_only=True):
    prediction: Prediction | None = None
    """None until the first is worked out."""
    serial: int = 0
    age: timedelta | None = None
    """Of the snapshot that it is about, if there is a newer one."""
    is_outdated: bool = False
    """Nodes or faults have changed since."""
    progress: str | None = None
    """Set while an answer is being worked out, or waits for a worker."""


@dataclass(kw_only=True)
class _Run:
    serial: int
    snapshot: weakref.ref[CachedSnapshot]
    outline: int
    read_at: float
    began: float
    ended: float = 0.0
    progress: str = ""
    result: Future[Prediction] = field(default_factory=Future)

    @property
    def is_quick(self) -> bool:
        return self.ended - self.began <= _QUICK_SECONDS

    def rests_until(self, outline: int) -> float:
        cost = self.ended - self.began
        if self.is_quick:
            return self.ended
        if outline != self.outline:
            return self.ended + cost
        return self.ended + max(_REST_PER_SECOND_OF_WORK * cost, _MIN_REST_SECONDS)


class WhatIfAnswers:
    """Any thread may call `ask`."""

    def __init__(
        self, forecast: Callable[[Snapshot, WhatIf, ProgressCallback], Prediction], clock: Callable[[], float]
    ) -> None:
        self._forecast, self._clock = forecast, clock
        self._lock, self._serials = threading.Lock(), count(1)
        self._running: dict[WhatIf, _Run] = {}
        self._finished: dict[WhatIf, _Run] = {}

    def ask(self, state: CachedState, what_if: WhatIf, replacing: str = "") -> WhatIfAnswer:
        """Waits a moment at most. Raises what the forecast raised. `replacing` is an answer's serial."""
        cached = state.require()
        outline = cached.memo("outline", lambda: _outline(cached))
        with self._lock:
            last, run = self._finished.get(what_if), self._running.get(what_if)
            is_due = last is None or (
                last.snapshot() is not cached
                and (replacing == str(last.serial) or self._clock() >= last.rests_until(outline))
            )
            if is_due and not run and len(self._running) < _WORKERS:
                run = self._begin(state, what_if, outline)
        if run and (last is None or last.is_quick):
            wait([run.result], max(0.0, run.began + _QUICK_SECONDS - self._clock()))
        if run and run.result.done():
            last, run, is_due = run, None, False
        progress = run.progress if run else "Waiting for other what-ifs to end." if is_due else None
        if last is None:
            return WhatIfAnswer(progress=progress)
        return WhatIfAnswer(
            prediction=last.result.result(),
            serial=last.serial,
            age=None if last.snapshot() is cached else timedelta(seconds=self._clock() - last.read_at),
            is_outdated=last.outline != outline,
            progress=progress,
        )

    def _begin(self, state: CachedState, what_if: WhatIf, outline: int) -> _Run:
        cached, now = state.require(), self._clock()
        read_at = now - (state.age.total_seconds() if state.age else 0)
        run = _Run(
            serial=next(self._serials), snapshot=weakref.ref(cached), outline=outline, read_at=read_at, began=now
        )
        self._running[what_if] = run
        threading.Thread(target=self._work, args=(run, cached.snapshot.copy(), what_if), daemon=True).start()
        return run

    def _work(self, run: _Run, snapshot: Snapshot, what_if: WhatIf) -> None:
        def note(what: str, done: int, total: int | None) -> None:
            run.progress = f"Forecasting {what}: {done:,}{f' of {total:,}' if total else ''}."

        try:
            outcome: Prediction | Exception = self._forecast(snapshot, what_if, note)
        except Exception as error:
            outcome = error
        with self._lock:
            run.ended = self._clock()
            self._finished.pop(what_if, None)
            self._finished[what_if] = self._running.pop(what_if)
            if len(self._finished) > _MAX_KEPT:
                del self._finished[next(iter(self._finished))]
            if isinstance(outcome, Exception):
                run.result.set_exception(outcome)
            else:
                run.result.set_result(outcome)


def _outline(cached: CachedSnapshot) -> int:
    """Changes with the nodes and the faults, and not with the replicas, which come and go all day."""
    nodes = frozenset((node.name, node.health) for node in cached.cluster_view.nodes.values())
    return hash((nodes, frozenset((finding.code, finding.subject) for finding in cached.check.findings)))
