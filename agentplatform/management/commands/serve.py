from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import CommandParser
from django.utils.translation import gettext as _

from agentplatform.accounts.first_user import get_setup_path
from agentplatform.hosting.bootstrap import SiteCommand
from agentplatform.hosting.draining import DEFAULT_DRAIN_SECONDS
from agentplatform.hosting.server import run_server
from agentplatform.hosting.startup_checks import require_shared_services


class Command(SiteCommand):
    help = "Serve the site under Daphne, with its background work."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--host", default="127.0.0.1")
        parser.add_argument("--port", type=int, default=8000)
        parser.add_argument(
            "--drain-seconds",
            type=float,
            default=DEFAULT_DRAIN_SECONDS,
            help="seconds to wait for in-flight work after SIGTERM",
        )
        parser.add_argument(
            "--no-worker", action="store_true", help="leave background tasks to `worker` processes"
        )

    def handle(
        self, host: str, port: int, drain_seconds: float, no_worker: bool, **options: Any
    ) -> None:
        if no_worker:
            require_shared_services("serve --no-worker")
        is_new_site = not User.objects.exists()

        def print_startup_message(url: str) -> None:
            lines = [_("Agent Platform is running at %s/") % url]
            if host in ("0.0.0.0", "::") and not settings.PUBLIC_URL:
                lines.append(_("For remote access, set AGENTPLATFORM_URL to the public URL."))
            if is_new_site:
                lines.append(_("Create the administrator here: %s") % (url + get_setup_path()))
            self.write_output("\n".join(lines))

        run_server(host, port, print_startup_message, drain_seconds, is_worker=not no_worker)
