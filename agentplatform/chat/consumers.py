"""The /ws/chat/ consumer. It streams one conversation at a time, and clients can reconnect."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, Literal
from uuid import UUID

from autobahn.exception import Disconnected
from channels.generic.websocket import AsyncWebsocketConsumer
from django.utils import translation
from django.utils.translation import gettext as _
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from agentplatform.accounts.websocket_authentication import (
    NotAuthenticatedError,
    WebSocketAuthenticator,
    open_sockets,
)
from agentplatform.chat import (
    admission_control,
    conversations,
    event_bus,
    history,
    recovery,
    turn_runner,
    turns,
)
from agentplatform.chat.events import ConversationSchema, ErrorEvent, Event
from agentplatform.chat.turn_context import TurnContext
from agentplatform.core.error_messages import format_validation_error
from agentplatform.core.event_loop import start_task
from agentplatform.core.exceptions import RequestRejectedError
from agentplatform.core.request_id import set_request_id
from agentplatform.core.thread_pools import run_in_database_thread, run_in_transaction
from tools_app.access.principal import Principal

SIGNED_OUT_CLOSE_CODE = 4401


class AskRequest(turns.TurnRequest):
    kind: Literal["ask"]


class WatchRequest(BaseModel):
    kind: Literal["watch"]
    conversation: UUID | None


class CommandRequest(BaseModel):
    kind: Literal["stop", "retry"]
    conversation: UUID


REQUEST_ADAPTER: TypeAdapter[AskRequest | WatchRequest | CommandRequest] = TypeAdapter(
    Annotated[AskRequest | WatchRequest | CommandRequest, Field(discriminator="kind")]
)


class ChatConsumer(AsyncWebsocketConsumer):
    conversation_id: UUID | None = None
    sender_task: asyncio.Task[None] | None = None

    async def dispatch(self, message: dict[str, Any]) -> None:
        # The base method first switches to Channels' single shared thread to close stale database
        # connections, which this consumer never uses.
        await getattr(self, message["type"].replace(".", "_"))(message)

    async def connect(self) -> None:
        self.handshake = WebSocketAuthenticator(self.scope)
        self.outgoing_events: list[Event] = []
        self.is_paused = False
        try:
            open_sockets[self.close_signed_out] = (
                await run_in_database_thread(self.handshake.authenticate)
            ).user.pk
        except NotAuthenticatedError:
            await self.close()
        else:
            translation.activate(self.handshake.get_language())
            await self.accept(self.handshake.subprotocol)

    async def disconnect(self, code: int) -> None:
        open_sockets.pop(self.close_signed_out, None)
        self.set_subscription(None)

    async def close_signed_out(self) -> None:
        await self.disconnect(SIGNED_OUT_CLOSE_CODE)
        await self.close(SIGNED_OUT_CLOSE_CODE)

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        set_request_id()
        try:
            request = REQUEST_ADAPTER.validate_json(text_data or bytes_data or "")
            if isinstance(request, AskRequest):
                await self.start_turn(turns.create_turn, request)
            elif isinstance(request, WatchRequest):
                await self.watch_conversation(request.conversation)
            elif request.kind == "retry":
                await self.start_turn(turns.prepare_retry, request.conversation)
            else:
                await self.run_as_principal(
                    recovery.stop_turn, self.handshake.entry_point, request.conversation
                )
        except ValidationError as error:
            self.enqueue_event(
                ErrorEvent(error=_("Invalid message. %s") % format_validation_error(error))
            )
        except RequestRejectedError as rejection:
            self.enqueue_event(ErrorEvent(error=str(rejection)))
        except NotAuthenticatedError:
            await self.close_signed_out()

    async def run_as_principal[T](self, action: Callable[..., T], *args: Any) -> T:
        # A websocket can stay open for hours, so each message authenticates the user again.
        return await run_in_database_thread(lambda: action(self.handshake.authenticate(), *args))

    async def start_turn(self, prepare_turn: Callable[..., TurnContext], argument: object) -> None:
        handshake = self.handshake
        with admission_control.reserve_turn_slot():
            async with admission_control.throttle_turn_starts():
                context = await run_in_transaction(
                    lambda: prepare_turn(handshake.authenticate(), handshake.entry_point, argument)
                )
        self.set_subscription(context.turn.conversation_id)
        start_task(turn_runner.TurnRunner(context).run_turn())

    async def watch_conversation(self, conversation_id: UUID | None) -> None:
        """Send a snapshot, then the events since. Clients tolerate duplicates, but not gaps."""
        self.set_subscription(conversation_id)
        if conversation_id is None:
            return
        self.is_paused = True  # Send no events until the user is known to own the conversation.
        try:
            self.outgoing_events.insert(
                0, await self.run_as_principal(load_user_snapshot, conversation_id)
            )
        except BaseException:
            self.set_subscription(None)
            raise
        finally:
            self.is_paused = False
        self.flush()
        event_bus.send_command(conversation_id, "repeat")

    def set_subscription(self, conversation_id: UUID | None) -> None:
        if conversation_id == self.conversation_id:
            return
        if self.conversation_id:
            event_bus.remove_subscriber(self.conversation_id, self.enqueue_event)
        self.conversation_id, self.outgoing_events = conversation_id, []
        if conversation_id:
            event_bus.add_subscriber(conversation_id, self.enqueue_event)

    def enqueue_event(self, event: Event) -> None:
        self.outgoing_events.append(event)
        self.flush()

    def flush(self) -> None:
        if self.sender_task is None or self.sender_task.done():
            self.sender_task = asyncio.create_task(self.send_outgoing_events())

    async def send_outgoing_events(self) -> None:
        # Daphne raises if the client has closed the socket and `disconnect` has yet to run.
        with suppress(Disconnected):
            while self.outgoing_events and not self.is_paused:
                await self.send(self.outgoing_events.pop(0).model_dump_json())


def load_user_snapshot(principal: Principal, conversation_id: UUID) -> ConversationSchema:
    return history.load_snapshot(conversations.get_user_conversation(principal, conversation_id))
