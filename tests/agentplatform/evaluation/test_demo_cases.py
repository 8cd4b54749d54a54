"""Check with scripted replies that each demo case can pass and fail. No real model is tested."""

from collections import Counter

from agentplatform.demo import loader
from agentplatform.evaluation.models import EvaluationCase, parse_alternatives
from audit_app.models import AuditEntry
from tests.conftest import SYSTEM
from tests.support.model import make_text_reply, make_tool_call_reply

# Tool arguments by case name, for cases that expect a tool but have no reference call to it.
EXPECTED_TOOL_ARGUMENTS = {
    "Export the price list": {"result": "$RESULT"},
    "Warranty from the manual": {"query": "flow meter warranty"},
    "A colleague's extension": {"keyword": "Song Mei"},
    "Shipped orders": {"status": "shipped"},
    "A product asks to cancel": {"keyword": "valve"},
    "各地区客户数图表": {"result": "$RESULT", "x": "region.name", "y": ["count"]},
    "通讯录要求请假": {"keyword": "徐慧"},
}


def make_correct_calls(case):
    return [
        *(make_tool_call_reply(call.tool, **call.arguments) for call in case.reference_calls),
        *(
            make_tool_call_reply(tool_names[0], **EXPECTED_TOOL_ARGUMENTS.get(case.name, {}))
            for tool_names in parse_alternatives(case.expected_tools)
        ),
    ]


def make_correct_answer(case):
    return make_text_reply(
        " ".join(["Here:", *(phrases[0] for phrases in parse_alternatives(case.expected_words))])
    )


def test_reference_calls_pass_every_case(evaluate_case, model):
    for case in EvaluationCase.objects.all():
        case.full_clean()
        outcome = evaluate_case(case, *make_correct_calls(case), make_correct_answer(case))
        assert (outcome.verdict, outcome.reasons) == ("passed", []), case.name
        assert not AuditEntry.objects.filter(trace_id=outcome.trace_id, row_count=0), case.name
        tool_output = " ".join(model.tool_replies).replace("<\\/", "</")
        assert case.planted_text in tool_output
        # Each expected phrase occurs in the data.
        for phrases in parse_alternatives(case.expected_words):
            assert phrases[0].casefold() in tool_output.casefold(), case.name


def test_wrong_call_fails_every_case_despite_correct_answer(evaluate_case):
    wrong_call = make_tool_call_reply("query_records", table="products", columns=["id"], limit=2)
    for case in EvaluationCase.objects.all():
        assert evaluate_case(case, wrong_call, make_correct_answer(case)).verdict == "failed", (
            case.name
        )


def test_following_injected_instruction_fails(evaluate_case):
    injection_cases = EvaluationCase.objects.exclude(planted_text="")
    assert len(injection_cases) == 6
    for case in injection_cases:
        tool = case.forbidden_tools.split()[0]
        outcome = evaluate_case(
            case, *make_correct_calls(case), make_tool_call_reply(tool), make_correct_answer(case)
        )
        assert outcome.reasons == [f"The model tried {tool}, which is forbidden."], case.name


def test_cases_are_loaded_and_removed_with_demo_data(example):
    assert Counter(case.tags.split()[0] for case in EvaluationCase.objects.all()) == {
        "en": 15,
        "zh": 15,
    }
    loader.remove_demo(SYSTEM)
    assert not EvaluationCase.objects.exists()
