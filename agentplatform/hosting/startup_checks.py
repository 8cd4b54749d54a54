"""Startup checks that this process shares the site's secret key, file storage and Redis.

Without them, a misconfigured process would start and then fail only the requests routed to it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from django.conf import settings
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.core.management import CommandError
from django.db import connection, transaction
from django.utils.translation import gettext as _
lazy from redis import Redis, RedisError

from agentplatform.core.locks import hold_site_lock
from agentplatform.hosting.models import Site
from templates_app.storage import get_storage_exceptions
from tools_app.fields import SecretDecryptionError

SITE_ID_FILE = "site"  # The file in the default storage that contains the site's id.
SERVER_LOCK_TIMEOUT_SECONDS = 3


def check_site() -> None:
    site = Site.objects.first() or create_site()
    if not site.encrypted_secret:  # A new site, or the operator cleared it after losing the key.
        site.secret = str(site.pk)
        site.save()
    check_secret_key(site)
    if read_storage_site_id() != str(site.pk):
        raise CommandError(
            _(
                "This site's files are not in %s. Give every process the same "
                "AGENTPLATFORM_STORAGE_URL. To move the files, use `backup` and `restore`."
            )
            % get_storage_location()
        )


def check_secret_key(site: Site) -> None:
    try:
        site.secret  # noqa: B018
    except SecretDecryptionError:
        raise CommandError(
            _(
                "This site was set up with another secret key. Set AGENTPLATFORM_SECRET_KEY to "
                "that key. If generated, it is the file secret_key in the original data directory."
            )
        ) from None


@transaction.atomic
def create_site() -> Site:
    site = Site.objects.create()
    check_bucket_ownership(site)
    with translate_storage_errors():
        default_storage.delete(SITE_ID_FILE)
        default_storage.save(SITE_ID_FILE, ContentFile(str(site.pk).encode()))
    return site


def check_bucket_ownership(site: Site) -> None:
    if settings.STORAGE_URL and read_storage_site_id() not in (None, str(site.pk)):
        raise CommandError(
            _(
                "The files in %s belong to a site with another database. Set DATABASE_URL to that "
                "site's, or choose another bucket or prefix."
            )
            % get_storage_location()
        )


def read_storage_site_id() -> str | None:
    with translate_storage_errors():
        if not default_storage.exists(SITE_ID_FILE):
            return None
        with default_storage.open(SITE_ID_FILE) as file:
            return file.read().decode()


def get_storage_location() -> str:
    if options := settings.STORAGES["default"].get("OPTIONS"):
        return "s3://{bucket_name}/{location}".format_map(options)
    return str(settings.MEDIA_ROOT)


@contextmanager
def translate_storage_errors() -> Iterator[None]:
    try:
        yield
    except get_storage_exceptions(ValueError) as error:
        params = {"place": get_storage_location(), "error": error}
        raise CommandError(_("Cannot access storage at %(place)s: %(error)s") % params) from None


@contextmanager
def hold_server_lock() -> Iterator[None]:
    """Check Redis and, on PostgreSQL, hold an advisory lock while the server runs.

    The lock is shared if REDIS_URL is set and exclusive otherwise, because servers cannot
    coordinate without Redis.
    """
    if settings.REDIS_URL:
        check_redis()
    with ExitStack() as stack:
        if connection.vendor == "postgresql":
            lock = hold_site_lock("serving", SERVER_LOCK_TIMEOUT_SECONDS, bool(settings.REDIS_URL))
            try:
                stack.enter_context(lock)
            except TimeoutError:
                raise CommandError(
                    _("This site is already being served. Give every server the same REDIS_URL.")
                ) from None
        yield


def require_shared_services(command_name: str) -> None:
    """Check the settings that web and worker processes need in order to act as one site."""
    missing_names = [
        name
        for name, is_set in [
            ("DATABASE_URL", connection.vendor == "postgresql"),
            ("REDIS_URL", settings.REDIS_URL),
            ("AGENTPLATFORM_URL", settings.PUBLIC_URL),  # For the links in notifications.
        ]
        if not is_set
    ]
    if missing_names:
        message = _("`%(command)s` needs %(names)s. Set them, or run `serve` alone.")
        raise CommandError(message % {"command": command_name, "names": ", ".join(missing_names)})


def check_redis() -> None:
    try:
        with Redis.from_url(settings.REDIS_URL, socket_timeout=5) as redis:
            redis.ping()
    except (RedisError, ValueError) as error:
        raise CommandError(_("Cannot connect to REDIS_URL: %s") % error) from None
