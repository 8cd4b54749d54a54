"""Send emails over SMTP, distinguishing accepted, refused, retryable and unknown results."""

import contextlib
import smtplib
import ssl
from datetime import timedelta
from typing import Any, NamedTuple, Self

import environ
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.mail import DNS_NAME, EmailMessage
from django.db import transaction
from django.utils import timezone
from django.utils.encoding import force_bytes

from agentplatform.core.tasks import shutdown_event
from tools_app.exceptions import ToolError
from tools_app.mail.addresses import clean_address
from tools_app.mail.mime import serialize_message
from tools_app.mail.models import Account, DeliveryStatus, Security

TIMEOUT_SECONDS = 30
# RFC 5321, 4.5.3.2.6. A server may scan the message before it replies to DATA, and a timeout leaves
# the result unknown.
DATA_TIMEOUT_SECONDS = 600
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
DEFAULT_PORTS = {Security.TLS: 465, Security.STARTTLS: 587, Security.NONE: 25}


class DeliveryResult(NamedTuple):
    state: DeliveryStatus  # QUEUED means a temporary failure: retry later.
    error: str = ""


class SerializedMessage(NamedTuple):
    to: str
    cc: list[str]
    data: bytes


def get_current_account() -> Account | None:
    return Account.objects.first() or get_environment_account()


def get_environment_account() -> Account | None:
    if not settings.EMAIL_URL:
        return None
    if not settings.EMAIL_URL.startswith("smtp"):
        raise ImproperlyConfigured("EMAIL_URL must start with smtp://, smtp+tls:// or smtp+ssl://.")
    config = environ.Env.email_url_config(settings.EMAIL_URL)
    username = config["EMAIL_HOST_USER"] or ""
    has_remote_password = (
        config["EMAIL_HOST_PASSWORD"] and config["EMAIL_HOST"] not in LOOPBACK_HOSTS
    )
    if config.get("EMAIL_USE_SSL") or config["EMAIL_PORT"] == 465:
        security = Security.TLS
    elif config.get("EMAIL_USE_TLS") or config["EMAIL_PORT"] == 587 or has_remote_password:
        security = Security.STARTTLS
    else:
        security = Security.NONE
    account = Account(
        host=config["EMAIL_HOST"],
        port=config["EMAIL_PORT"] or DEFAULT_PORTS[security],
        security=security,
        username=username,
        sender=settings.MAIL_SENDER or clean_address(username) or "agentplatform@localhost",
    )
    account.secret = config["EMAIL_HOST_PASSWORD"] or ""
    return account


def open_connection(account: Account) -> smtplib.SMTP:
    """Connect to account.host, verify its certificate if encrypted, and log in."""
    password = account.secret
    options: dict[str, Any] = {"local_hostname": DNS_NAME.get_fqdn(), "timeout": TIMEOUT_SECONDS}
    connection: smtplib.SMTP
    if account.security == Security.TLS:
        context = ssl.create_default_context()
        connection = smtplib.SMTP_SSL(account.host, account.port, context=context, **options)
    else:
        connection = smtplib.SMTP(account.host, account.port, **options)
    try:
        if account.security == Security.STARTTLS:
            connection.starttls(context=ssl.create_default_context())
        connection.ehlo_or_helo_if_needed()
        if account.username and password:
            connection.login(account.username, password)
    except BaseException:
        connection.close()
        raise
    return connection


