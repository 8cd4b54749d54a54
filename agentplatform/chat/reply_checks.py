"""Recognizes a model's mistakes: a call only described or made too early, and false claims."""

import re
from collections.abc import Iterable, Iterator
from itertools import filterfalse

from django.utils.translation import gettext as _

from agentplatform.chat.turn_context import TurnContext
from agentplatform.llm.stream import RequestedToolCall
from tools_app.database.question_notes import SQL_TOOL_NAME
from tools_app.database.question_terms import SEND_REQUEST_PATTERN
from tools_app.definitions.registry import registry
from tools_app.execution.results import EMPTY_RESULT_ADVICE
from tools_app.models import ToolCall, ToolCallStatus

MAX_MENTIONED_TOOLS = 2  # A reply that names more is listing what it can do.
MAX_CHECKED_LENGTH = 20_000
DATALESS_TOOLS = ("calculate", "current_time", "describe_table")
ACTED_STATUSES = (ToolCallStatus.OK, ToolCallStatus.RUNNING)
WAITING_WORKFLOW_PREFIX = f"status={ToolCallStatus.WAITING}"
RESULT_ID_PATTERN = re.compile(r"r[a-z0-9]{11}")
SQL_PATTERN = re.compile(r"```(?i:sql)|\bSELECT\s[^;]{1,2000}?\sFROM\s")
# `{}` is a tool's name.
CALL_TEMPLATE = (
    r"""\b{0}\b`?\s*[({{]|"name":\s*"{0}"|"""
    r"(?:\bI will|\bI'll|\b[Ll]et me|\b[Ll]et's|我将|我会|我来)"
    r"[^.。?？\n]{{0,40}}(?<![a-z_]){0}(?![a-z_])"
)
MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.?"
# List markers, dates and times.
NON_FIGURE_PATTERN = re.compile(
    rf"^\W{{0,4}}\d+[.)、](?!\d)|\d{{4}}[-/]\d\d?(?:[-/]\d\d?)?|\d\d?:\d\d(?::\d\d)?"
    rf"|\d{{1,4}} ?[年月日]|(?:\b\d\d? )?\b{MONTH} (?:\d\d?\b,? ?)?(?:\d{{4}})?",
    re.M,
)
FIGURE_PATTERN = re.compile(r"(?<![A-Za-z_\d])\d+(?:,\d{3})*(?:\.\d+)?")
NUMBER_WORD_PATTERN = re.compile(
    r"\b(?:two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w{3,5}teen|twenty|thirty|"
    r"forty|fifty|hundred|thousand|million)\b|[两二三四五六七八九十百千万亿]+(?=[个位家笔条元件人])",
    re.I,
)
SEND_CLAIM_PATTERN = re.compile(
    r"\b(?:(?:I|we)(?:'ve| have)?|ha(?:s|ve)(?: now)? been|was|were)(?: \w+ly| just| now| also)? "
    r"(?:sent|e-?mailed|mailed)\b|已[^。，\n]{0,20}发[送出给]",
    re.I,
)
NEGATION_PATTERN = re.compile(r"\b(?:no|not|none|nothing|never)\b|[没未]", re.I)


def drop_premature_calls(calls: list[RequestedToolCall]) -> list[RequestedToolCall]:
    """Drop each later call that invents the id of an earlier call's result.

    If it stayed in the history as a failure, a small model would copy it instead of using the id.
    """

    def has_invented_result(call: RequestedToolCall) -> bool:
        result_id = (call.parse_arguments() or {}).get("result") if call.name in registry else None
        return bool(result_id) and not RESULT_ID_PATTERN.fullmatch(str(result_id))

    return [*calls[:1], *filterfalse(has_invented_result, calls[1:])]


