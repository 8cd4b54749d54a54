"""Leases on rows in progress: the one way in which the site detects that a process has died.

A process keeps moving the expiry time of each row that it works on into the future. A periodic task
recovers the rows whose time has passed.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import cache
from typing import Any

from django import db
from django.db.models import Model, QuerySet
from django.utils import timezone

RENEWAL_INTERVAL_SECONDS = 5
LEASE_DURATION = timedelta(seconds=20)

_leases: list[Lease[Any]] = []


def get_lease_expiry() -> datetime:
    return timezone.now() + LEASE_DURATION


class Lease[M: Model]:
    """Leases the rows in `running_rows`, whose column `field_name` stores the expiry time."""

    def __init__(self, running_rows: QuerySet[M], field_name: str) -> None:
        self.running_rows, self.field_name = running_rows, field_name
        self.held_ids: list[Any] = []
        _leases.append(self)

    def claim_row(self, row_id: Any) -> bool:
        """Take the lease of `row_id` if it has expired. Only one concurrent caller gets True."""
        expired_row = self.filter_expired().filter(pk=row_id)
        return bool(expired_row.update(**{self.field_name: get_lease_expiry()}))

    @contextmanager
    def hold_row(self, row_id: Any) -> Iterator[None]:
        """Keep renewing the lease of `row_id` until the block exits."""
        start_renewal_thread()
        self.held_ids.append(row_id)
        try:
            yield
        finally:
            self.held_ids.remove(row_id)

    def renew_held(self) -> None:
        if held_ids := list(self.held_ids):
            held_rows = self.running_rows.filter(pk__in=held_ids)
            held_rows.update(**{self.field_name: get_lease_expiry()})

    def filter_expired(self) -> QuerySet[M]:
        return self.running_rows.filter(**{f"{self.field_name}__lte": timezone.now()})

    def get_abandoned_rows(self) -> QuerySet[M]:
        """Return the rows whose lease has expired, except those that this process still holds."""
        return self.filter_expired().exclude(pk__in=list(self.held_ids))


@cache
def start_renewal_thread() -> None:
    """Use a thread and not a periodic task, because management commands also hold leases."""
    threading.Thread(target=renew_leases, name="leases", daemon=True).start()


def renew_leases() -> None:
    while True:
        time.sleep(RENEWAL_INTERVAL_SECONDS)
        for lease in _leases:
            with suppress(db.Error):  # The next iteration retries after a database outage.
                lease.renew_held()
        db.connections.close_all()
