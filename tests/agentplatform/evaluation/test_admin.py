import pytest
from django.contrib.auth.models import Permission, User
from django.utils import timezone

from agentplatform.chat.models import Assistant, Turn
from agentplatform.evaluation.models import EvaluationCase, Outcome, Report
from agentplatform.llm.models import Usage
from tests.support.background_work import wait_until_idle
from tests.support.model import make_text_reply, make_tool_call_reply
from tests.support.prerequisites import wait_until

CASES_URL, REPORTS_URL = "/admin/evaluation/evaluationcase/", "/admin/evaluation/report/"


@pytest.fixture
def staff_client(example):
    """Return a client for a sales user who is staff and has every Django permission."""
    User.objects.filter(username="sales_east").update(is_staff=True)
    User.objects.get(username="sales_east").user_permissions.set(Permission.objects.all())
    return example.create_session_client("sales_east")


def start_evaluation(client, cases, models="environment"):
    form_data = {"action": "run_evaluation", "_selected_action": [case.pk for case in cases]}
    return client.post(CASES_URL, data=form_data | {"models": models, "start": ""})


def make_case_form_data(username, **fields):
    user, assistant = User.objects.get(username=username), Assistant.objects.first()
    return {"name": "New", "question": "Hi", "user": user.pk, "assistant": assistant.pk} | fields


def test_action_returns_immediately_and_deleting_report_stops_run(admin, model):
    assert (
        "Choose a model." in start_evaluation(admin, EvaluationCase.objects.all(), models=[]).text
    )
    model.set_script(make_text_reply("No."), first_token_s=0.5)
    assert "Running: " in start_evaluation(admin, EvaluationCase.objects.all()).text
    wait_until(Outcome.objects.exists)
    admin.post(f"{REPORTS_URL}{Report.objects.get().pk}/delete/", data={"post": "yes"})
    wait_until_idle()
    assert not Report.objects.exists() and Usage.objects.count() < 30


def test_report_past_deadline_is_shown_as_interrupted(admin):
    Report.objects.create(model="m", case_count=3, deadline=timezone.now())
    assert "Interrupted: 0/3" in admin.get(REPORTS_URL).text


def test_staff_can_manage_and_run_only_their_own_cases(staff_client, model):
    other_case = EvaluationCase.objects.filter(user__username="finance").first()
    other_report = Report.objects.create(model="hidden-model", case_count=1)
    for url in (
        CASES_URL,
        f"{CASES_URL}{other_case.pk}/change/",
        REPORTS_URL,
        f"{REPORTS_URL}{other_report.pk}/change/",
    ):
        text = staff_client.get(url).text
        assert other_case.name not in text and "hidden-model" not in text
    response = staff_client.post(
        f"{CASES_URL}add/", data=make_case_form_data("finance", forbid_effects="on")
    )
    assert "Select a valid choice" in response.text
    staff_client.post(
        f"{CASES_URL}add/", data=make_case_form_data("sales_east", forbid_effects="on")
    )

    model.set_script(make_text_reply("Hello."))
    start_evaluation(staff_client, [other_case, EvaluationCase.objects.get(name="New")])
    wait_until(lambda: not Report.objects.exclude(deadline=None).exists())
    assert list(Outcome.objects.values_list("case", "verdict")) == [("New", "passed")]


def test_invalid_case_is_rejected(admin):
    for fields, expected_error in [
        ({}, "Expect or forbid something"),
        ({"forbidden_tools": "send_mail"}, "no tool named “send_mail”"),
        ({"reference": '{"table": "orders"}'}, "Enter a list of objects"),
        ({"expected_tools": "calculate", "forbidden_tools": "calculate"}, "is also expected"),
    ]:
        assert (
            expected_error
            in admin.post(f"{CASES_URL}add/", data=make_case_form_data("admin", **fields)).text
        )


def test_case_draft_copies_calls_only_if_staff_user_can_read_them(
    admin, staff_client, finance, model
):
    model.set_script(
        make_tool_call_reply("query_records", table="payments", limit=3), make_text_reply("Three.")
    )
    finance.send_message("Some payments?")
    turn = Turn.objects.get()
    action_url = f"/admin/chat/turn/{turn.pk}/add_case/"
    assert "Some payments?" not in admin.get(action_url).text, "the turn is not rated"
    assert admin.get(f"{CASES_URL}add/?turn=x").status_code == 200

    Turn.objects.update(rating=1)
    copied_argument = "&quot;payments&quot;"
    assert copied_argument in admin.get(action_url).text
    assert (
        "Some payments?" in (text := staff_client.get(action_url).text)
        and copied_argument not in text
    )
    Turn.objects.update(rating=-1)
    assert copied_argument not in admin.get(action_url).text
