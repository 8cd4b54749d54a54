"""Track the wait for a model's first token, which can take minutes on a CPU."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from uuid import UUID

from agentplatform.chat.events import ModelWaitChanged

# Shorter than the 5 seconds without events after which the chat page reloads the conversation.
REPORT_INTERVAL_SECONDS = 4.0


class ModelWaitTracker:
    """Reports each wait for a first token, and excludes it from the turn's time limit."""

    def __init__(
        self,
        turn_id: UUID,
        turn_timeout: asyncio.Timeout,
        emit_event: Callable[[ModelWaitChanged], None],
    ) -> None:
        self.turn_id, self.turn_timeout, self.emit_event = turn_id, turn_timeout, emit_event
        self.loop = asyncio.get_running_loop()

    @contextmanager
    def track_wait(self) -> Iterator[None]:
        self.started_at, self.is_reported = self.loop.time(), False
        deadline = self.turn_timeout.when()
        self.set_turn_deadline(None)  # The model's first-token timeout bounds this wait.
        self.timer = self.loop.call_later(REPORT_INTERVAL_SECONDS, self.report_elapsed_time)
        try:
            yield
        finally:
            self.timer.cancel()
            self.set_turn_deadline(deadline and deadline + self.loop.time() - self.started_at)
            if self.is_reported:
                self.emit_event(ModelWaitChanged(turn=self.turn_id, elapsed_seconds=None))

    def set_turn_deadline(self, deadline: float | None) -> None:
        if not self.turn_timeout.expired():  # reschedule() raises once it has expired.
            self.turn_timeout.reschedule(deadline)

    def report_elapsed_time(self) -> None:
        self.is_reported = True
        self.timer = self.loop.call_later(REPORT_INTERVAL_SECONDS, self.report_elapsed_time)
        elapsed_seconds = round(self.loop.time() - self.started_at)
        self.emit_event(ModelWaitChanged(turn=self.turn_id, elapsed_seconds=elapsed_seconds))