class SmtpSender:
    """Sends many emails over one SMTP connection."""

    def __init__(self, account: Account) -> None:
        self.account = account
        self.connection: smtplib.SMTP | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def connect(self) -> smtplib.SMTP:
        """Return the connection, opening it if needed.

        Raise OSError (the base class of smtplib's exceptions) or ToolError on failure.
        """
        # Django's SMTP backend is not used: it reads the account from settings and hides the reply
        # to each SMTP command.
        if self.connection is None:
            self.connection = open_connection(self.account)
        return self.connection

    def close(self) -> None:
        connection, self.connection = self.connection, None
        if connection:
            with contextlib.closing(connection), contextlib.suppress(OSError):
                connection.quit()

    def try_connect(self) -> str:
        """Connect to the server. Return the error message on failure, otherwise ""."""
        try:
            self.connect()
        except (OSError, UnicodeError, ToolError) as error:
            self.close()
            return format_error(error)
        return ""

    def wait_for_rate_limit(self) -> None:
        """Reserve the account's next send time, and wait for it or for shutdown.

        The time is stored in the database, so that all senders in all processes share the limit.
        """
        if not self.account.per_minute:
            return
        with transaction.atomic():
            account_row = Account.objects.filter(pk=self.account.pk)
            now = timezone.now()
            send_at = max(
                [now, *account_row.select_for_update().values_list("next_send_at", flat=True)]
            )
            account_row.update(
                next_send_at=send_at + timedelta(minutes=1) / self.account.per_minute
            )
        shutdown_event.wait((send_at - now).total_seconds())

    def serialize_email(self, email: EmailMessage) -> SerializedMessage:
        return SerializedMessage(email.to[0], list(email.cc), serialize_message(email))

    def send(self, message: SerializedMessage) -> DeliveryResult:
        """Send `message` with separate MAIL, RCPT and DATA commands.

        Whether a retry is safe depends on which command failed.
        """
        try:
            server = self.connect()
            sender = clean_address(self.account.sender) or ""
            if (reply := server.mail(sender, get_mail_options(server, message.data)))[0] >= 300:
                return self.handle_rejection(reply, DeliveryStatus.FAILED)
            if (reply := server.rcpt(message.to))[0] >= 300:
                return self.handle_rejection(reply, DeliveryStatus.REFUSED)
            refused_cc = ", ".join(
                address for address in message.cc if server.rcpt(address)[0] >= 300
            )
        except (OSError, UnicodeError, ToolError) as error:
            self.close()
            return DeliveryResult(DeliveryStatus.QUEUED, format_error(error))
        try:
            reply = send_data(server, message.data)
        except smtplib.SMTPDataError as error:
            reply = error.smtp_code, force_bytes(error.smtp_error)
        except OSError as error:
            reply = -1, format_error(error).encode()
        if reply[0] < 0:
            # The server may have accepted the message before the connection failed.
            server.close()
            self.connection = None
            return DeliveryResult(DeliveryStatus.UNKNOWN, reply[1].decode(errors="replace"))
        if reply[0] != 250:
            return self.handle_rejection(reply, DeliveryStatus.REFUSED)
        return DeliveryResult(DeliveryStatus.SENT, refused_cc and f"CopyRefused: {refused_cc}")

    def handle_rejection(
        self, reply: tuple[int, bytes], permanent_state: DeliveryStatus
    ) -> DeliveryResult:
        try:
            self.connect().rset()
        except OSError:
            self.close()
        code, text = reply
        error = f"{code} {text.decode(errors='replace')}"
        return DeliveryResult(permanent_state if code >= 500 else DeliveryStatus.QUEUED, error)


def get_mail_options(server: smtplib.SMTP, data: bytes) -> list[str]:
    """Return the MAIL FROM options that `data` needs and `server` supports.

    With SIZE, a server rejects an oversized message up front instead of disconnecting during DATA.
    """
    options = {"size": f"SIZE={len(data)}"} | (
        {} if data.isascii() else {"8bitmime": "BODY=8BITMIME"}
    )
    return [option for extension, option in options.items() if server.has_extn(extension)]


def send_data(server: smtplib.SMTP, data: bytes) -> tuple[int, bytes]:
    assert server.sock
    server.sock.settimeout(DATA_TIMEOUT_SECONDS)
    try:
        return server.data(data)
    finally:
        if server.sock:
            server.sock.settimeout(TIMEOUT_SECONDS)


def format_error(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
