from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class WorkflowsConfig(AppConfig):
    name = "agentplatform.workflows"
    verbose_name = _("Workflows")

    def ready(self) -> None:
        from agentplatform.workflows import receivers, tool_provider  # noqa: F401
        from agentplatform.workflows.saved_calls import iter_saved_calls
        from tools_app.database.dependents import saved_call_finders

        saved_call_finders.append(iter_saved_calls)
