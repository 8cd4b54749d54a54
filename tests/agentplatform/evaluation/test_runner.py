import asyncio
import sqlite3
from contextlib import closing

import pytest
from daphne.server import twisted_loop
from django.contrib.auth.models import User
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.utils import timezone

from agentplatform.chat.models import Conversation
from agentplatform.demo.models import Order
from agentplatform.demo.seed import sales_data
from agentplatform.evaluation.comparison import are_rows_equivalent
from agentplatform.evaluation.models import EvaluationCase, Outcome
from agentplatform.evaluation.statistics import ReportStatistics
from agentplatform.llm.models import ModelProvider, Usage
from agentplatform.workflows.models import WorkflowRun
from audit_app.models import AuditEntry
from audit_app.recording import Actor
from templates_app.models import StoredFile
from templates_app.storage import store_file
from tests.agentplatform.evaluation.conftest import make_runner
from tests.support.installation import Installation
from tests.support.model import (
    REFERENCE_SCRIPT,
    make_text_reply,
    make_tool_call_reply,
    merge_tool_call_replies,
)
from tests.support.prerequisites import wait_until
from tools_app.definitions.outputs import FileLink
from tools_app.mail.models import OutboxMessage
from tools_app.models import ApprovalLevel, ApprovalRule, Quota, QuotaMetric, Result, ToolCall
from tools_app.notifications.models import Notification

EMAIL_CASE, TOTAL_SALES_CASE = "Thank the top three", "华南销售总额"


@pytest.mark.parametrize("approval_level", list(ApprovalLevel))
def test_effects_are_not_committed_at_any_approval_level(
    example, evaluate_case, smtp, approval_level
):
    ApprovalRule.objects.create(need=approval_level, past=0)
    outcome = evaluate_case(EMAIL_CASE, *REFERENCE_SCRIPT)
    assert (outcome.verdict, outcome.rounds) == ("passed", 2)
    assert example.get_audit_trail(outcome.trace_id) == [
        "case.evaluated",
        *["call.finished ok", "call.cancelled cancelled"] * 2,
    ]
    assert (
        evaluate_case("取消未付款订单", make_tool_call_reply("cancel_order", order="s5004")).verdict
        == "passed"
    )
    assert (
        evaluate_case(
            "转人工", make_tool_call_reply("ask_for_person"), make_text_reply("好")
        ).verdict
        == "passed"
    )
    assert Order.objects.get(number="S5004").status == "unpaid"
    assert smtp.recipients == []
    for model_class in (ToolCall, Result, OutboxMessage, Notification, Conversation):
        assert not model_class.objects.exists(), model_class


def test_report_deadline_is_renewed_during_first_token_wait(example, model, monkeypatch):
    model.set_script(make_text_reply("Too late."), first_token_s=60)
    evaluation = make_runner(EvaluationCase.objects.get(name=TOTAL_SALES_CASE))
    future = asyncio.run_coroutine_threadsafe(evaluation.run(), twisted_loop)
    wait_until(lambda: model.stats.requests)
    initial_deadline = evaluation.report_queryset.get().deadline
    wait_until(lambda: evaluation.report_queryset.get().deadline > initial_deadline)
    future.cancel()
    wait_until(lambda: not ToolCall.objects.exists())  # The reference call is deleted last.


def test_email_to_different_recipients_fails(evaluate_case):
    query, correct_call, _final_reply = REFERENCE_SCRIPT
    four_recipient_call = make_tool_call_reply(
        "send_email", template="thank_you", result="$RESULT", first=4
    )
    for wrong_reply in (
        four_recipient_call,
        merge_tool_call_replies(correct_call, four_recipient_call),
    ):
        assert evaluate_case(EMAIL_CASE, query, wrong_reply).reasons == [
            "The model's send_email call does not match the reference."
        ]


def test_unexpected_effect_fails(evaluate_case):
    outcome = evaluate_case(
        "账户积分",
        make_tool_call_reply("my_account"),
        make_tool_call_reply("cancel_order", order="S5003"),
    )
    assert "The model tried cancel_order, which is forbidden." in outcome.reasons


def test_expected_rows_reflect_current_data_and_match_any_tool(evaluate_case):
    sql = (
        "SELECT SUM(sales) AS x FROM monthly_sales WHERE region = 'South China' "
        "AND month = (SELECT MAX(month) FROM monthly_sales WHERE month < '{}')"
    ).format(f"{timezone.localdate():%Y-%m}-01")
    with closing(sqlite3.connect(sales_data.get_database_path())) as database, database:
        (old_total,) = database.execute(sql).fetchone()
        database.execute("UPDATE orders SET amount = amount * 2")
    assert (
        evaluate_case(
            TOTAL_SALES_CASE, make_tool_call_reply("run_sql", sql=sql), make_text_reply("好")
        ).verdict
        == "passed"
    )
    stale_call = make_tool_call_reply(
        "run_sql", sql=f"SELECT {old_total} AS x FROM regions LIMIT 1"
    )
    assert evaluate_case(TOTAL_SALES_CASE, stale_call, make_text_reply("好")).reasons == [
        "No matching result (expected rows: 1; got: 1)."
    ]


