from pathlib import Path
from typing import Any

from django.core.management import CommandError, CommandParser
from django.utils.translation import gettext as _

from agentplatform.hosting import backups
from agentplatform.hosting.bootstrap import SiteCommand


class Command(SiteCommand):
    help = "Write the site's database and files to one zip. The site can keep running."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)

    def handle(self, file: Path, **options: Any) -> None:
        if not file.parent.is_dir():
            raise CommandError(_("The directory %s does not exist.") % file.parent)
        try:
            missing_files = backups.create_backup(file, self.actor)
        except OSError as error:
            raise CommandError(error) from None
        if backups.has_generated_key():
            self.write_output(_("Wrote %s. It holds the secret key, so keep it private.") % file)
        else:
            self.write_output(
                _("Wrote %s. Restoring it needs this AGENTPLATFORM_SECRET_KEY.") % file
            )
        if missing_files:
            raise CommandError(
                _("These files are missing from storage: %s") % ", ".join(missing_files)
            )
