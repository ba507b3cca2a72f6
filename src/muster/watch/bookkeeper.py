"""Reads the journal and the sets for those who look on. It writes to neither."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from muster.api.held import Held
from muster.model.engine import quietly
from muster.model.errors import ClusterError
from muster.model.journal import Journal, Record
from muster.model.roster import SetState
from muster.operations.desk import Desk
from muster.operations.journal import SqliteJournal
from muster.watch.events import Noticeboard, Tell, failure
from muster.watch.lookout import Book, Item, Lookout, Operation


class Bookkeeper:
    """Each of its two readings keeps to one thread."""

    def __init__(self, lookout: Lookout, tell: Tell) -> None:
        self._lookout, self._site = lookout, lookout.site
        self._journal_faults, self._set_faults = Noticeboard(tell), Noticeboard(tell)
        # One for good: it tells a dead holder only by having watched it.
        self._shared = self._site.open_journal(to_write=False, waits=False) if self._site.shares_journal else None
        self._desk: Desk | None = None

    def read_operations(self) -> None:
        self._keep("journal", self._lookout.operations, self._journal_faults, self._operations)

    def read_sets(self, held: Held) -> None:
        self._keep("sets", self._lookout.sets, self._set_faults, partial(self._sets, held))

    def _keep(
        self, subject: str, book: Book[Item], faults: Noticeboard, read: Callable[[ExitStack], Sequence[Item]]
    ) -> None:
        began = self._lookout.clock()
        try:
            with ExitStack() as opened:
                items = read(opened)
        except Exception as error:
            faults.post([fault := failure(subject, error)])
            book.fail(str(fault.message))
        else:
            faults.post(())
            book.enter(items, began)

    def _operations(self, opened: ExitStack) -> Sequence[Operation]:
        sight, journal = self._lookout.sight(), self._journal(opened)
        known = {it.record.id: it for it in sight.operations.items}

        def told(record: Record) -> Operation:
            old = known.get(record.id)
            has_ended = old and old.record == record and record.status.has_ended
            return old if old and has_ended else Operation(record, journal.entries(record.id))

        return tuple(told(it) for it in journal.records() if self._site.engine in (None, it.engine) and sight.owns(it))

    def _sets(self, held: Held, opened: ExitStack) -> Sequence[SetState]:
        site = self._site
        if not (site.settings.sets or held.snapshot.read.machines):
            return ()
        journal = self._journal(opened)
        if not site.is_live:
            return site.rehearsal_desk(held.snapshot.rehearsal(site.thresholds)).sets()
        self._desk = self._desk or site.live_desk(journal, quietly)
        for doubt in self._desk.world.control.look().doubts:
            raise ClusterError(f"Cannot tell how the sets stand without {doubt.needs}. {doubt.reason or ''}".strip())
        return replace(self._desk, journal=journal).sets()

    def _journal(self, opened: ExitStack) -> Journal:
        """A file is opened anew each time, since the first operation makes it. Files get only one that is named."""
        site = self._site
        if self._shared:
            return self._shared
        is_there = (site.is_live or site.state) and site.journal_path.exists()
        return opened.enter_context(closing(SqliteJournal(site.journal_path if is_there else None)))
