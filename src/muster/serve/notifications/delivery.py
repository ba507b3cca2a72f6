"""Delivers one message to one receiver, in the background, with a bounded number of attempts."""

import threading
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from muster.model.serve_event import EventLevel, ServeEvent
from muster.serve.event_log import EventSink
from muster.serve.notifications.messages import Message
from muster.serve.notifications.receivers import DeliveryError, Receiver
from muster.serve.snapshot_cache import DeliveryCounts

RETRY_SECONDS: Sequence[float] = (2, 5, 15, 30, 60, 120, 300, 300, 300, 300, 300, 300)


class Delivery:
    """It makes one attempt at a time, on a thread that nothing has to wait for. One thread calls its methods."""

    def __init__(self, receiver: Receiver, emit: EventSink, clock: Callable[[], float], ended: threading.Event) -> None:
        self._receiver, self._emit, self._clock, self._ended = receiver, emit, clock, ended
        self._message: Message | None = None
        self._failures, self._retry_at = 0, 0.0
        self._idle = threading.Event()
        self._idle.set()
        self.counts = DeliveryCounts()

    @property
    def is_busy(self) -> bool:
        """Until the message has been sent, or given up."""
        return self.is_sending or self._message is not None

    @property
    def is_sending(self) -> bool:
        return not self._idle.is_set()

    def begin(self, message: Message) -> None:
        self._message, self._failures, self._retry_at = message, 0, self._clock()

    def attempt(self) -> None:
        """Does nothing unless an attempt is due."""
        if self._idle.is_set() and self._message and self._clock() >= self._retry_at:
            self._idle.clear()
            threading.Thread(target=self._send, args=(self._message,), name="notify", daemon=True).start()

    def abandon(self) -> None:
        self._message = None

    def wait(self, seconds: float) -> None:
        self._idle.wait(seconds)

    def _send(self, message: Message) -> None:
        subject, counts = f"notify/{self._receiver.name}", self.counts
        try:
            self._receiver.send(message)
        except DeliveryError as error:
            counts, problem = (
                replace(counts, failed=counts.failed + 1, is_failing=True),
                f"Not delivered, since {error}",
            )
            if self._failures < len(RETRY_SECONDS):
                pause = RETRY_SECONDS[self._failures]
                self._failures, self._retry_at = self._failures + 1, self._clock() + pause
                text, level = f"{problem}. The next attempt is in {pause} s: {message.title}", EventLevel.WARNING
            else:
                self._message, counts = None, replace(counts, dropped=counts.dropped + 1)
                text, level = f"{problem}. It is given up: {message.title}", EventLevel.ERROR
            event = ServeEvent("undelivered", subject, text, level)
        else:
            self._message, counts = None, replace(counts, sent=counts.sent + 1, is_failing=False)
            event = ServeEvent("notified", subject, message.title)
        self.counts = counts
        self._emit(event)
        self._idle.set()
        self._ended.set()
