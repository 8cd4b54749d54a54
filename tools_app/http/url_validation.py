"""URL validation. Arguments and responses cannot change the configured base URL or path."""

import re
from urllib.parse import parse_qs, quote, unquote, urljoin, urlsplit

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from agentplatform.core.http_client import validate_http_url
from tools_app.exceptions import Invalid

PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")
# Percent-encoding these is not enough: proxies and servers decode a path, some twice, before
# routing it.
UNSAFE_PATH_SEGMENT = re.compile(r"[/\\%?#;]|\A[.\s]*\Z")
HEADER_NAME = re.compile(r"[A-Za-z0-9_-]+")
FRAMING_HEADERS = {"host", "content-length", "transfer-encoding", "connection", "upgrade"}
DEFAULT_PORTS = {"http": 80, "https": 443}


def validate_base_url(url: str) -> None:
    validate_http_url(url)
    if re.search(r"[\s?#@\\{}]", url):
        raise ValidationError(
            _("Enter a URL like https://crm.example.com/api, with no query string.")
        )


def validate_path(path: str) -> None:
    literal = PLACEHOLDER.sub("x", path)
    dot_segments = {".", ".."} & set(unquote(literal).split("/"))
    if dot_segments or not re.fullmatch(r"/[^\s?#\\{}]*", literal):
        raise ValidationError(
            _("Enter a path like /customers/{id}. Add query parameters under Arguments.")
        )


def validate_header_name(name: str) -> None:
    if not HEADER_NAME.fullmatch(name) or name.lower() in FRAMING_HEADERS:
        raise ValidationError(_("This header name is invalid or reserved."))


def build_url(base_url: str, path: str, values: dict[str, str]) -> str:
    def encode_segment(placeholder: re.Match[str]) -> str:
        value = values.get(placeholder[1], "")
        if UNSAFE_PATH_SEGMENT.search(value) or not value.isprintable():
            raise Invalid(
                _("%s must be a single path segment, with no slash, percent sign, ?, # or ;.")
                % placeholder[1]
            )
        return quote(value, safe="")

    return base_url.rstrip("/") + PLACEHOLDER.sub(encode_segment, path)


def normalize_url(url: str) -> tuple[str, str, int | None, str]:
    parts = urlsplit(url)
    port = parts.port or DEFAULT_PORTS.get(parts.scheme)
    return parts.scheme, parts.hostname or "", port, unquote(parts.path).rstrip("/")


def parse_next_link_query(url: str, link: str) -> dict[str, list[str]] | None:
    """Return the query parameters of a next-page `link`; no other part of it is used.

    Return None if its scheme, host, port or path differs from that of `url`.
    """
    try:
        target = urljoin(url, link)
        if normalize_url(target) == normalize_url(url):
            return parse_qs(urlsplit(target).query, keep_blank_values=True)
    except ValueError:
        pass
    return None
