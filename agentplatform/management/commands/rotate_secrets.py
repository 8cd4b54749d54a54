from typing import Any

from django.conf import settings
from django.core.management import CommandError, CommandParser
from django.utils.translation import gettext as _

from agentplatform.core import data_directory
from agentplatform.hosting.bootstrap import SiteCommand
from audit_app import hash_chain, recording
from audit_app.actions import Action
from tools_app.fields import SecretDecryptionError, iter_records_with_secrets


class Command(SiteCommand):
    help = "Re-encrypt every stored secret with the newest secret key."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--new-key",
            action="store_true",
            help="Only replace the generated key in the data directory. Run this first.",
        )

    def handle(self, new_key: bool, **options: Any) -> None:
        if new_key:
            self.replace_key()
        else:
            self.reencrypt_secrets()

    def replace_key(self) -> None:
        """Replace the key without re-encrypting: running servers do not have the new key yet."""
        path = settings.DATA_DIR / data_directory.KEY_FILE
        if (
            not path.exists()
            or data_directory.get_or_create_secret_key(settings.DATA_DIR) != settings.SECRET_KEY
        ):
            raise CommandError(
                _(
                    "This site's key is AGENTPLATFORM_SECRET_KEY. Put a new one there, and the "
                    "old one in AGENTPLATFORM_OLD_SECRET_KEYS."
                )
            )
        data_directory.replace_secret_key(settings.DATA_DIR)
        recording.record_entry(
            Action.RECORD_CHANGED, self.actor, reason=_("The secret key was replaced.")
        )
        self.write_output(_("There is a new key. Restart every server, then run rotate_secrets."))

    def reencrypt_secrets(self) -> None:
        reencrypted_count, errors = 0, []
        for record in iter_records_with_secrets():
            try:
                record.reencrypt_secret()
                reencrypted_count += 1
            except SecretDecryptionError as error:
                errors.append(f"{record._meta.verbose_name}: {error}")
        hash_chain.rotate_signatures()
        summary = _("Secrets now encrypted under the newest key: %d.") % reencrypted_count
        recording.record_entry(Action.RECORD_CHANGED, self.actor, reason=summary)
        self.write_output(summary)
        if errors:
            hint = _("Or add that key to AGENTPLATFORM_OLD_SECRET_KEYS, and run this again.")
            raise CommandError("\n".join([*errors, hint]))
