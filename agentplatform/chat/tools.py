from uuid import UUID

from django.utils.translation import gettext as _

from agentplatform.chat.models import Conversation
from agentplatform.core.exceptions import RequestRejectedError
from tools_app.kit import Caller, ToolError, tool

# Lazy, because it imports apps that load after tool discovery.
lazy from agentplatform.chat import handover


# read_only, so no approval is required: staff see only what their own permissions cover, and the
# user can end the handover.
@tool(read_only=True)
def ask_for_person(caller: Caller) -> str:
    """Hand this chat to staff, if asked or you cannot help."""
    confirmation = _("A person has been asked, and will reply here.")
    if caller.is_dry_run:
        return confirmation
    conversation = Conversation.objects.filter(
        user=caller.user, turns=UUID(caller.trace_id)
    ).first()
    if conversation is None:
        raise ToolError(_("This tool can be called only in a conversation."))
    try:
        handover.request_handover(conversation, caller.actor)
    except RequestRejectedError as error:
        raise ToolError(str(error)) from None
    return confirmation
