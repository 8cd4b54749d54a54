"""API key creation, revocation and authentication."""

import re
from collections.abc import Callable, Iterable
from hashlib import sha256
from secrets import token_hex
from typing import Any

from django.contrib.auth.models import User
from django.db import DEFAULT_DB_ALIAS, transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import TokenAuthentication
from rest_framework.exceptions import AuthenticationFailed, PermissionDenied

from agentplatform.accounts.external_users import is_external_user
from agentplatform.accounts.models import MCP_PREFIX, ApiKey
from agentplatform.core.db.compiled_queries import CompiledQuery
from agentplatform.core.error_messages import format_name_suggestions
from audit_app import recording
from audit_app.actions import Action, EntryPoint
from audit_app.recording import Actor
from tools_app.access.grants import list_granted_objects
from tools_app.access.principal import Principal, make_tool_scope, serialize_scope
from tools_app.exceptions import Denied, Invalid
from tools_app.models import Tool

USER_FIELDS = [field.attname for field in User._meta.concrete_fields]

# The routes open to a key that is scoped to specific tools. Each of these views enforces the scope.
# Other routes could bypass it: a schedule, for example, runs with all of its owner's tools.
SCOPED_KEY_ROUTES = re.compile(
    r"""/mcp/? | /ws/chat/ | /api/v1/(
        tools/([^/]+/call/)? | files/ | approvals/(count/)?
        | calls/[^/]+/(approve/|reject/|strike/|cancel/|files/.*)?
        | chat/ | assistants/ | conversations/[^/]+/(stop/|retry/|export/)?
        | workflows/[^/]+/run/ | runs/[^/]+/(start/|resume/|stop/)?
    )""",
    re.VERBOSE,
)

# Each function returns names of tools that a user may call, even without a grant.
owned_tool_finders: list[Callable[[User], Iterable[str]]] = []


def hash_api_key(key: str) -> str:
    return sha256(key.encode()).hexdigest()


def list_scopable_tools(user: User) -> list[str]:
    tools = {tool.name for tool in list_granted_objects(Tool, user)}
    return sorted(tools.union(*(find(user) for find in owned_tool_finders)))


@transaction.atomic
def create_api_key(
    user: User,
    actor: Actor,
    *,
    name: str = "",
    tools: Iterable[str] | None = None,
    for_mcp: bool = False,
) -> str:
    """Create and return an API key. Only its hash is stored, so it cannot be shown again."""
    if is_external_user(user):
        raise Denied(_("Outside users cannot have API keys. They use their issuer's tokens."))
    if scope := make_tool_scope(tools):
        available = list_scopable_tools(user)
        for tool in sorted(scope.difference(available)):
            raise Invalid(
                _("This user has no tool named “%s”.") % tool
                + f" {format_name_suggestions(tool, available)}"
            )
    key = MCP_PREFIX * for_mcp + token_hex(32)
    fields = {"name": name, "starts_with": key[:8], "tools": serialize_scope(scope)}
    ApiKey.objects.create(user=user, digest=hash_api_key(key), **fields)
    recording.record_entry(Action.KEY_CREATED, actor, user, details=fields)
    return key


@transaction.atomic
def revoke_api_key(key: ApiKey, actor: Actor) -> None:
    recording.record_entry(Action.RECORD_DELETED, actor, key)
    key.delete()


@CompiledQuery
def query_key_and_user(digest: Any) -> QuerySet[ApiKey, Any]:
    keys = ApiKey.objects.filter(digest=digest, user__is_active=True)
    return keys.values_list("tools", "used_on", *(f"user__{name}" for name in USER_FIELDS))


class ApiKeyAuthentication(TokenAuthentication):
    """Also restricts scoped keys' routes, because a view could override a permission class."""

    keyword = "Bearer"
    entry_point = EntryPoint.API
    accepts_mcp_keys = False

    def authenticate(self, request: Any) -> tuple[User, Principal] | None:
        result = super().authenticate(request)
        is_scoped = result and result[1].scope is not None
        if is_scoped and not SCOPED_KEY_ROUTES.fullmatch(request.path_info):
            raise PermissionDenied(_("This key is limited to some tools, so this route is denied."))
        return result

    def authenticate_credentials(self, key: str) -> tuple[User, Principal]:
        # A language model holds an MCP key. On other routes it could use the key to approve its own
        # calls.
        if key.startswith(MCP_PREFIX) and not self.accepts_mcp_keys:
            raise AuthenticationFailed(_("This key is for an MCP client. It works only on /mcp."))
        digest = hash_api_key(key)
        for tools, used_on, *values in query_key_and_user(digest):
            if used_on != (today := timezone.now().date()):
                ApiKey.objects.filter(digest=digest).update(used_on=today)
            user = User.from_db(DEFAULT_DB_ALIAS, USER_FIELDS, values)
            return user, Principal(user, make_tool_scope(tools))
        raise AuthenticationFailed(_("This API key is invalid or has been revoked."))


class McpKeyAuthentication(ApiKeyAuthentication):
    accepts_mcp_keys = True


class ApiKeyScheme(OpenApiAuthenticationExtension):
    target_class = ApiKeyAuthentication
    name = "apiKey"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}
