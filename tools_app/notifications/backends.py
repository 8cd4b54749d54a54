"""The interface through which the mail app delivers notifications to users."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from django.contrib.auth.models import User


class SendResult(NamedTuple):
    user: User
    error: str
    is_retryable: bool


class NotificationBackend(NamedTuple):
    filter_recipients: Callable[[Iterable[User]], list[User]]
    # Takes the users, the text by language code, and a URL.
    send_messages: Callable[[Iterable[User], dict[str, str], str], Iterator[SendResult]]


notification_backends: dict[str, NotificationBackend] = {}  # The mail app registers "email".