def find_described_tools(text: str, context: TurnContext, *, is_cut_off: bool) -> set[str]:
    """Return the offered tools that `text` describes a call to."""
    text, offered_names = text[:MAX_CHECKED_LENGTH], [t["name"] for t in context.tool_definitions]
    last_calls = {call.tool: call for call in context.current_turn.calls.values()}
    mentioned = {name for name in offered_names if name in text}
    described = {n for n in mentioned if re.search(CALL_TEMPLATE.format(re.escape(n)), text)}
    if SQL_TOOL_NAME in offered_names and SQL_PATTERN.search(text):
        described.add(SQL_TOOL_NAME)
    if len(mentioned) <= MAX_MENTIONED_TOOLS and not last_calls:
        # A name with no underscore, such as `calculate`, is also an ordinary word.
        described |= {name for name in mentioned & get_harmless_tools(context) if "_" in name}
    if '"result":' in text and (step := context.find_next_step()):  # Only the arguments, as JSON.
        described.add(step["name"])
    if is_cut_off:  # It was still explaining how it would correct its last call.
        described |= last_calls.keys()
    # A reply may quote a call that has been made, unless that call needs correcting.
    return {n for n in described if n not in last_calls or needs_correction(last_calls[n])}


def get_harmless_tools(context: TurnContext) -> set[str]:
    return {tool.spec.name for tool in context.granted_tools if tool.spec.is_side_effect_free}


def needs_correction(call: ToolCall) -> bool:
    if call.tool == SQL_TOOL_NAME and call.status == ToolCallStatus.DENIED:
        return True  # An unknown table is denied, like a closed one.
    # Read `reply`, because a resumed turn has not loaded its calls' results.
    return call.status == ToolCallStatus.INVALID or EMPTY_RESULT_ADVICE in call.reply


def has_unchecked_figures(text: str, context: TurnContext) -> bool:
    """Return whether the answer `text` has figures, although its turn has read no data."""
    calls = [
        call for call in context.current_turn.calls.values() if call.tool not in DATALESS_TOOLS
    ]
    finished_calls = [call for call in calls if call.status == ToolCallStatus.OK]
    if not context.granted_tools or any(EMPTY_RESULT_ADVICE not in c.reply for c in finished_calls):
        return False
    if not (figures := find_figures([text], with_words=bool(calls))):
        return False
    known_texts = [context.turn.question]
    for call in finished_calls:  # Each found nothing, which the answer may explain.
        known_texts += ["0", call.reply, str(call.arguments)]
    if not calls:  # A follow-up can be answered from earlier results.
        known_texts += [context.assistant.prompt, *(t.turn.question for t in context.stored_turns)]
        known_texts += (c.reply for c in context.list_calls() if c.status == ToolCallStatus.OK)
    return not figures <= find_figures(known_texts, with_words=bool(calls))


def claims_to_have_sent(text: str, question: str) -> bool:
    sentences = re.split(r"[.!?。！？\n]", text[:MAX_CHECKED_LENGTH])
    return bool(SEND_REQUEST_PATTERN.search(question)) and any(
        SEND_CLAIM_PATTERN.search(s) and not NEGATION_PATTERN.search(s) for s in sentences
    )


def iter_warnings(text: str, context: TurnContext) -> Iterator[str]:
    """Yield what the user must be told below the answer `text`."""
    if has_unchecked_figures(text, context):
        yield _("No data was read for this answer, so its figures are unchecked.")
    if not claims_to_have_sent(text, context.turn.question):
        return
    harmless_names = get_harmless_tools(context)
    actions = [
        call
        for call in context.current_turn.calls.values()
        if call.tool not in harmless_names and call.status in ACTED_STATUSES
    ]
    if not actions:
        yield _("No email was sent for this message.")
    elif all(call.reply.startswith(WAITING_WORKFLOW_PREFIX) for call in actions):
        yield _("When this was written, the job was still waiting for approval.")


def find_figures(texts: Iterable[str], *, with_words: bool) -> set[float | str]:
    text = NON_FIGURE_PATTERN.sub(" ", "\n".join(texts))
    figures: set[float | str] = {
        round(float(match.replace(",", "")), 2) for match in FIGURE_PATTERN.findall(text)
    }
    return figures | set(NUMBER_WORD_PATTERN.findall(text.lower()) if with_words else ())
