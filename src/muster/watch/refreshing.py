"""Keeps the lookout's snapshot fresh from a live cluster."""

import gc
import math
from collections.abc import Callable

from muster.model.engine import Feed
from muster.model.errors import InputError
from muster.model.event import Event
from muster.watch.events import Noticeboard, Tell, failure
from muster.watch.lookout import Lookout

_LEAST_REST = 1.0
_REST_FOR_EACH_SECOND = 2
"""A busy cluster always has news, and judging it must leave time for requests."""
_LONGEST_REST = 20.0
_QUIET_SECONDS = 5.0
"""Between looks without news: findings mature with time alone, and only a question shows that the server is there."""
_FAILING_SECONDS = 60.0
"""Then the feed is given up for a new one, which reads the credentials and the cluster's kinds again."""

_READABLE = Event("readable", "snapshot", "The cluster can be read again.")


class Refresher:
    """One thread calls `tick`, as often as it likes."""

    def __init__(self, lookout: Lookout, open_feed: Callable[[], Feed], tell: Tell) -> None:
        self._lookout, self._open_feed, self._tell = lookout, open_feed, tell
        self._faults = Noticeboard(tell)
        self._feed: Feed | None = None
        self._failing_since = math.inf
        self._rested_at = self._due_at = -math.inf

    def tick(self) -> None:
        """Raises `InputError` if the settings can never reach a cluster."""
        clock = self._lookout.clock
        if clock() < self._rested_at or not (clock() >= self._due_at or (self._feed and self._feed.has_news)):
            return
        began = clock()
        self.refresh()
        rest = min(max(_LEAST_REST, _REST_FOR_EACH_SECOND * (clock() - began)), _LONGEST_REST)
        settings = self._lookout.site.settings
        interval = settings.serve.interval.total_seconds()
        # Each look asks the providers too, and their APIs ration questions.
        self._rested_at = clock() + (max(rest, min(interval, _LONGEST_REST)) if settings.providers else rest)
        self._due_at = clock() + (0 if self._faults.is_up else min(interval, _QUIET_SECONDS))

    def refresh(self) -> None:
        clock = self._lookout.clock
        if self._feed and (self._feed.is_spent or clock() - self._failing_since > _FAILING_SECONDS):
            self.close()
        try:
            if not self._feed:
                self._feed, self._failing_since = self._open_feed(), math.inf
            began = clock()
            self._lookout.show(self._feed.look(), began, self._feed.identity)
        except Exception as error:
            if isinstance(error, InputError) and not self._lookout.sight().held:
                raise
            self._failing_since = min(self._failing_since, clock())
            self._faults.post([fault := failure("snapshot", error)])
            self._lookout.fail(str(fault.message))
        else:
            if self._faults.is_up:
                self._tell(_READABLE)
            self._failing_since = math.inf
            self._faults.post(())
        # The last snapshot's indexes refer to one another, and the collector seldom looks at what has lived so long.
        gc.collect()

    def close(self) -> None:
        if self._feed:
            self._feed.close()
            self._feed = None
