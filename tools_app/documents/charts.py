from collections.abc import Sequence
from decimal import Decimal
from typing import Any, Literal

from django.utils.translation import gettext as _

from tools_app.definitions.outputs import Output
from tools_app.exceptions import Invalid
from tools_app.json_values import to_json_value

ChartType = Literal["bar", "line", "pie"]

MAX_POINTS = {"bar": 200, "line": 2000, "pie": 12}
MAX_SERIES = 12


class Chart(Output):
    chart: ChartType
    title: str
    labels: list[str]
    series: list[tuple[str, list[float | None]]]

    def format_for_model(self) -> str:
        return "The user can now see the chart."


def build_chart(chart_type: ChartType, title: str, points: Sequence[tuple[Any, Any, Any]]) -> Chart:
    """Build a chart from (label, series name, value) `points`, preserving their order.

    A duplicate label within a series raises `Invalid`; values are never summed implicitly.
    """
    series: dict[str, dict[str, float | None]] = {}
    labels: dict[str, None] = {}
    for label, name, value in points:
        label, values_by_label = format_label(label), series.setdefault(format_label(name), {})
        if label in values_by_label:
            raise Invalid(
                _("x has duplicate values. Sum them with aggregate_records, or set series.")
            )
        if not isinstance(value, int | float | Decimal | None):
            raise Invalid(_("Each y must be a column of numbers."))
        values_by_label[label] = (
            float(value) if value is not None and Decimal(value).is_finite() else None
        )
        labels[label] = None
    if not labels:
        raise Invalid(_("The result has no rows to chart."))
    if len(labels) > MAX_POINTS[chart_type] or len(series) > MAX_SERIES:
        raise build_size_error(chart_type)
    values = [
        (name, [values_by_label.get(label) for label in labels])
        for name, values_by_label in series.items()
    ]
    if chart_type == "pie" and (len(values) > 1 or any((value or 0) < 0 for value in values[0][1])):
        raise Invalid(_("A pie chart needs one series with no negative values. Use a bar chart."))
    return Chart(chart=chart_type, title=title, labels=list(labels), series=values)


def build_size_error(chart_type: ChartType) -> Invalid:
    return Invalid(
        _("The limit is %(points)d x values and %(series)d series. Group the rows, or set first.")
        % {"points": MAX_POINTS[chart_type], "series": MAX_SERIES}
    )


def format_label(value: Any) -> str:
    return "—" if value is None else str(to_json_value(value))
