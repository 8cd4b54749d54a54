"""The admin sidebar. Each item is shown only to staff with view permission on its model."""

from typing import Any

from django.urls import reverse_lazy
from django.utils.translation import gettext_lazy as _
lazy from django.apps import apps
lazy from django.contrib import admin


def build_menu_item(title: object, icon: str, model_label: str, **query: str) -> dict[str, Any]:
    def has_view_permission(request: Any) -> bool:
        return admin.site.get_model_admin(apps.get_model(model_label)).has_view_permission(request)

    link = reverse_lazy(f"admin:{model_label.replace('.', '_')}_changelist", query=query)
    return {"title": title, "icon": icon, "link": link, "permission": has_view_permission}


SIDEBAR_NAVIGATION = [
    {
        "items": [
            {"title": _("Chat"), "icon": "chat", "link": reverse_lazy("chat"), "active": False}
        ]
    },
    {
        "title": _("Assistants"),
        "items": [
            build_menu_item(_("Assistants"), "smart_toy", "chat.assistant"),
            build_menu_item(_("Models"), "neurology", "llm.modelprovider"),
            build_menu_item(_("Tools"), "handyman", "tools_app.tool"),
            build_menu_item(_("HTTP connections"), "api", "http.connection"),
            build_menu_item(_("MCP servers"), "hub", "mcp.server"),
        ],
    },
    {
        "title": _("Workflows"),
        "items": [
            build_menu_item(_("Workflows"), "account_tree", "workflows.workflow"),
            build_menu_item(_("Schedules"), "schedule", "workflows.schedule"),
            build_menu_item(_("Runs"), "play_circle", "workflows.workflowrun"),
        ],
    },
    {
        "title": _("Data"),
        "items": [
            build_menu_item(_("Data sources"), "database", "database.datasource"),
            build_menu_item(_("Tables"), "table", "database.table"),
            build_menu_item(_("Verified queries"), "verified", "database.verifiedquery"),
            build_menu_item(_("Review queue"), "rate_review", "chat.turn", review="open"),
            build_menu_item(_("Manuals"), "menu_book", "knowledge.manual"),
        ],
    },
    {
        "title": _("Mail"),
        "items": [
            build_menu_item(_("Mail templates"), "draft", "templates_app.mailtemplate"),
            build_menu_item(
                _("Document templates"), "description", "templates_app.documenttemplate"
            ),
            build_menu_item(_("Layouts"), "web", "templates_app.layout"),
            build_menu_item(_("Attachments"), "attach_file", "templates_app.attachment"),
            build_menu_item(_("Outbox"), "outbox", "mail.outboxmessage"),
            build_menu_item(_("Suppression list"), "block", "mail.suppression"),
            build_menu_item(_("Mail account"), "alternate_email", "mail.account"),
        ],
    },
    {
        "title": _("People"),
        "items": [
            build_menu_item(_("Users"), "person", "auth.user"),
            build_menu_item(_("Roles"), "group", "auth.group"),
            build_menu_item(_("Approval rules"), "approval", "tools_app.approvalrule"),
            build_menu_item(_("API keys"), "key", "accounts.apikey"),
            build_menu_item(_("Single sign-on"), "login", "accounts.signinprovider"),
            build_menu_item(_("Token issuers"), "badge", "accounts.issuer"),
            build_menu_item(_("Outside users"), "public", "accounts.externaluser"),
        ],
    },
    {
        "title": _("Review"),
        "items": [
            build_menu_item(_("Audit log"), "history", "audit_app.auditentry"),
            build_menu_item(_("Rated answers"), "thumbs_up_down", "chat.turn"),
            build_menu_item(_("Evaluation cases"), "checklist", "evaluation.evaluationcase"),
            build_menu_item(_("Evaluation reports"), "leaderboard", "evaluation.report"),
            build_menu_item(_("Model calls"), "paid", "llm.usage"),
            build_menu_item(_("Notices"), "notifications", "notices.notification"),
            build_menu_item(_("Notice channels"), "campaign", "notices.channel"),
        ],
    },
]
