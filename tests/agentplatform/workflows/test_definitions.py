from datetime import UTC, datetime, time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentplatform.workflows import step_arguments
from agentplatform.workflows.definitions import StepDefinition, escape_reference
from agentplatform.workflows.models import Schedule
from tools_app.exceptions import Invalid

STRINGS = st.text() | st.sampled_from(
    ["007", "12", "true", "NaN", " a", "$a", "$$", '"', "a=b", ""]
)
SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
)
VALUES = st.recursive(
    SCALARS | STRINGS,
    lambda inner: st.lists(inner) | st.dictionaries(STRINGS | st.just("key"), inner),
    max_leaves=10,
)


@given(st.dictionaries(st.sampled_from(["a", "b_c", "名"]), VALUES))
def test_arguments_round_trip_through_a_step(arguments):
    text = step_arguments.format_arguments(step_arguments.map_strings(arguments, escape_reference))
    assert (
        StepDefinition.model_construct(tool="calculate", arguments=text).resolve_arguments(None, {})
        == arguments
    )


@given(st.text('ab.1 =\n[]{}"'))
def test_arbitrary_text_is_parsed_or_raises_invalid(text):
    try:
        assert isinstance(step_arguments.parse_arguments(text), dict)
    except Invalid as error:
        assert str(error)


@pytest.mark.parametrize("text", ["a = 1\na = 2", "a = 1\na.b = 2", "a.1 = x\na.b = y", "a"])
def test_conflicting_or_malformed_lines_are_rejected(text):
    with pytest.raises(Invalid):
        step_arguments.parse_arguments(text)


@pytest.mark.parametrize(
    ("every", "day", "zone", "after", "expected"),
    [
        ("month", 31, "Asia/Shanghai", "2027-02-01 00:00", "2027-02-27 18:30"),
        ("week", 1, "UTC", "2027-01-04 02:30", "2027-01-11 02:30"),
        ("day", 1, "Europe/Berlin", "2027-03-27 12:00", "2027-03-28 01:30"),  # DST skips 02:30.
        ("day", 1, "Europe/Berlin", "2027-10-31 00:30", "2027-11-01 01:30"),  # DST repeats 02:30.
    ],
)
def test_next_run_time_handles_short_months_and_dst(every, day, zone, after, expected):
    after, expected = (datetime.fromisoformat(t).replace(tzinfo=UTC) for t in (after, expected))
    assert (
        Schedule(every=every, day=day, time=time(2, 30), zone=zone).get_next_run_time(after)
        == expected
    )
