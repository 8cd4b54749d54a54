"""Finds the verified queries that are nearest to a question, among those that a user may run."""

from itertools import islice

from tools_app.access.caller import PromptRequest
from tools_app.database.policy import UserDataPolicy
from tools_app.database.verified_queries import Example, load_examples
from tools_app.knowledge.index import IndexEntry, get_search_index

MAX_EXAMPLES = 3
MAX_CANDIDATES = 30


def list_examples(user_policy: UserDataPolicy) -> list[Example]:
    sources = {policy.table.source for policy in user_policy.get_all_policies()}
    examples = (item for source in sources for item in load_examples(source, source.revision))
    return sorted(examples, key=lambda example: example.id)


def search_examples(user_policy: UserDataPolicy, question: str) -> list[Example]:
    examples = {example.id: example for example in list_examples(user_policy)}
    entries = tuple(
        IndexEntry(key=item.id, title=item.question, body=item.notes, embedding_text=item.question)
        for item in examples.values()
    )
    ids = get_search_index(entries).search_keys(question, MAX_CANDIDATES) if entries else []
    runnable = (examples[key] for key in ids if examples[key].can_run(user_policy))
    return list(islice(runnable, MAX_EXAMPLES))


def add_examples_to_prompt(user_policy: UserDataPolicy, request: PromptRequest) -> None:
    if not (list_examples(user_policy) and request.try_blocking()):
        return
    blocks = [
        "\n".join(filter(None, [f"Question: {item.question}", item.notes, item.default_sql]))
        for item in reversed(search_examples(user_policy, request.question))
    ]
    if blocks:
        heading = "Staff verified these queries. If one fits, run it, changing only its values."
        request.question_notes.append("\n\n".join([heading, *blocks]))
