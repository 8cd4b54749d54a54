"""A per-connection circuit breaker, so that calls fail fast while a failing API recovers."""

import time
from dataclasses import dataclass, field
from functools import lru_cache
from threading import Lock
from uuid import UUID

FAILURE_THRESHOLD = 5
RESET_TIMEOUT_SECONDS = 30


@dataclass
class CircuitBreaker:
    consecutive_failures: int = 0
    last_attempt_at: float = 0
    lock: Lock = field(default_factory=Lock)

    def allow_request(self) -> bool:
        """Return whether to send a request. While open, allow one per RESET_TIMEOUT_SECONDS."""
        with self.lock:
            if self.consecutive_failures < FAILURE_THRESHOLD:
                return True
            if is_due := time.monotonic() - self.last_attempt_at >= RESET_TIMEOUT_SECONDS:
                self.last_attempt_at = time.monotonic()
            return is_due

    def record_result(self, *, failed: bool) -> None:
        with self.lock:
            self.consecutive_failures = self.consecutive_failures + 1 if failed else 0
            self.last_attempt_at = time.monotonic()


@lru_cache(maxsize=1024)
def get_circuit_breaker(revision: UUID) -> CircuitBreaker:
    return CircuitBreaker()
