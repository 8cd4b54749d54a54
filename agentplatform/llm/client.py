"""Chat completion requests through the openai SDK."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, aclosing
from importlib import import_module
from typing import Any, Literal
from urllib.parse import parse_qsl

from django.utils.translation import gettext as _
from pydantic_core import to_json
lazy import aiohttp
lazy import httpx2
lazy import openai

from agentplatform.core import metrics
from agentplatform.llm.exceptions import ModelError, TransientModelError, parse_http_error
from agentplatform.llm.models import ModelProvider, Preset, Timeouts
from agentplatform.llm.stream import Json, StreamedReply
from tools_app.fields import SecretDecryptionError

type ToolChoice = Literal["auto", "none", "required"]

LIST_MODELS_TIMEOUT_SECONDS = 5
CONNECT_TIMEOUT_SECONDS = 10
KEEP_ALIVE_SECONDS = 30
# Time between reads after the first token, so that many chunks cost one read and one text event.
FRAME_INTERVAL_SECONDS = 0.1
BACKLOG_BYTES = 4096  # After a read this large, more is probably buffered: read again at once.

_clients: dict[tuple[str, str, str], openai.AsyncOpenAI] = {}


def preload_sdk() -> None:
    """Import the SDK now instead of on first use.

    The import takes about a second, so commands defer it and servers run it at startup.
    """
    import_module("openai")


def build_client_options(base_url: str, api_key: str, preset: str) -> dict[str, Any]:
    base_url, _separator, query = base_url.partition("?")  # For example, Azure's api-version.
    return {
        "base_url": base_url,
        "default_query": dict(parse_qsl(query)),
        "default_headers": {"api-key": api_key} if preset == Preset.AZURE else None,
        "max_retries": 0,  # ModelRequest handles retries.
        # Without an api_key, the SDK would send the environment's OPENAI_API_KEY to this server.
        "api_key": api_key or "none",
    }


def create_client(base_url: str, api_key: str, preset: str) -> openai.AsyncOpenAI:
    options = build_client_options(base_url, api_key, preset)
    http_client = openai.DefaultAioHttpClient(
        limits=httpx2.Limits(max_connections=None, keepalive_expiry=KEEP_ALIVE_SECONDS),
        follow_redirects=False,  # A redirect would send the prompt to another server.
    )
    timeout = httpx2.Timeout(None, connect=CONNECT_TIMEOUT_SECONDS)
    return openai.AsyncOpenAI(**options, timeout=timeout, http_client=http_client)


def get_client(provider: ModelProvider) -> openai.AsyncOpenAI:
    try:
        cache_key = provider.endpoint, provider.secret, provider.preset
    except SecretDecryptionError as error:
        raise ModelError(str(error)) from None
    if cache_key not in _clients:
        _clients[cache_key] = create_client(*cache_key)
    return _clients[cache_key]


async def close_clients() -> None:
    while _clients:
        await _clients.popitem()[1].close()


async def stream_completion(
    provider: ModelProvider,
    messages: Sequence[Json],
    tools: Sequence[Json],
    reply: StreamedReply,
    *,
    tool_choice: ToolChoice,
    wait_context: Callable[[], AbstractContextManager[None]],
) -> None:
    """Stream a chat completion into reply. Raise ModelError on failure.

    wait_context stays active until the first token arrives.
    """
    body = provider.build_request_fields() | {
        "model": provider.model,
        "messages": provider.add_required_message_fields(messages),
        "stream": True,
    }
    if tools:
        body["tools"] = [{"type": "function", "function": tool} for tool in tools]
        body |= {} if tool_choice == "auto" else {"tool_choice": tool_choice}
    started_at, timeouts = time.perf_counter(), provider.get_timeouts()
    first_token_wait = ExitStack()
    first_token_wait.enter_context(wait_context())
    try:
        async with asyncio.timeout(timeouts.first_token) as timeout:
            # Send and receive raw bytes: the SDK's typed models cost more CPU than the rest of a
            # turn.
            client = get_client(provider)
            response: Any = await client.post(
                "chat/completions",
                content=to_json(body),
                options={"security": {"bearer_auth": True}},
                cast_to=httpx2.Response,
                stream=True,
            )
            async with aclosing(response):
                async for data in response.aiter_bytes():
                    previous_event_count, had_first_token = reply.event_count, reply.has_first_token
                    reply.feed_bytes(data)
                    if reply.has_first_token and not had_first_token:
                        first_token_wait.close()
                        elapsed_seconds = time.perf_counter() - started_at
                        metrics.FIRST_TOKEN_SECONDS.labels(provider.model).observe(elapsed_seconds)
                    # Keep-alive comments are not events, so they cannot extend either timeout.
                    if reply.has_first_token and reply.event_count > previous_event_count:
                        timeout.reschedule(asyncio.get_running_loop().time() + timeouts.idle)
                    is_streaming = (reply.text_parts or reply.extra) and not reply.finish_reason
                    if is_streaming and len(data) < BACKLOG_BYTES:
                        await asyncio.sleep(FRAME_INTERVAL_SECONDS)
    except TimeoutError:
        raise build_timeout_error(timeouts, reply.has_first_token) from None
    except openai.APIStatusError as error:
        raise parse_http_error(error.status_code, error.body, error.response.headers) from None
    except openai.APIError, aiohttp.ClientError, httpx2.HTTPError, httpx2.InvalidURL:
        raise TransientModelError(
            _("The model's server cannot be reached, or disconnected.")
        ) from None
    finally:
        first_token_wait.close()
    reply.finish_stream()


def build_timeout_error(timeouts: Timeouts, has_first_token: bool) -> ModelError:
    if has_first_token:
        message = _(
            "The model paused its answer for %d seconds. Try again, or ask an administrator to "
            "raise its idle timeout."
        )
        return ModelError(message % timeouts.idle)
    message = _(
        "The model did not start to answer within %d seconds. Try again, or ask an administrator "
        "to raise its first-token timeout."
    )
    return ModelError(message % timeouts.first_token)


async def list_model_names(provider: ModelProvider) -> list[str]:
    try:
        async with asyncio.timeout(LIST_MODELS_TIMEOUT_SECONDS):
            page = await get_client(provider).models.list()
        return [model.id for model in page.data or ()]
    except openai.OpenAIError, ModelError, TimeoutError, AttributeError, ValueError:
        return []