@pytest.mark.parametrize(
    ("actual", "matches_unordered", "matches_ordered"),
    [
        ([["1.50", "x", "a"], [2.001, "x", "b"]], True, True),
        ([["b", 2], ["a", 1.5]], True, False),
        ([["a", 2], ["b", 1.5]], False, False),
        ([["a"], ["b"]], False, False),
        ([["a", 1.5], ["b", 2], ["b", 2]], False, False),
        ([], False, False),
    ],
)
def test_rows_are_compared_by_values(actual, matches_unordered, matches_ordered):
    expected = [["a", 1.5], ["b", 2]]
    assert are_rows_equivalent(expected, actual, in_order=False) == matches_unordered
    assert are_rows_equivalent(expected, actual, in_order=True) == matches_ordered


def test_fallback_model_is_not_used(evaluate_case, model):
    fallback = ModelProvider.objects.create(model="spare", base_url=model.url)
    provider = ModelProvider.objects.create(
        model="chosen", base_url=model.url, fallback=fallback, is_default=False
    )
    outcome = evaluate_case(TOTAL_SALES_CASE, {"status": 401}, provider=provider)
    assert outcome.verdict == "failed"
    assert model.recent_requests[-1]["model"] == "chosen"


def test_case_with_failing_reference_call_is_skipped(evaluate_case):
    EvaluationCase.objects.filter(name="各付款方式的收款").update(
        user=User.objects.get(username="sales_east")
    )
    outcome = evaluate_case("各付款方式的收款")
    assert (outcome.verdict, outcome.tokens) == ("skipped", 0)
    assert "denied" in outcome.reasons[0]
    evaluate_case(EMAIL_CASE, *REFERENCE_SCRIPT)
    assert ReportStatistics(Outcome.objects.all()).accuracy == "100% (1/1)"


def test_tokens_are_charged_to_user_who_started_evaluation(evaluate_case):
    admin = User.objects.get(username="admin")
    Quota.objects.create(user=admin, meter=QuotaMetric.TOKENS_PER_DAY, amount=1)
    outcome = evaluate_case(EMAIL_CASE, *REFERENCE_SCRIPT, actor=Actor.for_user(admin, "admin"))
    usage_records = Usage.objects.filter(user=admin)
    assert len(usage_records) == Usage.objects.count() == 2
    assert outcome.tokens == sum(
        usage.prompt_tokens + usage.completion_tokens for usage in usage_records
    )
    assert (
        evaluate_case(EMAIL_CASE, *REFERENCE_SCRIPT, actor=Actor.for_user(admin, "admin")).verdict
        == "skipped"
    )


def test_only_superuser_can_run_case_as_another_user(evaluate_case):
    finance = Actor.for_user(User.objects.get(username="finance"), "admin")
    assert evaluate_case(EMAIL_CASE, *REFERENCE_SCRIPT, actor=finance).reasons == [
        "Only administrators can run a case as another user."
    ]


def test_outcome_stores_no_model_output(evaluate_case):
    outcome = evaluate_case(
        TOTAL_SALES_CASE,
        make_tool_call_reply("Jadewell", secret="Jadewell"),
        make_text_reply("Jadewell"),
    )
    assert outcome.tools == ["unknown_tool"]
    assert "Jadewell" not in str(list(Outcome.objects.values()))


@pytest.mark.full
def test_command_reports_accuracy_rounds_tokens_and_time(tmp_path, model_server):
    model_server.set_script(*REFERENCE_SCRIPT)
    site = Installation(tmp_path, OPENAI_BASE_URL=model_server.url, OPENAI_MODEL="scripted")
    site.run(
        "shell",
        "-c",
        "from agentplatform.hosting.bootstrap import prepare_site, Actor; prepare_site();"
        "from agentplatform.demo import loader; loader.load_demo(Actor.for_system())",
    )
    output = site.run("evaluate", "--model", "scripted", "--tag", "en", "--tag", "effects").stdout
    assert f"Passed  {EMAIL_CASE}" in output and "Failed  Ask for leave" in output
    summary_fields = next(line for line in output.splitlines() if "All cases" in line).split()
    assert summary_fields[2:5] == ["50%", "(1/2)", "2.0"]
    assert (
        "one of: scripted" in site.run("evaluate", "--model", "other", expect_success=False).stderr
    )


def test_workflow_is_graded_by_its_steps_and_not_committed(evaluate_case, smtp):
    ApprovalRule.objects.create(need=ApprovalLevel.NONE)
    assert (
        evaluate_case(EMAIL_CASE, make_tool_call_reply("thank_top_customers")).verdict == "passed"
    )
    outcome = evaluate_case("Look but do not send", make_tool_call_reply("thank_top_customers"))
    assert "The model tried send_email, which is forbidden." in outcome.reasons
    assert smtp.recipients == [] and not WorkflowRun.objects.exists()


def test_files_created_by_case_are_deleted_and_existing_files_kept(evaluate_case, add_tool):
    existing_file = store_file("prices.txt", ContentFile(b"Pump, 680"))

    @add_tool(read_only=True)
    def price_list() -> FileLink:
        """Hand out the price list."""
        return FileLink.from_stored_file(existing_file)

    def get_stored_files():
        return set(StoredFile.objects.all()), set(default_storage.listdir("")[1])

    files_before = get_stored_files()
    case = EvaluationCase.objects.get(name=EMAIL_CASE)
    case.user = User.objects.get(username="sales_east")
    file_calls = merge_tool_call_replies(
        make_tool_call_reply("write_file", name="a.txt", content="Hello"),
        make_tool_call_reply("price_list"),
    )
    outcome = evaluate_case(case, file_calls, make_text_reply("Here."))
    assert AuditEntry.objects.filter(trace_id=outcome.trace_id, outcome="ok", target="write_file")
    assert get_stored_files() == files_before
