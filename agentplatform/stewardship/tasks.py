from django.utils import translation

from agentplatform.core.tasks import Queue, task
from agentplatform.stewardship.drafts import fill_draft


@task(Queue("drafts", max_concurrency=1, poll_seconds=5))
async def draft_descriptions(draft_id: int, language: str) -> None:
    with translation.override(language):
        await fill_draft(draft_id, language)
