from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from django.contrib.auth.models import User
from django.core.management import BaseCommand, CommandError, call_command
from django.db import OperationalError, connection
from django.db.migrations.executor import MigrationExecutor
from django.utils.translation import gettext as _

from agentplatform.core.locks import hold_site_lock
from agentplatform.core.signals import site_prepared
from agentplatform.hosting.restore_recovery import stop_unfinished_work
from agentplatform.hosting.startup_checks import check_site
from audit_app.actions import EntryPoint
from audit_app.recording import Actor
from tools_app.exceptions import ToolError
from tools_app.execution.catalog import discover_tools
from tools_app.mail.smtp import get_environment_account


class SiteCommand(BaseCommand):
    """A command that migrates and checks the site first, so that any command can be run first."""

    requires_system_checks: list[str] = []

    def execute(self, *args: Any, **options: Any) -> Any:
        self.actor = Actor.for_system(EntryPoint.COMMAND)
        try:
            prepare_site()
            return super().execute(*args, **options)
        except ToolError as error:
            raise CommandError(error) from None

    def write_output(self, text: str, ending: str = "\n") -> None:
        self.stdout.write(text, ending=ending)
        self.stdout.flush()


def prepare_site() -> None:
    with hold_bootstrap_lock():
        bootstrap_site()


@contextmanager
def hold_bootstrap_lock() -> Iterator[None]:
    """Hold a lock that serializes site preparation across all processes and hosts."""
    get_environment_account()  # Report an invalid EMAIL_URL at startup, not at the first email.
    try:
        with hold_site_lock("prepare"):
            yield
    except (OperationalError, psycopg.OperationalError) as error:
        raise CommandError(_("Cannot open the site's database: %s") % error) from None


def bootstrap_site() -> dict[str, int]:
    """Migrate, run the startup checks and discover tools.

    Return the counts from `stop_unfinished_work`, which are empty except after a restore.
    """
    executor = MigrationExecutor(connection)
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        call_command("migrate", verbosity=0, interactive=False)
    check_site()
    discover_tools()
    stopped_counts = stop_unfinished_work()
    site_prepared.send(None)
    return stopped_counts


def get_active_user(username: str) -> User:
    if user := User.objects.filter(username=username, is_active=True).first():
        return user
    raise CommandError(_("There is no active user named “%s”.") % username)
