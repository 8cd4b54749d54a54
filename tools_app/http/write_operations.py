"""Run a write operation: freeze the request as an effect, then send it once after approval."""

from contextlib import suppress
from typing import Any
from uuid import UUID, uuid4

from django.utils.translation import gettext as _

from tools_app.access.caller import Caller
from tools_app.definitions.effects import Card, Effect
from tools_app.exceptions import ToolError, ToolTimeoutError
from tools_app.execution.calls import OUTCOME_UNKNOWN_MESSAGE
from tools_app.http.argument_types import format_value
from tools_app.http.client import call_api, get_deadline
from tools_app.http.credentials import copy_with_header
from tools_app.http.models import ArgumentSource, Operation
from tools_app.http.request_builder import Request, build_argument_values, build_request
from tools_app.http.response_extraction import evaluate_expression, extract_record, parse_field_list
from tools_app.http.transport import InvalidResponseError, UpstreamFailureError


class HttpWriteEffect(Effect, frozen=True):
    tool: str
    arguments: dict[str, Any]
    request: Request
    idempotency_key: UUID
    title: str
    # A list of pairs, because PostgreSQL's jsonb does not preserve key order.
    facts: list[tuple[str, str]]
    warnings: list[str]

    def card(self) -> Card:
        return Card(title=self.title, facts=dict(self.facts), warnings=self.warnings)

    def get_approval_terms(self) -> Any:
        # idempotency_key is random, so a standing approval that included it would never match.
        return self.model_dump(mode="json", exclude={"idempotency_key"})

    def commit(self, caller: Caller) -> Any:
        operation = Operation.objects.select_related("connection").get(tool__name=self.tool)
        # The URL or the caller's attributes may have changed since the effect was prepared.
        values, _notes = build_argument_values(operation, caller, self.arguments)
        if build_request(operation, values) != self.request:
            raise ToolError(
                _("The tool or the user's attributes have changed, so nothing was sent. Ask again.")
            )
        connection = operation.connection
        request = copy_with_header(
            self.request, connection.idempotency_header, str(self.idempotency_key)
        )
        try:
            response = call_api(connection, request, get_deadline(operation), retry=False)
        except (UpstreamFailureError, ToolTimeoutError, InvalidResponseError) as error:
            raise type(error)(f"{error} {OUTCOME_UNKNOWN_MESSAGE}") from None
        # The write succeeded, so a response that cannot be parsed must not fail the call.
        with suppress(ToolError):
            if fields := parse_field_list(operation.fields):
                value = evaluate_expression(operation.rows_at or "@", response.data)
                if isinstance(value, list):
                    return [extract_record(item, fields) for item in value[: operation.max_rows]]
                if value is not None:
                    return extract_record(value, fields)
        return _("Done.")


def prepare_write(
    operation: Operation, caller: Caller, arguments: dict[str, Any]
) -> HttpWriteEffect:
    values, notes = build_argument_values(operation, caller, arguments)
    request = build_request(operation, values)
    card_rows = [
        (
            argument.key
            if argument.source == ArgumentSource.MODEL
            else f"{argument.name} ({get_source_label(argument.source)})",
            text,
        )
        for argument, text in zip(values, map(format_value, values.values()), strict=True)
    ]
    path = request.address.removeprefix(operation.connection.base_url.rstrip("/"))
    return HttpWriteEffect(
        tool=operation.name,
        arguments=arguments,
        request=request,
        idempotency_key=uuid4(),
        title=f"{operation.connection}: {operation.description}",
        facts=[*card_rows, (_("Sent as"), f"{request.method} {path}")],
        warnings=notes,
    )


def get_source_label(source: str) -> str:
    return _("requester's attribute") if source == ArgumentSource.ATTRIBUTE else _("fixed")
