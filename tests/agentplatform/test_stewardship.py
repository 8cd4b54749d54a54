"""Verified queries, the review queue and model-drafted descriptions."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import Group, User
from django.utils import timezone

from agentplatform.accounts.staff_roles import create_staff_roles, sync_staff_status
from agentplatform.evaluation.models import EvaluationCase
from agentplatform.llm.models import Usage
from tests.conftest import SYSTEM
from tests.support.background_work import wait_until_idle
from tests.support.forms import read_form
from tests.support.model import make_text_reply, make_tool_call_reply
from tools_app.database.models import DataSource, Table, VerifiedQuery

ADD_URL = "/admin/database/verifiedquery/add/"
QUEUE_URL = "/admin/chat/turn/?review=open"
TOP_BUYERS = {
    "question": "Who are the biggest buyers in a month?",
    "sql": "SELECT name, sales FROM monthly_sales WHERE month = $month "
    "ORDER BY sales DESC LIMIT $top",
    "parameters": "month = last_month\ntop = 3",
    "notes": "Sales are before tax.",
}
MARGINS = {
    "question": "Which products have the biggest margin?",
    "sql": "SELECT price - cost FROM products",
}


def create_verified_query(**fields):
    return VerifiedQuery.objects.create(source=DataSource.objects.get(), **fields)


@pytest.fixture
def steward(example):
    create_staff_roles(SYSTEM)
    user = User.objects.create_user("steward")
    user.groups.add(Group.objects.get(name="Data stewards"))
    sync_staff_status(user)
    return example.create_session_client("steward")


def rate_answer(client, model, rating, sql, question="Who bought most last month?"):
    model.set_script(make_tool_call_reply("run_sql", sql=sql), make_text_reply("Here."))
    turn_id = client.send_message(question)["turn"]
    client.post(f"turns/{turn_id}/rating/", json={"rating": rating, "comment": "Wrong month"})
    return turn_id


def test_nearest_runnable_queries_are_examples_and_their_use_is_badged(sales, finance, model):
    top_buyers = create_verified_query(**TOP_BUYERS)
    create_verified_query(**MARGINS)
    sql = TOP_BUYERS["sql"].replace("$month", "'this_year'").replace("$top", "5").lower()
    model.set_script(make_tool_call_reply("run_sql", sql=sql), make_text_reply("Here."))

    (call,) = sales.send_message("Our biggest buyers and margins?")["tool_calls"]
    assert call["result"]["verified_question"] == TOP_BUYERS["question"]
    examples = model.last_messages[1]["content"]
    assert "month = 'last_month' ORDER BY sales DESC LIMIT 3" in examples and "cost" not in examples
    system_prompt = model.last_messages[0]
    sales.send_message("Hello")
    assert model.last_messages[:2] == [system_prompt, {"role": "user", "content": "Hello"}]
    finance.send_message("Our biggest buyers and margins?")
    assert "price - cost" in model.last_messages[1]["content"]
    assert [len(c.get_json("verified-queries/")["results"]) for c in (sales, finance)] == [1, 2]

    for changed_sql in (sql.replace("desc", "asc"), sql.replace("order", "or 1 = 1 order")):
        assert sales.get_tool_result("run_sql", sql=changed_sql)["verified_question"] == ""
    top_buyers.delete()
    assert sales.get_tool_result("run_sql", sql=sql)["verified_question"] == ""


def test_form_rejects_sql_that_cannot_run(steward):
    for fields, expected_error in [
        ({"sql": "DELETE FROM orders", "parameters": ""}, "exactly one SELECT"),
        ({"sql": TOP_BUYERS["sql"].replace("name", "nmae")}, "no column “nmae”"),
        ({"parameters": "month = today"}, "$top has no value"),
        ({"parameters": "month = today\ntop = 3\ncity = x"}, "does not use $city"),
        ({"parameters": "month"}, "as name = value"),
    ]:
        form = TOP_BUYERS | {"source": DataSource.objects.get().pk} | fields
        assert expected_error in steward.post(ADD_URL, data=form).text
    assert not VerifiedQuery.objects.exists()


def test_good_answer_prefills_a_relative_query_only_for_staff_who_may_read_it(
    sales, admin, steward, model
):
    last_month = timezone.localdate().replace(day=1) - timedelta(days=1)
    sql = "SELECT SUM(amount) FROM orders WHERE ordered_on BETWEEN '{}' AND '{}'"
    turn_id = rate_answer(sales, model, 1, sql.format(last_month.replace(day=1), last_month))
    url = f"{ADD_URL}?turn={turn_id}"
    assert read_form(steward.get(url).text, "verifiedquery_form")["sql"][0].strip() == ""
    form = read_form(admin.get(url).text, "verifiedquery_form")
    assert form["sql"][0].strip() == sql.format("last_month", "last_month")
    assert "Rows: 1." in admin.post(url, data=form | {"_run_query": "1"}).text
    assert not EvaluationCase.objects.filter(tags="correction").exists()


def test_correction_leaves_the_queue_and_becomes_an_evaluation_case(sales, steward, model):
    corrected, dismissed = (rate_answer(sales, model, -1, "SELECT 1") for _turn in range(2))
    assert all(turn_id in steward.get(QUEUE_URL).text for turn_id in (corrected, dismissed))
    form = TOP_BUYERS | {"source": DataSource.objects.get().pk}
    steward.post(f"{ADD_URL}?turn={corrected}", data=form)
    steward.post(QUEUE_URL, data={"action": "dismiss_ratings", "_selected_action": dismissed})
    assert not any(turn_id in steward.get(QUEUE_URL).text for turn_id in (corrected, dismissed))

    case = EvaluationCase.objects.get(tags="correction")
    (reference,) = case.reference_calls
    assert case.user.username == "sales_east"
    assert len(sales.get_tool_result(reference.tool, **reference.arguments)["rows"]) == 3
    sales.post(f"turns/{dismissed}/rating/", json={"rating": -1, "comment": "Still wrong"})
    assert dismissed in steward.get(QUEUE_URL).text


def test_drafted_descriptions_are_saved_only_when_accepted(steward, model):
    table = Table.objects.get(name="regions")
    url = f"/admin/database/table/{table.pk}/drafts/"

    def draft_descriptions(reply):
        model.set_script(reply)
        steward.post(url, data={"start": "1"})
        wait_until_idle()
        return steward.get(url).text

    assert "HTTP 400: Busy" in draft_descriptions(
        {"status": 400, "body": {"error": {"message": "Busy"}}}
    )
    reply = (
        "table regions: Sales regions\n- **id**: <b>Key</b>\n2. name: Its name\nname_zh：中文\nx: y"
    )
    page = draft_descriptions(make_text_reply(reply))
    assert "&lt;b&gt;Key" in page and "中文" in page
    assert not table.columns.exclude(description="").exists()
    assert Usage.objects.filter(user__username="steward").exists()

    table.columns.filter(name="name").update(description="Written meanwhile")
    form = {f"{part}:{key}": "Edited" for part in ("accept", "text") for key in ("", "id", "name")}
    steward.post(url, data=form | {"text:name_zh": "Not ticked", "accept": "1"})
    table.refresh_from_db()
    descriptions = [table.description, *table.columns.values_list("description", flat=True)]
    assert descriptions == ["Edited", "Edited", "Written meanwhile", ""]
