"""One record of each model in the admin, and the values for the placeholders in page URLs."""

from django.contrib import admin
from django.contrib.auth.models import Group, User
from django.contrib.contenttypes.models import ContentType

from agentplatform.accounts.first_user import get_setup_path
from agentplatform.accounts.models import ApiKey, SignInProvider
from agentplatform.accounts.views.passwords import make_password_link
from agentplatform.chat.models import Turn
from agentplatform.evaluation.models import Report
from agentplatform.llm.models import ModelProvider
from templates_app.models import DocumentTemplate, Layout
from tools_app.access.principal import Principal
from tools_app.execution.downloads import create_signed_path
from tools_app.http.models import Connection
from tools_app.mail.models import Account, DeliveryStatus, OutboxMessage, Suppression
from tools_app.mcp.models import Server
from tools_app.models import Tool
from tools_app.notifications.models import Channel


def create_admin_records(api_objects, smtp):
    """Return {model label: record}. Every host in the records is a server started by the tests."""
    base_url = api_objects.owner.base_url
    api_objects.create_referenced_objects("{scheduled_call} {queued_call}")
    OutboxMessage.objects.filter(state=DeliveryStatus.QUEUED).update(state=DeliveryStatus.FAILED)
    api_objects.owner.post(f"turns/{api_objects.turn}/rating/", json={"rating": 1})
    Suppression.objects.create(address="gone@example.com")
    Account.objects.create(
        host="127.0.0.1", port=smtp.port, security="none", sender="us@example.com"
    )
    Channel.objects.create(name="Team", service="webhook")
    connection = Connection.objects.create(name="CRM", base_url=base_url)
    connection.operations.create(name="crm_health", method="GET", path="/healthz")
    Server.objects.create(name="crm", url=f"{base_url}/mcp").tools.create(
        tool=Tool.objects.create(name="crm_find", provider="mcp"),
        remote_name="find",
        definition_text='{"name": "find", "description": "", "inputSchema": {"type": "object"}}',
    )
    SignInProvider.objects.create(name="switched-off", enabled=False, issuer=base_url)
    ModelProvider.objects.create(model="scripted", base_url=api_objects.model.url)
    finance = User.objects.get(username="finance")
    Report.objects.create(model="scripted", started_by=finance, case_count=0)
    overrides = {
        User: finance,
        # Unreferenced, so that they can be deleted.
        Layout: Layout.objects.create(name="spare"),
        DocumentTemplate: DocumentTemplate.objects.create(name="spare"),
        Group: Group.objects.get(name="Finance"),
        ApiKey: ApiKey.objects.filter(user__username="sales_east").first(),
        Turn: Turn.objects.get(pk=api_objects.turn),
        OutboxMessage: OutboxMessage.objects.filter(state=DeliveryStatus.FAILED).first(),
    }
    return {
        model._meta.label_lower: overrides.get(model) or model._default_manager.earliest("pk")
        for model in admin.site._registry
    }


def build_placeholders(records, api_objects, deactivated_link):
    """Return the values of the `{name}` placeholders in `permission_matrix.PAGES`."""

    def get_path_suffix(link, segment_count=1):
        return "/".join(link.rstrip("/").split("/")[-segment_count:])

    finance, owner = records["auth.user"], records["accounts.apikey"].user
    return {label.split(".")[1]: record.pk for label, record in records.items()} | {
        "finance": finance.pk,
        "user_type": ContentType.objects.get_for_model(User).pk,
        "signed_link": get_path_suffix(
            create_signed_path(Principal(owner, scope=None), api_objects.export, api_objects.file)
        ),
        "link_of_deactivated": get_path_suffix(deactivated_link),
        "password_link": get_path_suffix(make_password_link(finance), 2),
        "wrong_password_link": get_path_suffix(make_password_link(finance), 2) + "0",
        "setup_link": get_path_suffix(get_setup_path()),
    }
