from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class LlmConfig(AppConfig):
    name = "agentplatform.llm"
    verbose_name = _("Assistants")

    def ready(self) -> None:
        # Importing the module registers the embedder.
        from agentplatform.llm import embeddings  # noqa: F401
