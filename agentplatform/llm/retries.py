"""Request one model reply, with retries, request field adjustments and a fallback model."""

from asyncio import sleep
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from django.utils.translation import gettext as _
from pydantic_core import to_json

from agentplatform.core import metrics
from agentplatform.core.backoff import Backoff
from agentplatform.core.thread_pools import run_in_database_thread
from agentplatform.llm.client import ToolChoice, stream_completion
from agentplatform.llm.exceptions import (
    ContextOverflowError,
    FatalModelError,
    ModelBadRequestError,
    ModelError,
    TransientModelError,
)
from agentplatform.llm.models import ModelProvider, Usage
from agentplatform.llm.ollama import fetch_context_size
from agentplatform.llm.stream import Json, StreamedReply

BACKOFF = Backoff((0.5, 1.5, 4), jitter_range=(0.8, 1.2))
BYTES_PER_TOKEN = 3  # Accurate for Chinese, and conservative for English and JSON.
MAX_TOKENS_FIELDS = ("max_tokens", "max_completion_tokens")


@dataclass
class ModelRequest:
    providers: Sequence[ModelProvider]  # The primary model, then its fallback.
    # Called with a provider and max_bytes. Raises ContextOverflowError if the messages cannot fit.
    build_messages: Callable[[ModelProvider, int], list[Json]]
    tools: Sequence[Json]
    tool_choice: ToolChoice
    on_text: Callable[[str], None]
    # Active until the first token, while the server loads the model or processes the prompt.
    wait_context: Callable[[], AbstractContextManager[None]] = nullcontext
    # From the latest attempt; it may be incomplete.
    reply: StreamedReply = field(default_factory=StreamedReply)
    usage_records: list[Usage] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.provider = self.providers[0]

    async def run(self) -> StreamedReply:
        for self.provider in self.providers:  # noqa: B020
            try:
                return await self.send_with_retries()
            except ModelError as error:
                # Text already streamed to the client cannot be retracted, so it rules out the
                # fallback.
                if (
                    self.reply.text
                    or isinstance(error, FatalModelError)
                    or self.provider is self.providers[-1]
                ):
                    raise
        raise AssertionError

    async def send_with_retries(self) -> StreamedReply:
        messages = await self.fit_messages_to_context()
        retry_delays = list(BACKOFF)
        is_trimmed = False
        while True:
            try:
                return await self.send_request(messages)
            except TransientModelError as error:
                if self.reply.text or not retry_delays:
                    raise
                delay_seconds = retry_delays.pop(0)
                await sleep(
                    delay_seconds
                    if error.retry_after_seconds is None
                    else error.retry_after_seconds
                )
            except ContextOverflowError as error:
                trimmed_messages = messages if is_trimmed else self.trim_messages(messages, error)
                if trimmed_messages == messages or self.reply.text:
                    raise
                messages, is_trimmed = trimmed_messages, True
            except ModelBadRequestError as error:
                if not await self.adjust_request_fields(error.response_body):
                    raise

    async def fit_messages_to_context(self) -> list[Json]:
        provider, loaded_context_size = self.provider, None
        if provider.is_ollama:
            with self.wait_context():
                loaded_context_size = await fetch_context_size(provider)
        context_size = min(provider.context_size, loaded_context_size or provider.context_size)
        max_bytes = provider.get_max_prompt_tokens(context_size) * BYTES_PER_TOKEN - len(
            to_json(self.tools)
        )
        try:
            return self.build_messages(provider, max_bytes)
        except ContextOverflowError:
            if context_size == provider.context_size:
                raise
            error_message = _(
                "Ollama runs this model with only %d tokens of context, which is too few for this. "
                "Ask an administrator to raise OLLAMA_CONTEXT_LENGTH."
            )
            raise ContextOverflowError(error_message % context_size) from None

    def trim_messages(self, messages: list[Json], error: ContextOverflowError) -> list[Json]:
        """Halve the size of the history, because the server needs more tokens than estimated."""
        system_bytes, history_bytes = (len(to_json(part)) for part in (messages[0], messages[1:]))
        try:
            return self.build_messages(self.provider, system_bytes + history_bytes // 2)
        except ContextOverflowError:
            raise error from None

    async def send_request(self, messages: list[Json]) -> StreamedReply:
        self.reply = reply = StreamedReply(self.on_text)
        try:
            await stream_completion(
                self.provider,
                messages,
                self.tools,
                reply,
                tool_choice=self.tool_choice,
                wait_context=self.wait_context,
            )
        except ModelError:
            metrics.MODEL_FAILURES.labels(self.provider.model).inc()
            raise
        finally:
            if reply.byte_count:  # The provider also bills for a cancelled or interrupted stream.
                self.usage_records.append(self.measure_usage(reply, messages))
        return reply

    def measure_usage(self, reply: StreamedReply, messages: list[Json]) -> Usage:
        prompt_tokens = reply.get_token_count("prompt")
        completion_tokens = reply.get_token_count("completion")
        if is_estimate := not prompt_tokens:
            output = [reply.text, reply.extra, [call.arguments for call in reply.tool_calls]]
            sizes = (len(to_json(part)) for part in ([messages, self.tools], output))
            prompt_tokens, completion_tokens = (size // BYTES_PER_TOKEN for size in sizes)
        return self.provider.build_usage(prompt_tokens, completion_tokens, is_estimate)

    async def adjust_request_fields(self, error_body: str) -> bool:
        """Override the request field named in error_body, and return whether to retry.

        Each override is applied once and stored. None is inferred from the model's name.
        """
        provider, overrides = self.provider, self.provider.request_overrides
        if "reasoning_effort" in error_body and self.tools and "reasoning_effort" not in overrides:
            overrides["reasoning_effort"] = "none"
        elif (
            provider.max_output
            and "limit_field" not in overrides
            and MAX_TOKENS_FIELDS[0] in error_body
        ):
            overrides["limit_field"] = MAX_TOKENS_FIELDS[1]
        elif "reasoning_content" in error_body and "message_fields" not in overrides:
            overrides["message_fields"] = {"reasoning_content": ""}
        elif "stream_options" in error_body and "stream_options" not in overrides:
            overrides["stream_options"] = None
        else:
            return False
        await run_in_database_thread(provider.save_request_overrides)
        return True
