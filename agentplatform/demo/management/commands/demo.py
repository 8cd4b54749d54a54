from typing import Any

from django.core.management import CommandParser
from django.utils.translation import gettext as _

from agentplatform.demo import loader
from agentplatform.hosting.bootstrap import SiteCommand
from agentplatform.hosting.server import run_server
from agentplatform.llm.models import ModelProvider
from tools_app.mail.smtp import get_current_account


class Command(SiteCommand):
    help = "Load the example company if it is not loaded, and serve the site on 127.0.0.1."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--port", type=int, default=8000)
        parser.add_argument("--remove", action="store_true", help="remove the example company")

    def handle(self, port: int, remove: bool, **options: Any) -> None:
        if remove:
            loader.remove_demo(self.actor)
            return self.write_output(_("The example company has been removed."))
        if not loader.is_loaded():
            loader.load_demo(self.actor)
        lines = [
            "",
            *(
                f"  {name:<12}{password:<20}{role}"
                for name, password, role in loader.list_credentials()
            ),
            "",
        ]
        if ModelProvider.get_default() is None:
            lines.append(_("No model is connected yet. Sign in as admin to connect one."))
        if get_current_account() is None:
            lines.append(_("No mail account is set up, so emails stay in the outbox."))
        banner = _("Agent Platform is running at %s/")
        return run_server(
            "127.0.0.1", port, lambda url: self.write_output("\n".join([banner % url, *lines]))
        )
