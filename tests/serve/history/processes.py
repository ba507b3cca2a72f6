"""The recorder and the notifier of one `muster serve`, on a clock that moves when told."""

from datetime import timedelta

from muster.app.wiring import Context
from muster.model.engine import ConnectionOptions
from muster.serve.history.recorder import HistoryRecorder, RecordLocation
from muster.serve.history.shared_record import StoreRecord
from muster.serve.notifications.notifier import Notifier
from muster.serve.notifications.receivers import receivers_of
from muster.serve.snapshot_cache import CachedOperation, SnapshotCache
from tests.engines.kubernetes.kubectl_json import NOW, lease, list_of, node, read, with_meta
from tests.labs.toml import write_toml
from tests.operations.journal.memory_store import Clock


class Host:
    """With a `store`, its processes share that and no file."""

    def __init__(self, folder, store=None, **receivers):
        self.folder, self.store, self.clock = folder, store, Clock()
        self.config = folder / "muster.toml"
        write_toml(self.config, {"version": 1, "notify": receivers})
        self.started, self.down, self.cluster, self.operations = 0, (), "one", []

    def start(self, state=None):
        self.started += 1
        return Process(self, state or self.folder / f"state-{self.started if self.store else 0}" / "journal.db")

    def run(self, seconds, *processes, waits=True):
        for _ in range(seconds // 5):
            self.clock.let_pass(5)
            for process in processes:
                process.step(waits)

    def snapshot(self):
        nodes = [node(name, ready="Unknown" if name in self.down else "True") for name in "abc"]
        nodes = [with_meta(one, uid=f"{self.cluster}-{index}") for index, one in enumerate(nodes)]
        leases = [lease(name, 60 if name in self.down else -10_000) for name in "abc"]
        return read(list_of(*nodes, *leases), complete=True, now=NOW + timedelta(seconds=self.clock.now))


class StoreLocation:
    def __init__(self, host):
        self._host = host

    def open(self, name, shape):
        return StoreRecord(self._host.store, name, shape, self._host.clock.timing)


class Process:
    def __init__(self, host, state):
        context = Context(connection=ConnectionOptions(environ={}), state=state, config=host.config)
        self.host, self.events, self.can_read = host, [], True
        self.cache = SnapshotCache(context, host.clock.timing.now)
        locate = (lambda *_: StoreLocation(host)) if host.store else RecordLocation
        self.recorder = HistoryRecorder(self.cache, self.events.append, locate)
        self.notifier = Notifier(self.cache, receivers_of(context), lambda: self.recorder.published, self.events.append)

    def step(self, waits=True):
        if self.can_read:
            self.cache.publish(self.host.snapshot(), self.cache.clock())
        else:
            self.cache.snapshots.fail("The server refuses connections.")
        self.cache.operations.publish([CachedOperation(one, ()) for one in self.host.operations], self.cache.clock())
        self.recorder.tick()
        self.notifier.tick()
        if waits:
            self.notifier.wait(60)
            self.notifier.tick()
        # As the leases' own threads would.
        for record in (self.recorder._record, self.notifier._record):
            if isinstance(record, StoreRecord) and not self.host.store.is_down:
                record._lease.renew()

    def exit(self):
        self.recorder.close()
        self.notifier.close()

    @property
    def history(self):
        return self.cache.history.history

    def logged(self, name):
        return [event.message for event in self.events if event.name == name]
