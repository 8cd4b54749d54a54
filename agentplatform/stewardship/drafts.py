"""Asks the default model to describe a table and its columns, and applies what staff accept.

The model gets names, types and keys, but no rows: a description is shown to every role that may
read its column, whatever that role's row filter.
"""

import re
from itertools import batched

from django.contrib.auth.models import User
from django.db import transaction
from django.utils.translation import gettext as _

from agentplatform.chat import quotas
from agentplatform.core.error_messages import match_name
from agentplatform.core.exceptions import RequestRejectedError
from agentplatform.core.thread_pools import run_in_database_thread
from agentplatform.llm.exceptions import ModelError
from agentplatform.llm.models import ModelProvider, Usage
from agentplatform.llm.retries import ModelRequest
from agentplatform.stewardship.models import DescriptionDraft
from audit_app import recording
from audit_app.actions import Action
from audit_app.recording import Actor
from tools_app.database.models import Column, Table
from tools_app.database.policy import UnrestrictedDataPolicy
from tools_app.database.table_descriptions import build_table_description

TABLE_KEY = ""
NAMES_PER_REQUEST = 10  # Keeps each reply within the output limit of a small local model.
MAX_DESCRIPTION_LENGTH = 500
SYSTEM_PROMPT = (
    "You write a data dictionary. Describe what each requested name holds in at most 12 words, in "
    "the language with the code {language}. Write one line for each, as `name: description`.\n\n"
    "{definition}"
)
LINE_PATTERN = re.compile(r"^[^\w\n]*(?:\d+\.\s+[*`]*)?([^:：\n]+?)[*`\"]*[:：][* ]*(.+)$", re.M)


def list_undescribed(table: Table) -> dict[str, Table | Column]:
    """Return the table and its columns, by draft key, unless they have a description or comment."""
    columns = {column.name: column for column in table.columns.filter(missing=False)}
    records: dict[str, Table | Column] = {TABLE_KEY: table, **columns}
    return {key: item for key, item in records.items() if not (item.description or item.comment)}


async def fill_draft(draft_id: int, language: str) -> None:
    drafts = DescriptionDraft.objects.filter(pk=draft_id)
    if not (draft := await run_in_database_thread(drafts.select_related().first)):
        return
    try:
        provider, definition, keys = await run_in_database_thread(load_inputs, draft.table)
        system_prompt = SYSTEM_PROMPT.format(language=language, definition=definition)
        for batch in batched(keys, NAMES_PER_REQUEST, strict=False):
            keys_by_name = {key or f"table {draft.table.name}": key for key in batch}
            text = await ask_model(draft.requested_by, provider, system_prompt, list(keys_by_name))
            for name, description in LINE_PATTERN.findall(text):
                if match := match_name(name, keys_by_name) or match_name(
                    f"table {name}", keys_by_name
                ):
                    draft.descriptions[keys_by_name[match]] = description.strip()[
                        :MAX_DESCRIPTION_LENGTH
                    ]
        if not draft.descriptions:
            draft.error = _("The model's reply had no descriptions.")
    except (ModelError, RequestRejectedError) as error:
        draft.error = str(error)
    finally:
        fields = {"is_finished": True, "error": draft.error, "descriptions": draft.descriptions}
        await run_in_database_thread(lambda: drafts.update(**fields))


def load_inputs(table: Table) -> tuple[ModelProvider, str, list[str]]:
    if (provider := ModelProvider.get_default()) is None:
        raise ModelError(_("No model is connected yet. An administrator can connect one."))
    data_policy = UnrestrictedDataPolicy(table.source)
    description = build_table_description(data_policy, data_policy.get_policy_by_id(table.pk))
    return provider, description.format_for_model(with_paths=False), list(list_undescribed(table))


async def ask_model(
    user: User, provider: ModelProvider, system_prompt: str, names: list[str]
) -> str:
    """Return the model's reply, and charge it to the budget of `user`."""
    await run_in_database_thread(
        lambda: quotas.check_quotas(user, quotas.get_spending_quotas(user))
    )
    messages = [
        {"role": "system", "content": system_prompt},
        {"role": "user", "content": "\n".join(names)},
    ]
    request = ModelRequest([provider], lambda *_limits: messages, [], "auto", lambda text: None)
    try:
        return (await request.run()).text
    finally:
        for usage in request.usage_records:
            usage.user = user
        await run_in_database_thread(Usage.objects.bulk_create, request.usage_records)


@transaction.atomic
def accept_descriptions(table: Table, texts_by_key: dict[str, str], actor: Actor) -> int:
    """Save the texts, except where someone has written a description since. Return the count."""
    changes = {}
    for key, record in list_undescribed(table).items():
        if text := texts_by_key.get(key):
            record.description = text
            record.save(update_fields=["description"])
            changes[record.name] = ["", text]
    if changes:
        recording.record_entry(Action.RECORD_CHANGED, actor, table, details=changes)
    DescriptionDraft.objects.filter(table=table).delete()
    return len(changes)
