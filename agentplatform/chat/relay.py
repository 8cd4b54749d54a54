"""Relay conversation events and commands between processes over the Redis channel layer.

Each process has one channel, regardless of its number of websockets. Delivery is best-effort: the
data in messages lost during a Redis outage is in the database, and clients reload it.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any
from uuid import UUID, uuid4

from channels.layers import get_channel_layer

logger = logging.getLogger(__name__)

MAX_QUEUE_SIZE = 10_000
REDIS_TIMEOUT_SECONDS = 10
RECONNECT_DELAY_SECONDS = 1


class Relay:
    def __init__(self, on_message: Callable[[UUID, dict[str, Any]], None]) -> None:
        self.on_message = on_message
        self.origin = uuid4().hex
        self.subscribed_ids: set[UUID] = set()
        self.writer_task: asyncio.Task[None] | None = None
        self.reader_task: asyncio.Task[None] | None = None
        self.queue: asyncio.Queue[tuple[UUID, Any]] = asyncio.Queue(MAX_QUEUE_SIZE)

    @cached_property
    def channel_layer(self) -> Any:
        return get_channel_layer("relay")

    def set_subscription(self, conversation_id: UUID, is_subscribed: bool) -> None:
        if self.channel_layer and is_subscribed != (conversation_id in self.subscribed_ids):
            self.subscribed_ids ^= {conversation_id}
            self.enqueue_item(conversation_id, is_subscribed)

    def send_message(self, conversation_id: UUID, message: dict[str, Any]) -> None:
        if self.channel_layer:
            self.enqueue_item(
                conversation_id, message | {"origin": self.origin, "of": str(conversation_id)}
            )

    def enqueue_item(self, conversation_id: UUID, item: Any) -> None:
        """Queue item: a message, or True or False to join or leave the conversation's group.

        A single queue keeps joins, messages and leaves in order.
        """
        self.writer_task = self.writer_task or asyncio.create_task(self.maintain_connection())
        if not self.queue.full():
            self.queue.put_nowait((conversation_id, item))

    async def maintain_connection(self) -> None:
        while True:
            try:
                await self.write_queued_items()
            except Exception as error:
                logger.warning("Cannot relay chat events through Redis: %r", error)
            await self.disconnect()
            await asyncio.sleep(RECONNECT_DELAY_SECONDS)
            # Discard the backlog: late text would be appended to a conversation that the client has
            # already reloaded.
            while not self.queue.empty():
                self.queue.get_nowait()

    async def write_queued_items(self) -> None:
        """Rejoin every group, since a disconnect can lose joins, then process the queue."""
        async with asyncio.timeout(REDIS_TIMEOUT_SECONDS):
            channel = await self.channel_layer.new_channel()
        self.reader_task = asyncio.create_task(self.read_messages(channel))
        for conversation_id in list(self.subscribed_ids):
            await self.write_item(channel, conversation_id, True)
        while True:
            await self.write_item(channel, *await self.queue.get())

    async def write_item(self, channel: str, conversation_id: UUID, item: Any) -> None:
        group = f"chat.{conversation_id}"
        async with asyncio.timeout(REDIS_TIMEOUT_SECONDS):
            if isinstance(item, dict):
                await self.channel_layer.group_send(group, item)
            else:
                await (self.channel_layer.group_add if item else self.channel_layer.group_discard)(
                    group, channel
                )

    async def read_messages(self, channel: str) -> None:
        while True:
            message = await self.channel_layer.receive(channel)
            if message["origin"] != self.origin:
                self.on_message(UUID(message["of"]), message)

    async def disconnect(self) -> None:
        with suppress(Exception):  # The connection may already be broken.
            await self.channel_layer.flush()
        if self.reader_task:
            self.reader_task.cancel()

    async def close(self) -> None:
        if self.writer_task:
            self.writer_task.cancel()
            await self.disconnect()
