"""Sends a notification by email to each user who must act on it."""

from collections.abc import Iterable, Iterator

from django.contrib.auth.models import User
from django.core.mail import EmailMessage

from agentplatform.core import tasks
from tools_app.languages.models import get_user_language
from tools_app.mail.addresses import clean_address, format_sender_header
from tools_app.mail.models import DeliveryStatus, Suppression
from tools_app.mail.smtp import SmtpSender, get_current_account
from tools_app.notifications.backends import SendResult

# RFC 3834: suppresses automatic replies such as out-of-office messages.
HEADERS = {"Auto-Submitted": "auto-generated"}


def filter_email_recipients(users: Iterable[User]) -> list[User]:
    """Return the `users` who can receive email.

    With no mail account, return none, so that stale notifications are not sent once one is
    configured.
    """
    return (
        [user for user in users if get_deliverable_address(user)] if get_current_account() else []
    )


def get_deliverable_address(user: User) -> str | None:
    email_address = clean_address(user.email) if user.is_active else None
    return (
        None
        if Suppression.objects.filter(address=(email_address or "").lower()).exists()
        else email_address
    )


def send_notification_emails(
    users: Iterable[User], translations: dict[str, str], link: str
) -> Iterator[SendResult]:
    if (account := get_current_account()) is None:
        return
    from_header = format_sender_header(account.sender)
    with SmtpSender(account) as smtp_sender:
        for user in users:
            with tasks.isolate_failure(user):
                if email_address := get_deliverable_address(user):
                    text = translations[get_user_language(user)]
                    subject = " ".join(text.split())
                    message = EmailMessage(
                        subject,
                        f"{text}\n\n{link}\n",
                        from_header,
                        [email_address],
                        headers=HEADERS,
                    )
                    smtp_sender.wait_for_rate_limit()
                    result = smtp_sender.send(smtp_sender.serialize_email(message))
                    yield SendResult(user, result.error, result.state == DeliveryStatus.QUEUED)
