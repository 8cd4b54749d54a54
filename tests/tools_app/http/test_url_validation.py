"""Unit tests of URL validation. They make no network connections."""

import posixpath
from urllib.parse import unquote

import httpx2
import pytest
from django.core.exceptions import ValidationError
from hypothesis import given
from hypothesis import strategies as st

from tools_app.exceptions import Invalid
from tools_app.http.models import Argument, Operation
from tools_app.http.url_validation import (
    build_url,
    parse_next_link_query,
    validate_base_url,
    validate_path,
)

BASE_URL = "https://crm.example.com/api"
URL_FRAGMENTS = [
    *"./\\%?#;@:&= \t\n\0a{}。／",
    "..",
    "%2e",
    "%2F",
    "%252e",
    "//",
    "other.example",
    "{b}",
]
url_like_text = st.lists(st.sampled_from(URL_FRAGMENTS), max_size=5).map("".join) | st.text(
    max_size=8
)


@given(url_like_text, url_like_text | st.just("x"))
def test_path_argument_cannot_change_host_or_escape_its_segment(a, b):
    try:
        url = httpx2.URL(build_url(BASE_URL, "/things/{a}/notes/{b}", {"a": a, "b": b}))
    except Invalid:
        return
    assert (url.scheme, url.netloc) == ("https", b"crm.example.com")
    assert not (url.query or url.fragment or url.userinfo)
    double_decoded_path = posixpath.normpath(unquote(unquote(url.path)).replace("\\", "/"))
    assert double_decoded_path.split("/") == ["", "api", "things", a, "notes", b]


@given(
    st.sampled_from(["", "/", "//", "https://crm.example.com", BASE_URL, f"{BASE_URL}/things"]),
    url_like_text,
)
def test_next_link_is_accepted_only_for_the_same_host_and_path(prefix, suffix):
    link = f"{prefix}{suffix}?page=2"
    if (
        parse_next_link_query(f"{BASE_URL}/things", link) is not None
        and link.isprintable()
        and " " not in link
    ):
        target = httpx2.URL(f"{BASE_URL}/things").join(link)
        assert (target.host, target.path.rstrip("/")) == ("crm.example.com", "/api/things")


def test_valid_ids_and_links_are_accepted():
    assert build_url(BASE_URL, "/t/{id}", {"id": "a.b@c"}) == f"{BASE_URL}/t/a.b%40c"
    for link in ["?page=2", "things/?page=2", "https://CRM.example.com:443/api/things?page=2"]:
        assert parse_next_link_query(f"{BASE_URL}/things", link) == {"page": ["2"]}


@pytest.mark.parametrize(
    ("validate", "text"),
    [
        *((validate_path, p) for p in ["x", "@other.example", "/a/../b", "/%2e%2e", "/a?b", "/{a"]),
        *(
            (validate_base_url, a)
            for a in ["ftp://a", "https://u:p@a", "https://a?k", "http://a:x"]
        ),
    ],
)
def test_invalid_path_or_base_url_is_rejected(validate, text):
    with pytest.raises(ValidationError):
        validate(text)


@pytest.mark.parametrize(
    ("name", "location"), [("owner", "body"), ("Owner.ID", "body"), ("owner.id", "query")]
)
def test_model_argument_cannot_overlap_an_attribute_argument(name, location):
    attribute_argument = Argument(name="owner.id", place="body", source="attribute", value="id")
    with pytest.raises(ValidationError, match="overlaps"):
        Operation(method="POST").validate_arguments(
            [attribute_argument, Argument(name=name, place=location)]
        )
