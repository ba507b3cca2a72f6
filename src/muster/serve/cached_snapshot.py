"""A snapshot that many threads query, with its answers memoised.

The drain of every node is forecast on a thread of its own, since that can cost as much as a hundred checks.
"""

import math
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from muster.app.finding_filters import filter_findings
from muster.app.load_and_save import sent_workloads
from muster.app.offered_commands import forecast_for
from muster.app.queries import build_filters, refuse_undeclared, with_node_selector
from muster.app.supposed_cluster import SupposedCluster
from muster.app.wiring import Context
from muster.forecast.prediction import choose_nodes
from muster.model.cluster_view import ClusterView
from muster.model.diagnosis import Diagnosis
from muster.model.difference import Difference
from muster.model.document import JobVariables
from muster.model.drain_offer import DrainOffer
from muster.model.engine import no_progress
from muster.model.errors import InputError, UnavailableError
from muster.model.finding import Severity
from muster.model.forecast import Forecast, Prediction, ReplicaMove
from muster.model.forecaster import Forecaster
from muster.model.snapshot import Snapshot
from muster.model.what_if import DrainOptions, WhatIf
from muster.text.secret_redaction import is_secret

T = TypeVar("T")

_MAX_WAITING = 24
_MAX_WAIT_SECONDS = 60.0
_MAX_MEMOISED = 128
_BUSY = "Too many questions are waiting for an answer. Try again in a moment."
_QUICK_SECONDS = 1.0
_PAUSE_PER_SECOND_OF_WORK = 10
_MAX_PAUSE_SECONDS = 300.0


class BackgroundForecasts:
    """A snapshot waits up to `wait_seconds` for its own forecasts, and is then published without them."""

    def __init__(self, clock: Callable[[], float], wait_seconds: float) -> None:
        self._clock, self._wait_seconds = clock, wait_seconds
        self._due_at = -math.inf
        self._latest: Future[Prediction] | None = None

    @property
    def latest(self) -> Prediction:
        if self._latest is None:
            raise UnavailableError("The drain of every node is still being forecast.")
        return self._latest.result()

    def begin(self, snapshot: Snapshot, app_context: Context) -> Future[Prediction] | None:
        """Returns None, and starts nothing, while the last run is under way or in the pause after a slow one."""
        if self._clock() < self._due_at:
            return None
        self._due_at = math.inf
        future: Future[Prediction] = Future()
        threading.Thread(target=self._work, args=(snapshot.copy(), app_context, future), daemon=True).start()
        wait([future], self._wait_seconds)
        return future

    def _work(self, snapshot: Snapshot, app_context: Context, future: Future[Prediction]) -> None:
        began = self._clock()
        try:
            finish = partial(future.set_result, app_context.forecast(snapshot, WhatIf(each=True)))
        except Exception as error:
            finish = partial(future.set_exception, error)
        cost = self._clock() - began
        pause = min(_PAUSE_PER_SECOND_OF_WORK * cost, _MAX_PAUSE_SECONDS) if cost > _QUICK_SECONDS else 0
        self._latest, self._due_at = future, self._clock() + pause
        # Waiters are released last, so that they find this result in `latest`.
        finish()


class QueryLock:
    """A re-entrant lock with a bounded queue. A snapshot builds its indexes lazily, and is not thread-safe."""

    def __init__(self, max_waiting: int = _MAX_WAITING) -> None:
        self._slots = threading.BoundedSemaphore(max_waiting + 1)
        self._working = threading.Lock()
        self._worker: int | None = None

    @contextmanager
    def take(self) -> Iterator[None]:
        if self._worker == threading.get_ident():
            yield
            return
        with _holding(self._slots, 0), _holding(self._working, _MAX_WAIT_SECONDS):
            self._worker = threading.get_ident()
            try:
                yield
            finally:
                self._worker = None


@contextmanager
def _holding(lock: "threading.Lock | threading.Semaphore", timeout: float) -> Iterator[None]:
    if not lock.acquire(timeout=timeout):
        raise UnavailableError(_BUSY)
    try:
        yield
    finally:
        lock.release()


