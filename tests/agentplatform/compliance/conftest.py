import pytest
from django.contrib.auth.models import Permission, User

from tests.support.model import REFERENCE_PROMPT, REFERENCE_SCRIPT
from tools_app.mail.models import OutboxMessage

AUDIT_LOG_URL = "/admin/audit_app/auditentry/"


@pytest.fixture
def create_staff_client(example):
    """Return a function that logs in a new staff user with `codenames` and no data access."""

    def create_client(*codenames):
        user = User.objects.create_user(f"staff{User.objects.count()}", is_staff=True)
        user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        return example.create_session_client(user.username)

    return create_client


def run_reference_scenario(requester, model):
    model.set_script(*REFERENCE_SCRIPT)
    answer = requester.send_message(REFERENCE_PROMPT)
    requester.wait_for_delivery(requester.approve_call(answer["tool_calls"][1]))
    requester.wait_for_turn_end(answer["conversation"])
    return answer


@pytest.fixture
def sent_message(sales, model, smtp):
    run_reference_scenario(sales, model)
    return OutboxMessage.objects.earliest("id")
