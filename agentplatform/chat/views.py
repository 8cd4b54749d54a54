from typing import Any

from django.contrib.auth.decorators import login_required
from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.cache import never_cache

from agentplatform.chat import handover
from agentplatform.chat.models import Assistant
from agentplatform.chat.prompt import PLAN_TOOL_NAME
from agentplatform.llm.models import ModelProvider
from tools_app.access.grants import list_granted_objects
from tools_app.models import Tool


@never_cache
@login_required
def render_chat_page(request: Any) -> HttpResponse:
    has_own_model = any(
        assistant.provider_id for assistant in list_granted_objects(Assistant, request.user)
    )
    tool_names = {tool.name for tool in list_granted_objects(Tool, request.user)}
    context = {
        "has_model": has_own_model or ModelProvider.get_default(),
        "takes_over": handover.get_answer_grants().filter(group__user=request.user).exists(),
        "may_export": "export_result" in tool_names,
        "may_upload": "read_file" in tool_names,
        "may_plan": PLAN_TOOL_NAME in tool_names,
    }
    return render(request, "chat/page.html", context)
