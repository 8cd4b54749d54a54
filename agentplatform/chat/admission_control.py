"""Limit the concurrent turns of one process.

Above MAX_TURNS, new turns are rejected immediately so that the admitted ones can finish.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from django.conf import settings
from django.utils.translation import gettext as _

from agentplatform.chat.turn_runner import running_turns
from agentplatform.core.exceptions import ServiceUnavailableError
from agentplatform.core.tasks import shutdown_event

_start_semaphore = asyncio.Semaphore(4)
_reserved_slots: set[object] = set()


@contextmanager
def reserve_turn_slot() -> Iterator[None]:
    """Count a starting turn against MAX_TURNS until it is added to running_turns."""
    _reserved_slots.add(slot := object())
    try:
        if (
            shutdown_event.is_set()
            or len(running_turns) + len(_reserved_slots) > settings.MAX_TURNS
        ):
            raise ServiceUnavailableError(
                _("The server cannot take a new message now. Try again shortly.")
            )
        yield
    finally:
        _reserved_slots.remove(slot)


@asynccontextmanager
async def throttle_turn_starts() -> AsyncIterator[None]:
    """Give running turns priority under load. A turn that waits here uses little memory."""
    async with _start_semaphore:
        await asyncio.sleep(0)  # Yield, so that fewer turns start when the event loop is busy.
        yield
