from itertools import product

import pytest

from templates_app.engine import register
from templates_app.validation import find_template_errors

SAMPLES = "name = Acme\r\n\r\n金额＝12.5\nrows.due = 3 | 4"


def test_valid_template_has_no_errors():
    html = (
        '<style>p{a:{b}}</style>${name} ${ 金额|floatformat:2 } {{ table }} {{ rows|total:"due" }}'
    )
    assert find_template_errors({"html": html}, SAMPLES) == {}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ nmae }}", "“nmae” has no sample"),
        ("{% if name == 'x' %}${ nmae }{% endif %}", "“nmae” has no sample"),
        ("{% for row in rows %}{{ row.dew }}{% endfor %}", "“row.dew” has no sample"),
        ('{{ rows|total:"dew" }}', "“dew” has no sample"),
        ('{% if rows|total:"dew" > 5 %}Large{% endif %}', "“dew” has no sample"),
        ("{{ name }", "not closed"),
        ("{% endif %}", "endif"),
    ],
)
def test_error_message_includes_line_number(source, expected):
    error = find_template_errors({"html": f"Hello\n{source}"}, SAMPLES)["html"]
    assert error.startswith("Line 2: ") and expected in error


def test_validation_does_not_raise_for_any_filter_and_value():
    samples = "name = {x}\nowed = 12.50\nday = 2026-03-02\nrows.amount = 1 | 2"
    values = ["name", "owed", "day", "rows", "rows.0", "table", "name.format"]
    arguments = ["", ":1", ':"H"', ":rows", ":day"]
    sources = [
        f"{{{{ {value}|{name}{argument} }}}}"
        for value, name, argument in product(values, register.filters, arguments)
    ]
    errors = find_template_errors({source: source for source in sources}, samples)
    assert "wrong type" in errors["{{ rows.0|first }}"]
    assert "{{ name|upper }}" not in errors
