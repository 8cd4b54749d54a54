"""The REST API's JSON parser, renderer and content negotiation."""

from typing import Any

from django.utils.translation import gettext as _
from pydantic_core import from_json, to_json
from rest_framework import exceptions
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.renderers import BaseRenderer


class JsonParser(BaseParser):
    media_type = "application/json"

    def parse(self, stream: Any, media_type: Any = None, parser_context: Any = None) -> Any:
        try:
            # Read `body` instead of `stream`, because only `body` enforces
            # DATA_UPLOAD_MAX_MEMORY_SIZE.
            return from_json(
                parser_context["request"].body.decode("utf-8-sig"), allow_inf_nan=False
            )
        except ValueError as error:
            raise exceptions.ParseError(_("The body is not valid JSON: %s") % error) from None


class JsonRenderer(BaseRenderer):
    media_type = "application/json"
    format = "json"
    charset = None

    def render(self, data: Any, media_type: Any = None, renderer_context: Any = None) -> bytes:
        return b"" if data is None else to_json(data)


class FirstRendererNegotiation(DefaultContentNegotiation):
    """Ignores Accept, so that clients that request `text/event-stream` or a PDF get JSON errors."""

    def select_renderer(self, request: Any, renderers: Any, format_suffix: Any = None) -> Any:
        return renderers[0], renderers[0].media_type
