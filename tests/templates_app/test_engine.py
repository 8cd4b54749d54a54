from contextlib import suppress
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from templates_app.engine import TemplateError
from templates_app.mail import TemplatedMail, get_template_variables


def make_content(text):
    return {"subject": "Hello", "text": text, "html": ""}


def render_text(text, **values):
    return TemplatedMail(make_content(text), values).body


def test_values_are_formatted_and_compared():
    text = (
        '{% if due > 1000 %}{{ due|floatformat:"2g" }} by {{ day }}{% endif %}{{ ps|default:"." }}'
    )
    assert (
        render_text(text, due=Decimal("1234.5"), day=date(2026, 3, 1)) == "1,234.50 by 2026-03-01."
    )
    assert get_template_variables(make_content(text)) == {"due": True, "day": True, "ps": False}


def test_loop_variables_are_not_template_variables():
    text = "{% for row in rows %}{{ forloop.counter }}{{ row.n }}{% endfor %}"
    assert get_template_variables(make_content(text)) == {"rows": True}
    assert render_text(text, rows=[{"n": "a"}, {"n": "b"}]) == "1a2b"


@pytest.mark.parametrize(
    "text",
    [
        "{{ gone }}",
        "{{ blank }}",
        "{% if gone == 1 %}x{% endif %}",
        "{% for row in rows %}{% if row.gone %}x{% endif %}{% endfor %}",
    ],
)
def test_missing_value_raises_in_output_conditions_and_loops(text):
    with pytest.raises(TemplateError, match="no value"):
        render_text(text, blank=None, rows=[{}])


@pytest.mark.parametrize(
    "text",
    [
        *("{% load static %}", "{% include 'a' %}", "{% debug %}", "{% autoescape off %}"),
        *("{{ a|safe }}", "{{ a|ljust:9 }}", "{{ a.__class__ }}", "{% if a %}", "{% if a %}" * 99),
    ],
)
def test_disallowed_syntax_is_rejected_with_line_number(text):
    with pytest.raises(TemplateError, match="Line 2"):
        render_text(f"Hello\n{text}")


def test_loop_steps_and_decimal_places_are_limited():
    with pytest.raises(TemplateError, match="loop or output limit"):
        render_text("{% for a in n %}" * 8 + "{% endfor %}" * 8, n=list(range(100)))
    with pytest.raises(TemplateError, match="places"):
        render_text("{{ n|floatformat:999999999 }}", n=1)


TOKENS = ["{{ a }}", "{{ a|", "{% if a ", "{% for b in a %}", "{% endfor %}", "{% endif %}", "}}"]
TOKENS += [" %}", "first", "join:a", "date:a", "default:b", "floatformat:a", "|", "> b", "upper"]


@given(st.lists(st.sampled_from(TOKENS), max_size=7), st.sampled_from(["<x>", ["<x>"], 1, {}]))
def test_any_template_escapes_values_or_is_rejected(tokens, value):
    with suppress(TemplateError):
        email = TemplatedMail(
            {"subject": "s", "text": "t", "html": "." + "".join(tokens)}, {"a": value}
        )
        assert "<" not in email.html
