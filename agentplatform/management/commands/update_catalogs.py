import re
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError, call_command
from django.core.management.commands import makemessages

IGNORE_PATTERNS = ["tests", "docs", "deploy", "dist", "vendor", "assets"]
CREATION_DATE_HEADER = re.compile(r'^"POT-Creation-Date: .*\n', re.M)
UNTRANSLATED_ENTRY = re.compile(
    r'^msgid (".+")\n(?:msgid_plural .*\n)?msgstr(?:\[0\])? ""\n(?!")', re.M
)


class MakeMessagesCommand(makemessages.Command):
    """Sorts entries, so that moving code changes no catalog, and disables fuzzy matching."""

    msgmerge_options = [*makemessages.Command.msgmerge_options, "--no-fuzzy-matching"]
    msgattrib_options = [*makemessages.Command.msgattrib_options, "--sort-output"]


class Command(BaseCommand):
    help = "Update the translation catalogs from the code and compile them. Needs a checkout."
    requires_system_checks: list[str] = []

    def handle(self, **options: Any) -> None:
        locale_directory = Path(settings.LOCALE_PATHS[0])
        if locale_directory.parents[1] != Path.cwd() or not Path("manage.py").exists():
            raise CommandError("Run this command from the repository root.")
        extract_options = {
            "no_location": True,
            "no_wrap": True,
            "no_obsolete": True,
            "verbosity": 0,
        }
        for domain in ("django", "djangojs"):
            call_command(
                MakeMessagesCommand(),
                all=True,
                domain=domain,
                ignore_patterns=IGNORE_PATTERNS[:],
                **extract_options,
            )
        untranslated = []
        for catalog in sorted(locale_directory.rglob("*.po")):
            text = CREATION_DATE_HEADER.sub("", catalog.read_text("utf-8"))
            catalog.write_text(text, "utf-8", newline="\n")
            untranslated += [
                f"{catalog.name}: {msgid}" for msgid in UNTRANSLATED_ENTRY.findall(text)
            ]
        call_command("compilemessages", ignore_patterns=[".*"])
        if untranslated:
            raise CommandError("\n".join(["Translate these, then run this again:", *untranslated]))
