from datetime import date, timedelta

import pytest
from django.contrib.auth.models import Group, User
from django.utils import timezone, translation

from agentplatform.workflows.models import Schedule
from audit_app.models import AuditEntry
from templates_app.documents import render_document_html
from templates_app.engine import MissingValueError
from templates_app.layouts import PublishedLayout
from tests.agentplatform.workflows.test_schedules import MONTHLY_SCHEDULE
from tests.conftest import PASSWORD, SYSTEM
from tests.support.clients import Client
from tests.support.installation import Installation
from tests.support.model import make_text_reply, make_tool_call_reply
from tests.support.prerequisites import wait_until
from tests.tools_app.mail.conftest import make_addresses, request_thank_you_email
from tools_app.access.grants import revoke_permissions
from tools_app.languages.models import get_user_language
from tools_app.models import Tool, ToolCall
from tools_app.notifications.models import Notification

CHINESE_GREETING, ENGLISH_GREETING = "需要办什么事？", "What do you need?"


@pytest.fixture
def open_browser(example):
    """Return a factory of clients that send an Accept-Language and have loaded the login page."""
    for user in User.objects.all():
        user.set_password(PASSWORD)
        user.save()

    def create_client(language):
        client = Client(example.base_url)
        client.headers["Accept-Language"] = language
        client.get("/accounts/login/")
        return client

    return create_client


def set_language(client, language, **fields):
    return client.post("/accounts/language/", data={"language": language, **fields})


def get_stored_language(username):
    return get_user_language(User.objects.get(username=username))


def test_user_without_a_preference_follows_accept_language(open_browser):
    assert (
        CHINESE_GREETING
        in open_browser("zh-CN,zh;q=0.9").authenticate("finance", PASSWORD).get("/").text
    )
    assert get_stored_language("finance") == "zh-hans"
    assert ENGLISH_GREETING in open_browser("en-GB").authenticate("finance", PASSWORD).get("/").text
    assert get_stored_language("finance") == "en"


def test_language_preference_is_stored_per_user_not_per_browser(open_browser):
    shared_client = open_browser("en").authenticate("finance", PASSWORD)
    assert CHINESE_GREETING in set_language(shared_client, "zh-hans").text
    assert CHINESE_GREETING in open_browser("en").authenticate("finance", PASSWORD).get("/").text

    shared_client.post("/accounts/logout/")
    assert ENGLISH_GREETING in shared_client.authenticate("manager", PASSWORD).get("/").text
    assert [get_stored_language("finance"), get_stored_language("manager")] == ["zh-hans", "en"]


def test_language_selected_on_login_page_replaces_the_preference(open_browser):
    set_language(open_browser("zh-CN").authenticate("finance", PASSWORD), "en")
    other_client = open_browser("en")
    assert "用户名" in set_language(other_client, "zh-hans").text
    assert CHINESE_GREETING in other_client.authenticate("finance", PASSWORD).get("/").text
    assert get_stored_language("finance") == "zh-hans"


@pytest.mark.parametrize("language", ["", "fr", "zh-hans\n", "x" * 500])
def test_unsupported_language_is_rejected(open_browser, language):
    client = open_browser("zh-CN").authenticate("finance", PASSWORD)
    assert set_language(client, language).status_code == 400
    assert get_stored_language("finance") == "zh-hans"


def test_library_messages_and_permission_names_are_translated(open_browser):
    client = open_browser("zh-CN")
    assert "身份认证" in client.get("conversations/").text
    for _ in range(5):
        page = client.post("/accounts/login/", data={"username": "finance", "password": "no"})
    assert "密码错误次数过多" in page.text
    assert "页面不存在" in client.get("/nowhere/").text

    role_page = (
        open_browser("zh-CN").authenticate("admin", PASSWORD).get("/admin/auth/group/add/").text
    )
    assert "邮件模板 | 可修改" in role_page and "可导出审计记录" in role_page
    assert "Can " not in role_page and "跟随系统" in role_page


@pytest.mark.parametrize(
    ("site_language", "request_language", "expected_prefix"),
    [("en", "zh-CN", "sales_east is waiting"), ("zh-hans", "en", "sales_east 发起的")],
)
def test_notification_is_emailed_in_user_language_and_stored_in_default(
    open_browser, sales, smtp, settings, site_language, request_language, expected_prefix
):
    settings.LANGUAGE_CODE, sales.headers["Accept-Language"] = site_language, request_language
    managers = Group.objects.get(name="Managers").user_set
    managers.create(username="new", email="new@example.com")
    managers.add(User.objects.get(username="admin"))
    open_browser("zh-CN").authenticate("manager", PASSWORD)
    open_browser("en").authenticate("admin", PASSWORD)
    request_thank_you_email(sales, make_addresses(21))
    notification = wait_until(lambda: Notification.objects.filter(due_at=None).first())
    assert notification.text.startswith(expected_prefix)
    assert {message["To"]: message["Subject"].strip() for message in smtp.notifications} == {
        "manager@example.com": "sales_east 发起的 send_email 正在等待复核人批准。",
        "admin@example.com": "sales_east is waiting for a second person to approve send_email.",
        "new@example.com": notification.text,
    }


def test_active_language_propagates_to_tool_threads(add_tool, sales, model):
    @add_tool(read_only=True)
    def language() -> str:
        """Tell the active language."""
        return translation.get_language()

    for requested, expected in [("zh-CN", "zh-hans"), ("en", "en")]:
        sales.headers["Accept-Language"] = requested
        model.set_script(make_tool_call_reply("language"), make_text_reply("Done."))
        assert sales.get_tool_result("language") == expected
        assert sales.send_message()["tool_calls"][0]["result"] == expected
        request = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": "language"},
        }
        response = sales.post("/mcp", json=request, headers={"Accept": "application/json"}).json()
        assert response["result"]["content"][0]["text"] == expected


def test_scheduled_run_uses_the_owners_language(example, open_browser, sales):
    open_browser("zh-CN").authenticate("sales_east", PASSWORD)
    sales.send_json("schedules/", MONTHLY_SCHEDULE)
    revoke_permissions(
        Group.objects.get(name="Sales"), Tool.objects.filter(name="send_email"), SYSTEM
    )
    Schedule.objects.update(next_at=timezone.now() - timedelta(days=1))
    example.run_periodic_tasks()
    error = wait_until(lambda: Schedule.objects.get().problem)
    assert error == "已停止：您调用 send_email 被拒绝。"
    assert ToolCall.objects.get(tool="send_email").error.startswith("该用户的角色均无权使用")
    assert AuditEntry.objects.filter(reason=error).exists()


def test_template_output_ignores_active_language_but_errors_use_it(settings):
    settings.LANGUAGE_CODE = "zh-hans"
    content = {"html": '{{ day|date:"F" }}'}
    with translation.override("zh-hans"):
        assert "March" in render_document_html(
            content, {"day": date(2026, 3, 1)}, PublishedLayout()
        )
        with pytest.raises(MissingValueError, match="“day”没有值"):
            render_document_html(content, {}, PublishedLayout())


def test_commands_use_the_site_language(tmp_path):
    chinese = Installation(tmp_path, AGENTPLATFORM_LANGUAGE="zh-hans", PYTHONUTF8="1")
    assert "没有名为“kim”的有效用户" in chinese.run("api_key", "kim", expect_success=False).stderr
    unknown = Installation(tmp_path, AGENTPLATFORM_LANGUAGE="zh_CN")
    assert "to en or zh-hans" in unknown.run("api_key", "kim", expect_success=False).stderr
