"""Helpers shared by the REST API views."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any
from uuid import NAMESPACE_URL, UUID, uuid5

from django.contrib.auth.models import User
from django.core.exceptions import ObjectDoesNotExist, RequestDataTooBig
from django.http import HttpResponse
from django.utils import translation
from django.utils.translation import gettext as _
from drf_spectacular.utils import OpenApiParameter
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from rest_framework import exceptions, views
from rest_framework.request import Request
from rest_framework.response import Response

from agentplatform.core.error_messages import format_validation_error
from agentplatform.core.event_loop import start_task_threadsafe
from agentplatform.core.exceptions import ApplicationError
from audit_app.actions import EntryPoint
from audit_app.recording import Actor
from tools_app.access.principal import Principal, serialize_scope


class ErrorResponse(BaseModel):
    detail: str


IDEMPOTENCY_KEY = OpenApiParameter(
    "Idempotency-Key", str, "header", description="A retry returns the original result."
)


def make_api_error(
    status: int, detail: object, retry_after: int | None = None
) -> exceptions.APIException:
    error: Any = exceptions.APIException(str(detail))
    error.status_code, error.wait = status, retry_after
    return error


def get_idempotent_id(request: Request) -> UUID | None:
    """Derive the id of the object to create from the Idempotency-Key header, if there is one.

    A retry gets the same id, so it cannot create a duplicate.
    """
    key = request.headers.get("Idempotency-Key")
    if not key:
        return None
    # Include the API key's scope, or a restricted key could replay the response to a broader key.
    principal = get_request_principal(request)
    return uuid5(NAMESPACE_URL, f"{principal.user.pk} {serialize_scope(principal.scope)} {key}")


def make_key_reused_error() -> exceptions.APIException:
    return make_api_error(422, _("That Idempotency-Key was used for a different request."))


def require_permission(request: Request, permission: str) -> Actor:
    if not request.user.has_perm(permission):
        raise exceptions.PermissionDenied
    return Actor.for_user(request.user, get_entry_point(request))


class DeferredResponse(HttpResponse):
    """A JSON response whose body is awaited on the event loop, so that it occupies no thread."""

    def __init__(self, get_data: Callable[[], Awaitable[Any]]) -> None:
        super().__init__(content_type="application/json")
        self.get_data = get_data
        self.language = str(translation.get_language())

    async def resolve_content(self) -> None:
        translation.activate(self.language)
        self.content = to_json(await self.get_data())
        self["Content-Length"] = len(self.content)


def build_async_response(
    request: Request, get_data: Callable[[], Coroutine[Any, Any, Any]]
) -> HttpResponse:
    """Return a JSON response with the result of `get_data`, which runs on the event loop.

    `PooledHandler` awaits it without a thread. Under any other handler, such as that of Django's
    test client, this thread waits.
    """
    if getattr(request, "supports_deferred_response", False):
        return DeferredResponse(get_data)
    return Response(start_task_threadsafe(get_data()).result())


def handle_exception(error: Exception, context: dict[str, Any]) -> Response | None:
    if isinstance(error, ObjectDoesNotExist):
        error = exceptions.NotFound()
    elif isinstance(error, RequestDataTooBig):
        error = make_api_error(413, _("The body is too large."))
    elif isinstance(error, ApplicationError) and error.http_status:
        error = make_api_error(error.http_status, error, error.retry_after)
    return views.exception_handler(error, context)


def parse_body[M: BaseModel](request: Request, model: type[M]) -> M:
    try:
        return model.model_validate(request.data or {})
    except ValidationError as error:
        raise exceptions.ParseError(format_validation_error(error)) from None


def get_request_principal(request: Request) -> Principal:
    assert isinstance(request.auth, Principal)
    return request.auth


def get_request_user(request: Request) -> User:
    return get_request_principal(request).user


def get_entry_point(request: Request) -> EntryPoint:
    return getattr(request.successful_authenticator, "entry_point", EntryPoint.CHAT)
