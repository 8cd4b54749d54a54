from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.contrib.auth.models import Group, User
from django.utils import timezone

from agentplatform.workflows.models import Schedule, StandingApproval, Workflow, WorkflowRun
from templates_app.models import MailTemplate
from templates_app.versions import publish_version
from tests.agentplatform.workflows.conftest import wait_for_run_status
from tests.conftest import SYSTEM
from tests.support.prerequisites import wait_until
from tools_app.access.grants import revoke_permissions
from tools_app.models import ApprovalRule, Tool
from tools_app.notifications.models import Notification

MONTHLY_SCHEDULE = {
    "workflow": "thank_top_customers",
    "every": "month",
    "time": "09:00",
    "zone": "UTC",
}


@pytest.fixture
def schedule_path(sales):
    return f"schedules/{sales.send_json('schedules/', MONTHLY_SCHEDULE)['id']}/"


@pytest.fixture
def trigger_schedule(example, schedule_path):
    def trigger_once():
        existing_run_ids = list(WorkflowRun.objects.values_list("pk", flat=True))
        Schedule.objects.update(next_at=timezone.now() - timedelta(days=90))
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda _: example.run_periodic_tasks(), range(3)))
        (run,) = WorkflowRun.objects.exclude(pk__in=existing_run_ids) or [None]
        return run and run.pk

    return trigger_once


def publish_changes(record, **changes):
    vars(record).update(changes)
    record.save()
    publish_version(record, SYSTEM)


@pytest.mark.parametrize("change", ["template", "domain", "limit", "role", "manual", "version"])
@pytest.mark.postgres
def test_standing_approval_covers_only_unchanged_runs(
    example, sales, schedule_path, trigger_schedule, change
):
    ApprovalRule.objects.create(past=0)
    manager = example.create_api_client("manager")
    first_call = wait_for_run_status(sales, trigger_schedule())["calls"]["letters"]
    standing_path = f"calls/{first_call['id']}/standing/"
    assert sales.post(standing_path, json={"limit": 3}).status_code == 403
    assert manager.post(standing_path, json={"limit": 2}).status_code == 400
    assert manager.post(standing_path, json={"limit": 3}).status_code == 204
    assert (
        wait_for_run_status(sales, trigger_schedule(), "done")["calls"]["letters"]["decided_by"]
        == "manager"
    )

    if change == "template":
        publish_changes(MailTemplate.objects.get(name="thank_you"), subject="Pay up")
    elif change == "domain":
        StandingApproval.objects.update(domains=StandingApproval.objects.get().domains[1:])
    elif change == "limit":
        StandingApproval.objects.update(limit=2)
    elif change == "role":
        User.objects.get(username="manager").groups.clear()
    elif change == "version":
        workflow = Workflow.objects.get(name="thank_top_customers")
        workflow.steps.filter(name="letters").update(condition="")
        publish_changes(workflow)
        assert wait_for_run_status(sales, trigger_schedule(), "done")["recipe"]["steps"][1][
            "condition"
        ]
        assert sales.patch(schedule_path, json={"accept_latest": True}).status_code == 204
    run_id = (
        sales.send_json(f"{schedule_path}run/")["id"] if change == "manual" else trigger_schedule()
    )
    wait_for_run_status(sales, run_id)
    example.run_periodic_tasks()
    assert wait_for_run_status(sales, run_id)["calls"]["letters"]["status"] == "waiting_approval"


@pytest.mark.parametrize("revoked_tool", ["thank_top_customers", "send_email"])
def test_revoked_grant_stops_schedule_and_notifies_owner(
    sales, trigger_schedule, revoked_tool, smtp
):
    revoke_permissions(
        Group.objects.get(name="Sales"), Tool.objects.filter(name=revoked_tool), SYSTEM
    )
    trigger_schedule()
    wait_until(lambda: Schedule.objects.get().problem)
    (schedule,) = sales.get_json("schedules/")["results"]
    assert schedule["next_at"] is None and "Stopped:" in schedule["problem"]
    (notification,) = wait_until(lambda: smtp.notifications)
    assert (
        notification["To"] == "sales_east@example.com" and "has stopped" in notification["Subject"]
    )


def test_owner_is_notified_only_when_a_run_needs_their_approval(sales, trigger_schedule, smtp):
    call = wait_for_run_status(sales, trigger_schedule())["calls"]["letters"]
    (notification,) = wait_until(lambda: smtp.notifications)
    assert (
        notification["To"] == "sales_east@example.com"
        and "your approval" in notification["Subject"]
    )
    assert sales.post(f"calls/{call['id']}/standing/", json={"limit": 3}).status_code == 204
    wait_for_run_status(sales, trigger_schedule(), "done")
    assert Notification.objects.count() == 1


def test_owner_is_notified_of_failures_once_a_day(sales, trigger_schedule, smtp):
    publish_changes(MailTemplate.objects.get(name="thank_you"), subject="{{ name }} {{ missing }}")
    for _run in range(2):
        Schedule.objects.update(problem="")
        wait_for_run_status(sales, trigger_schedule(), "failed")
        wait_until(lambda: Schedule.objects.get().problem)
    (notification,) = wait_until(lambda: smtp.notifications)
    assert "has failed" in notification["Subject"] and Notification.objects.count() == 1


def test_invalid_schedules_and_other_users_access_are_rejected(sales, finance, schedule_path):
    for invalid_fields in ({"zone": "Mars"}, {"every": "week", "day": 8}, {"values": {"top": "x"}}):
        assert sales.post("schedules/", json=MONTHLY_SCHEDULE | invalid_fields).status_code == 400
    assert finance.get_json("schedules/")["results"] == []
    assert {
        finance.delete(schedule_path).status_code,
        finance.post(f"{schedule_path}run/").status_code,
    } == {404}


def test_standing_approval_is_rejected_after_excluding_a_recipient(sales, trigger_schedule):
    call = wait_for_run_status(sales, trigger_schedule())["calls"]["letters"]
    sales.send_json(f"calls/{call['id']}/strike/", {"items": [call["card"]["previews"][0]["id"]]})
    assert "excluded" in sales.post(f"calls/{call['id']}/standing/", json={"limit": 9}).text
    assert not StandingApproval.objects.exists()
