"""Retry delays, and the Retry-After header that overrides them."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

MAX_PARSED_SECONDS = 1e9  # A header with hundreds of digits would otherwise parse as infinity.


@dataclass(frozen=True)
class Backoff:
    """The delay before each retry. Each is multiplied by a random factor in `jitter_range`."""

    delays_seconds: tuple[float, ...]
    jitter_range: tuple[float, float] = (1, 1)

    def __iter__(self) -> Iterator[float]:
        return (delay * random.uniform(*self.jitter_range) for delay in self.delays_seconds)

    @property
    def max_retry_count(self) -> int:
        return len(self.delays_seconds)

    def get_delay(self, attempt_count: int) -> timedelta:
        """Return the delay after `attempt_count` failed attempts, from 1 to `max_retry_count`."""
        return timedelta(seconds=list(self)[attempt_count - 1])


def get_delay_from_age(age: timedelta, min_delay: timedelta) -> timedelta:
    """Return an exponential delay for work that stores its creation time but no attempt count.

    Waiting for `age` doubles the age at each attempt.
    """
    return max(age, min_delay)


def parse_retry_after(header: str) -> float | None:
    """Return the delay in seconds, or None if `header` is neither a number nor an HTTP date."""
    if re.fullmatch(r"\d+(\.\d+)?", header):
        return min(float(header), MAX_PARSED_SECONDS)
    try:
        retry_at = parsedate_to_datetime(header)
    except ValueError, OverflowError:
        return None
    # The asctime format has no time zone; HTTP dates are always in UTC.
    retry_at = retry_at.replace(tzinfo=retry_at.tzinfo or UTC)
    return max(0, (retry_at - datetime.now(UTC)).total_seconds())
