"""The connections that a process holds to one Nomad agent, however many feeds, operations and stores it runs.

An agent allows one address 100, so three processes fit. Each use has a part that the others cannot take:
14 for reads, 4 for writes, 1 for each of the 8 lists that are watched, and 2 for each of the 3 stores of `serve`.
"""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from weakref import WeakValueDictionary

from muster.transport.lanes import Lane
from muster.transport.pools import Pool

CONNECTIONS = 32
FOR_A_STORE = 2
_FOR_READS = 14
_FOR_WRITES = 4


class Share:
    def __init__(self) -> None:
        self.pool = Pool(CONNECTIONS)
        self.reads = Lane(_FOR_READS)
        self.writes = Lane(_FOR_WRITES)
        self.registering = threading.Lock()
        """For writes of a job. Nomad tests their condition before it queues them, so two that overlap both pass."""
        self._queries: dict[str, tuple[int, Future[int]]] = {}
        self._lock = threading.Lock()

    def index_after(self, listing: str, index: int, ask: Callable[[], int]) -> int:
        """One blocking query serves all who watch a list. `ask` makes it, unless one is under way."""
        own: Future[int] = Future()
        with self._lock:
            asked_after, answer = self._queries.setdefault(listing, (index, own))
        if answer is not own:
            # A query from an older index is answered at once. One from a newer index shows that there is news.
            return asked_after if asked_after > index else answer.result()
        try:
            own.set_result(self._alone(listing, ask))
        except BaseException as error:
            own.set_exception(error)
        return own.result()

    def _alone(self, listing: str, ask: Callable[[], int]) -> int:
        """The query is forgotten before it is answered, so that nobody is given its answer twice."""
        try:
            return ask()
        finally:
            with self._lock:
                del self._queries[listing]


_shares: WeakValueDictionary[object, Share] = WeakValueDictionary()
_finding = threading.Lock()


def share_of(environ: Mapping[str, str]) -> Share:
    """A connection has its certificate and a query its token, so a program with two logins has a share for each."""
    settings = frozenset(it for it in environ.items() if it[0].startswith("NOMAD_") or it[0].upper().endswith("_PROXY"))
    with _finding:
        return _shares.setdefault(settings, Share())
