import re
from typing import Any

from django.core.management import CommandError, CommandParser
from django.utils.translation import gettext as _

from agentplatform.hosting.bootstrap import SiteCommand
from audit_app.hash_chain import seal_pending_entries
from audit_app.models import ChainBlock
from audit_app.verification import ChainVerificationError, verify_chain


class Command(SiteCommand):
    help = "Check that no audit entry was changed or deleted, and print the chain's head."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--head", help="A chain head from an earlier run. It must still be in the chain."
        )

    def handle(self, head: str | None, **options: Any) -> None:
        if head is not None and not re.fullmatch(r"[1-9][0-9]{0,17}:[0-9a-f]{64}", head):
            raise CommandError(_("--head must be a number, a colon and 64 hexadecimal digits."))
        try:
            entry_count = verify_chain(head or "")
        except ChainVerificationError as error:
            raise CommandError(error) from None
        # Only after verification: sealing with a wrong secret key would break the chain.
        seal_pending_entries()
        self.stderr.write(_("The chain is intact. Sealed entries checked: %d.") % entry_count, str)
        if last_block := ChainBlock.objects.last():
            self.write_output(str(last_block))
