"""Route a conversation's events to its subscribers, and commands to its turn runner.

Subscribers in this process are called directly, and the relay reaches other processes. Except for
publish_from_thread, call these functions only on the event loop.
"""

from collections.abc import Callable
from typing import Any, Literal
from uuid import UUID

from pydantic import TypeAdapter

from agentplatform.chat.events import Event
from agentplatform.chat.relay import Relay
from agentplatform.core.event_loop import call_on_loop

Subscriber = Callable[[Event], None]
TurnCommand = Literal["stop", "repeat"]

parse_event = TypeAdapter[Event](Event).validate_json

_subscribers: dict[UUID, set[Subscriber]] = {}
_command_handlers: dict[UUID, Callable[[TurnCommand], None]] = {}


def add_subscriber(conversation_id: UUID, subscriber: Subscriber) -> None:
    _subscribers.setdefault(conversation_id, set()).add(subscriber)
    relay.set_subscription(conversation_id, True)


def remove_subscriber(conversation_id: UUID, subscriber: Subscriber) -> None:
    _subscribers.get(conversation_id, set()).discard(subscriber)
    if not _subscribers.get(conversation_id):
        _subscribers.pop(conversation_id, None)
    relay.set_subscription(
        conversation_id, conversation_id in _subscribers or conversation_id in _command_handlers
    )


def set_command_handler(
    conversation_id: UUID, handler: Callable[[TurnCommand], None] | None
) -> None:
    if handler:
        _command_handlers[conversation_id] = handler
    else:
        del _command_handlers[conversation_id]
    relay.set_subscription(
        conversation_id, conversation_id in _subscribers or conversation_id in _command_handlers
    )


def publish_event(conversation_id: UUID, event: Event) -> None:
    notify_subscribers(conversation_id, event)
    if relay.channel_layer:
        relay.send_message(conversation_id, {"event": event.model_dump_json()})


def publish_from_thread(conversation_id: UUID, event: Event) -> None:
    """Schedule publish_event on the event loop from a pool thread."""
    call_on_loop(publish_event, conversation_id, event)


def send_command(conversation_id: UUID, command: TurnCommand) -> None:
    if handler := _command_handlers.get(conversation_id):
        handler(command)
    else:
        relay.send_message(conversation_id, {"order": command})


def notify_subscribers(conversation_id: UUID, event: Event) -> None:
    for subscriber in _subscribers.get(conversation_id, ()):
        subscriber(event)


def handle_relay_message(conversation_id: UUID, message: dict[str, Any]) -> None:
    if "event" in message:
        notify_subscribers(conversation_id, parse_event(message["event"]))
    elif handler := _command_handlers.get(conversation_id):
        handler(message["order"])


relay = Relay(handle_relay_message)
