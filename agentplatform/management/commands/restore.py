from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser
from django.utils import timezone
from django.utils.translation import gettext as _

from agentplatform.hosting import backups
from agentplatform.hosting.bootstrap import bootstrap_site, hold_bootstrap_lock


class Command(BaseCommand):
    help = "Create a site from a backup. Work that was unfinished is stopped, not repeated."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)

    def handle(self, file: Path, **options: Any) -> None:
        with hold_bootstrap_lock():
            try:
                manifest = backups.restore_backup(file)
            except OSError as error:
                raise CommandError(error) from None
            stopped_counts = bootstrap_site()
        taken_at = f"{timezone.localtime(manifest.taken_at):%Y-%m-%d %H:%M %Z}"
        self.stdout.write(_("Restored the site as it was at %s.") % taken_at)
        self.stdout.write(
            _(
                "Stopped, as they may have run after the backup: emails %(letters)d, calls "
                "%(calls)d, workflow runs %(runs)d, turns %(turns)d, scheduled runs %(schedules)d."
            )
            % stopped_counts
        )
        self.stdout.write(_("Keys, users and grants revoked since then are active again."))
