"""Look up the published email and document templates that are granted to a user."""

from functools import cache
from typing import Any

from django.utils.translation import gettext as _

from agentplatform.core.db.compiled_queries import CompiledQuery
from agentplatform.core.error_messages import format_name_suggestions, match_name
from templates_app.models import Template, Version
from templates_app.versions import query_version
from tools_app.access.caller import Caller
from tools_app.access.grants import get_granted_queryset, list_granted_objects
from tools_app.exceptions import Denied


def get_usable_templates[T: Template](model: type[T], caller: Caller) -> dict[str, T]:
    return {
        template.name: template
        for template in list_granted_objects(model, caller.user)
        if template.published_id
    }


@cache
def get_template_content_query(
    model: type[Template],
) -> CompiledQuery[tuple[str, str, dict[str, Any]]]:
    """Return a query from a user id to each usable template's (name, description, content)."""
    fields = ("name", "description", "published__content")
    return CompiledQuery(
        lambda user_id: (
            get_granted_queryset(model, user_id).exclude(published=None).values_list(*fields)
        )
    )


def resolve_template[T: Template](model: type[T], caller: Caller, requested_name: str) -> T:
    templates = get_usable_templates(model, caller)
    if name := match_name(requested_name, templates):
        return templates[name]
    raise Denied(
        _("This user has no template “%s”.") % requested_name[:100]
        + f" {format_name_suggestions(requested_name, templates)}"
    )


def get_published_version(template: Template) -> Version:
    return query_version(template.published_id)[0]
