import time
from datetime import timedelta

import pytest
from django.utils.http import http_date

from agentplatform.core.backoff import Backoff, parse_retry_after


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("2", 2),
        ("0.5", 0.5),
        ("9" * 400, 1e9),
        ("Sun Nov  6 08:49:37 1994", 0),
        ("", None),
        ("-1", None),
        ("nan", None),
    ],
)
def test_retry_after_is_parsed(header, expected):
    assert parse_retry_after(header) == expected


def test_retry_after_date_is_relative_to_now():
    assert parse_retry_after(http_date(time.time() + 60)) == pytest.approx(60, abs=5)


def test_delays_follow_the_sequence_within_the_jitter_range():
    assert Backoff((10, 60)).get_delay(2) == timedelta(seconds=60)
    first, second = Backoff((10, 60), jitter_range=(1, 1.5))
    assert 10 <= first <= 15 and 60 <= second <= 90
