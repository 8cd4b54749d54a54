from typing import Any

from django.contrib.auth.models import User
from django.core.management import CommandError, CommandParser
from django.utils.translation import gettext as _
from pydantic import ValidationError

from agentplatform.chat.event_bus import relay
from agentplatform.chat.events import TurnChanged
from agentplatform.chat.terminal import TerminalChat
from agentplatform.chat.turns import TurnRequest
from agentplatform.core.error_messages import format_validation_error
from agentplatform.core.event_loop import run_main
from agentplatform.core.exceptions import RequestRejectedError
from agentplatform.hosting.bootstrap import SiteCommand, get_active_user
from agentplatform.llm.client import close_clients
from tools_app.mail import outbox


class Command(SiteCommand):
    help = "Run one turn as a user. Effects are approved at the prompt."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("message")
        parser.add_argument("--user", required=True)
        parser.add_argument("--assistant")
        parser.add_argument("--conversation", help="the id of a conversation to continue")

    def handle(self, user: str, **options: Any) -> None:
        try:
            final_event = run_main(
                self.run_turn(get_active_user(user), TurnRequest.model_validate(options))
            )
        except ValidationError as error:
            raise CommandError(format_validation_error(error)) from None
        except RequestRejectedError as rejection:
            raise CommandError(rejection) from None
        # There may be no server running, so this process delivers the emails that the turn queued.
        for state, count in outbox.deliver_trace_messages(str(final_event.turn)).items():
            self.write_output(f"{state}: {count}")
        self.stderr.write(_("Conversation: %s") % final_event.conversation, style_func=str)
        if final_event.error:
            raise CommandError(final_event.error)

    async def run_turn(self, user: User, question: TurnRequest) -> TurnChanged:
        try:
            return await TerminalChat(
                user, lambda text: self.write_output(text, ending="")
            ).run_turn(question)
        finally:
            await close_clients()
            await relay.close()
