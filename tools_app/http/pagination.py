"""Iterate over a paginated list and track whether the last page was reached."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext as _

from tools_app.exceptions import ToolError
from tools_app.http.client import NotFoundError, call_api
from tools_app.http.models import ArgumentSource, Operation, PaginationStyle
from tools_app.http.request_builder import ArgumentValues, Request, build_request
from tools_app.http.response_extraction import evaluate_expression
from tools_app.http.transport import Response
from tools_app.http.url_validation import parse_next_link_query

MAX_TOTAL_BYTES = 50 * 2**20  # Summed over all pages of one tool call.


@dataclass
class PageIterator:
    """Yields each page's items. Afterwards, `is_complete` is true if no page is left unread."""

    operation: Operation
    values: ArgumentValues
    deadline: float
    max_pages: int
    total: int | None = None
    is_complete: bool = False
    warning: str = ""
    page_count: int = 0
    item_count: int = 0

    def __iter__(self) -> Iterator[list[Any]]:
        request: Request | None = build_request(self.operation, self.values)
        previous_items, total_bytes, max_page_seconds = None, 0, 0.0
        while request:
            started_at = time.monotonic()
            try:
                response = call_api(self.operation.connection, request, self.deadline, retry=True)
            except NotFoundError:
                self.is_complete = (
                    self.page_count > 0 and self.operation.paging == PaginationStyle.NUMBER
                )
                if self.is_complete:  # Some APIs return 404 for the page after the last.
                    return
                raise
            items = self.extract_items(response)
            if items and items == previous_items:
                self.warning = _("The API returned the same page twice, so paging stopped.")
                return
            previous_items, total_bytes = items, total_bytes + len(response.content)
            self.page_count += 1
            self.item_count += len(items)
            yield items
            request = self.build_next_request(request, response, items)
            max_page_seconds = max(max_page_seconds, time.monotonic() - started_at)
            is_near_deadline = time.monotonic() + 2 * max_page_seconds > self.deadline
            if (
                is_near_deadline
                or self.page_count >= self.max_pages
                or total_bytes > MAX_TOTAL_BYTES
            ):
                return

    def extract_items(self, response: Response) -> list[Any]:
        if (total := str(evaluate_expression(self.operation.total_at, response.data))).isdecimal():
            self.total = min(int(total[:19]), 2**62)
        value = evaluate_expression(self.operation.rows_at, response.data)
        if isinstance(value, list):
            return value
        if value is None and (self.page_count or self.total == 0 or response.status == 204):
            return []
        columns = list(value.values()) if isinstance(value, dict) else []
        if columns and all(
            isinstance(column, list) and len(column) == len(columns[0]) for column in columns
        ):
            return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
        # Returning [] would report a misconfigured rows_at as an empty result.
        raise ToolError(
            _("The response has no list at “%s”. Tell the user to ask an administrator.")
            % self.operation.rows_at
        )

    def build_next_request(
        self, request: Request, response: Response, items: list[Any]
    ) -> Request | None:
        operation = self.operation
        next_position = (
            evaluate_expression(operation.next_at, response.data)
            if operation.next_at
            else response.next_link
        )
        if operation.paging in (
            PaginationStyle.UNSET,
            PaginationStyle.NUMBER,
            PaginationStyle.OFFSET,
        ):
            self.is_complete = not items or self.item_count == self.total
        else:
            self.is_complete = not next_position
        if operation.paging == PaginationStyle.UNSET and not self.is_complete:
            self.warning = _(
                "This may be only the first page. An administrator must set the tool's paging."
            )
        if self.is_complete or not operation.is_paginated:
            return None
        if operation.paging == PaginationStyle.LINK:
            return self.build_link_request(request, str(next_position))
        paging_argument = next(
            argument
            for argument in operation.arguments.all()
            if argument.source == ArgumentSource.PAGING
        )
        if operation.paging == PaginationStyle.NUMBER:
            next_position = int(paging_argument.value) + self.page_count
        elif operation.paging == PaginationStyle.OFFSET:
            next_position = int(paging_argument.value) + self.item_count
        return build_request(operation, self.values | {paging_argument: next_position})

    def build_link_request(self, request: Request, link: str) -> Request | None:
        query = parse_next_link_query(request.address, link)
        if query is None:
            self.warning = _("Paging stopped: the next-page link has a different host or path.")
            return None
        # Restore the fixed and attribute arguments, so that a link cannot drop or change the
        # parameters that restrict the rows to this user.
        pinned_names = {
            argument.name for argument in self.values if argument.source != ArgumentSource.MODEL
        }
        pinned_query = {
            name: texts for name, texts in request.query.items() if name in pinned_names
        }
        return request.model_copy(update={"query": query | pinned_query})
