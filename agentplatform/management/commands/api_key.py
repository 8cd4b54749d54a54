from typing import Any

from django.core.management import CommandParser

from agentplatform.accounts.api_keys import create_api_key
from agentplatform.hosting.bootstrap import SiteCommand, get_active_user


class Command(SiteCommand):
    help = "Print a new API key for a user."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("user")
        parser.add_argument("--name", default="", help="A label for the key.")
        parser.add_argument(
            "--tool", action="append", help="Limit the key to this tool. Repeatable. Default: all."
        )
        parser.add_argument(
            "--mcp", action="store_true", help="Limit the key to /mcp, so it cannot approve calls."
        )

    def handle(
        self, user: str, name: str, tool: list[str] | None, mcp: bool, **options: Any
    ) -> None:
        self.write_output(
            create_api_key(
                get_active_user(user), self.actor, name=name[:100], tools=tool, for_mcp=mcp
            )
        )
