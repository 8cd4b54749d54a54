"""Detect the context size that Ollama has loaded a model with.

It is usually 4,096 tokens, and Ollama silently truncates longer requests.
"""

import asyncio
from contextlib import suppress
from typing import Any

from pydantic_core import to_json
lazy import httpx2
lazy import openai

from agentplatform.llm.client import get_client
from agentplatform.llm.models import ModelProvider


async def fetch_context_size(provider: ModelProvider) -> int | None:
    """Return the loaded model's context size in tokens, or None if Ollama does not report it.

    Errors are suppressed, because the chat request that follows reports them.
    """
    with suppress(openai.OpenAIError, httpx2.InvalidURL, TimeoutError, LookupError, TypeError):
        client, model_name = get_client(provider), provider.model.lower()
        api_url = client.base_url.join("../api/")

        async def fetch_loaded_size() -> int | None:
            response: Any = await client.get(f"{api_url}ps", cast_to=object)
            matches = (
                m
                for m in response["models"]
                if m["name"].lower() in (model_name, f"{model_name}:latest")
            )
            return next((model["context_length"] for model in matches), None)

        async with asyncio.timeout(provider.get_timeouts().first_token):
            if context_size := await fetch_loaded_size():
                return context_size
            # A request without a prompt only loads the model.
            request_body = to_json({"model": provider.model})
            await client.post(f"{api_url}generate", content=request_body, cast_to=object)
            return await fetch_loaded_size()
    return None