class CachedSnapshot:
    """Use `snapshot` only inside `memo`, except for its engine, time and counts. Nothing here opens a file."""

    def __init__(
        self, snapshot: Snapshot, app_context: Context, forecasts: BackgroundForecasts, identity: str | None
    ) -> None:
        self.snapshot = snapshot
        self.identity = identity
        """The cluster's name in a journal, where it is known."""
        self.thresholds = app_context.thresholds
        self._audit = app_context.audit(snapshot, no_progress)
        self.check = app_context.apply_ignores(self._audit)
        self._forecasts, self._own_each = forecasts, forecasts.begin(snapshot, app_context)
        self._context, self._query_lock = app_context, QueryLock()
        self._recent: dict[Hashable, Any] = {}
        self._pinned: dict[Hashable, Any] = {}
        self._memo_lock = threading.Lock()

    @property
    def each(self) -> Prediction:
        """Every node, drained alone: the latest there is, as its `now` shows. `UnavailableError` before the first."""
        return self._forecasts.latest

    @property
    def cluster_view(self) -> ClusterView:
        return self.memo("cluster_view", lambda: self.snapshot.cluster_view(self.thresholds))

    def share(self, query_lock: QueryLock) -> None:
        """Switches to the lock that all published snapshots share, and pins the answers computed so far."""
        self._query_lock, self._pinned, self._recent = query_lock, self._recent, {}

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Computes once for each key, with LRU eviction. Raises `UnavailableError` if too many queries wait."""
        if not (found := self._lookup(key)):
            with self._query_lock.take():
                found = self._lookup(key) or (compute(),)
                with self._memo_lock:
                    self._recent[key] = found
                    if len(self._recent) > _MAX_MEMOISED:
                        del self._recent[next(iter(self._recent))]
        return cast(T, found[0])

    def filtered_check(
        self, namespaces: Sequence[str], selector: str | None, codes: Sequence[str], severity: Severity
    ) -> Diagnosis:
        filters = build_filters(namespaces, codes, severity)
        # Without a selector or a namespace it needs no snapshot, and so no lock.
        if selector is not None:
            filters = self.memo((filters, selector), lambda: with_node_selector(filters, self.snapshot, selector))
        return filter_findings(self.check, filters, lambda: self.memo("workloads", lambda: self.cluster_view.workloads))

    def refuse_secret_labels(self, keys: Iterable[str]) -> None:
        """Groups are named by a label's values, and whether a selector matches would confirm a guess at one."""

        def is_secret_label(key: str) -> bool:
            return any(is_secret(key, value) for value in set(self.forecaster.grouped_by(key).values()))

        for key in keys:
            if self.memo(("is_secret_label", key), partial(is_secret_label, key)):
                raise InputError(
                    f"A value of {key} looks like a credential, so only a terminal can select or group by it."
                )

    def why(self, *targets: str) -> Diagnosis:
        return self.memo(("why", targets), lambda: self._context.why(self.snapshot, targets, no_progress, self._audit))

    def forecast(self, what_if: WhatIf) -> Prediction:
        if self._own_each and what_if == WhatIf(each=True):
            return self.memo(what_if, self._own_each.result)
        return self.memo(what_if, lambda: self._context.forecast(self.snapshot, what_if))

    def diff(self, old: Snapshot) -> Difference:
        with self._query_lock.take():
            return self._context.diff(old, self.snapshot)

    @contextmanager
    def supposing(self, body: bytes, assignments: Sequence[str]) -> Iterator[tuple[SupposedCluster, Context]]:
        """The cluster with a request's manifests or jobs applied. Their variables come from the request alone."""
        parts = [assignment.partition("=") for assignment in assignments]
        if not all(name and equals for name, equals, _ in parts):
            raise InputError("var takes NAME=VALUE.")
        variables = JobVariables({name: value for name, _, value in parts})
        source = replace(self._context.source, with_files=("FILE",), var=tuple(assignments))
        with self._query_lock.take():
            files = [sent_workloads("the request's body", body, variables)]
            supposed = SupposedCluster.of(self.snapshot, files, self.thresholds, source)
            refuse_undeclared(variables)
            yield supposed, self._context

    def forecast_only(self, targets: tuple[str, ...]) -> Forecast:
        """A drain without its ways out or its waves, which take dozens of forecasts."""

        def compute() -> Forecast:
            nodes = tuple(choose_nodes(self.forecaster, targets, None))
            each = self._own_each
            known = each.result().forecasts if each and each.done() and not each.exception() else ()
            found = next((forecast for forecast in known if forecast.nodes == nodes), None)
            return found or forecast_for(self._context.source, self.forecaster.drain(nodes))

        return self.memo(("forecast_only", targets), compute)

    def drain_offer(self, nodes: tuple[str, ...]) -> DrainOffer:
        """The first builds the models that an operation has, which costs about as much as a `muster forecast`."""
        seen = self.memo("before_drain", lambda: self._context.before_drain(self.snapshot))
        return self.memo(("drain_offer", nodes), lambda: self._context.drain_offer(seen, nodes))

    def replica_moves(self, nodes: tuple[str, ...]) -> Sequence[ReplicaMove]:
        return self.memo(("replica_moves", nodes), lambda: self.forecaster.replica_moves(nodes))

    @property
    def forecaster(self) -> Forecaster:
        """Use it only inside `memo`."""
        return self.snapshot.forecaster(DrainOptions(), self.thresholds)

    def _lookup(self, key: Hashable) -> tuple[Any] | None:
        with self._memo_lock:
            if found := self._recent.pop(key, None):
                self._recent[key] = found
            return cast(tuple[Any] | None, found or self._pinned.get(key))
