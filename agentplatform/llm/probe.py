"""The admin's connection test: check that a model replies and can call a tool."""

import asyncio

from django.utils.translation import gettext as _

from agentplatform.core.error_messages import format_name_suggestions
from agentplatform.llm.client import list_model_names
from agentplatform.llm.exceptions import ModelError
from agentplatform.llm.models import ModelProvider
from agentplatform.llm.retries import ModelRequest
from tools_app.definitions.registry import registry

PROBE_TIMEOUT_SECONDS = 300  # A local server may have to load the model first.
PROBE_MESSAGE = {"role": "user", "content": "Use the calculate tool to work out 1234 * 5678."}


async def probe_provider(provider: ModelProvider) -> str:
    """Return an error message, or "" if the model called the tool correctly."""
    spec = registry["calculate"]
    tool = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
    model_request = ModelRequest(
        [provider],
        lambda _provider, _max_bytes: [PROBE_MESSAGE],
        [tool],
        "auto",
        lambda _text: None,
    )
    try:
        reply = await asyncio.wait_for(model_request.run(), PROBE_TIMEOUT_SECONDS)
    except TimeoutError:
        return _("The model did not finish within %d seconds.") % PROBE_TIMEOUT_SECONDS
    except ModelError as error:
        available_models = await list_model_names(provider)
        if available_models and provider.model not in available_models:
            hint = _("The server does not list that model.")
            return f"{error} {hint} {format_name_suggestions(provider.model, available_models)}"
        return str(error)
    if any(call.name == spec.name and call.parse_arguments() for call in reply.tool_calls):
        return ""
    message_template = _(
        "The model answers, but tool calling does not work. Choose a model that supports it, or "
        "enable it on the server. The answer was: %s"
    )
    return message_template % reply.text[:200]
