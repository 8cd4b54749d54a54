"""The search index's embedder, backed by a provider's embedding model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

lazy import httpx2
lazy import openai

from agentplatform.core.db.compiled_queries import CompiledQuery
from agentplatform.llm.client import build_client_options
from agentplatform.llm.models import ModelProvider
from tools_app.fields import SecretDecryptionError
from tools_app.knowledge.embeddings import EmbeddingError, TextRejectedError, embedder_finders

embedding_providers: CompiledQuery[Any] = CompiledQuery(
    lambda: ModelProvider.objects.exclude(embedding_model="").order_by("-is_default", "pk")
)


@dataclass(frozen=True)
class ProviderEmbedder:
    name: str
    provider: ModelProvider = field(compare=False)

    def embed_texts(self, texts: Sequence[str], timeout_seconds: float) -> list[list[float]]:
        try:
            client = get_sync_client(
                self.provider.endpoint, self.provider.secret, self.provider.preset
            )
            response = client.embeddings.create(
                model=self.provider.embedding_model,
                input=list(texts),
                encoding_format="float",  # Not every server supports the SDK's default, base64.
                timeout=timeout_seconds,
            )
            return [
                item.embedding for item in sorted(response.data, key=lambda item: item.index or 0)
            ]
        except openai.APIStatusError as error:
            error_class = (
                TextRejectedError if error.status_code in (400, 413, 422) else EmbeddingError
            )
            # Omit the server's message, which can contain the API key or the input text.
            raise error_class(f"The server returned HTTP {error.status_code}.") from None
        except (
            openai.OpenAIError,
            httpx2.InvalidURL,
            SecretDecryptionError,
            AttributeError,
        ) as error:
            raise EmbeddingError(type(error).__name__) from None


def get_configured_embedder() -> ProviderEmbedder | None:
    for provider in embedding_providers():
        return ProviderEmbedder(f"{provider.endpoint} {provider.embedding_model}", provider)
    return None


embedder_finders.append(get_configured_embedder)


@lru_cache(maxsize=4)
def get_sync_client(base_url: str, api_key: str, preset: str) -> openai.OpenAI:
    http_client = openai.DefaultHttpxClient(follow_redirects=False)
    return openai.OpenAI(**build_client_options(base_url, api_key, preset), http_client=http_client)
