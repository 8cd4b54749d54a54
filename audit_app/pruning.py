"""Deletes the oldest blocks of the hash chain together with their entries.

Each deletion is recorded in a new signed block, so it cannot be forged without SECRET_KEY. Only
verified blocks are deleted, and their age comes from the signed block timestamp, so backdating rows
cannot cause early pruning.
"""

from contextlib import suppress
from datetime import datetime
from functools import partial

from django.db import IntegrityError, transaction

from audit_app import hash_chain, recording
from audit_app.actions import Action
from audit_app.models import AuditEntry, ChainBlock, Flag
from audit_app.recording import Actor
from audit_app.verification import iter_verified_blocks, retry_if_pruned

DELETE_BATCH_SIZE = 2000  # On SQLite, tool calls are blocked while a batch is deleted.


def prune_entries(before: datetime) -> int:
    """Delete the entries sealed before `before`, and return their count.

    Stop at the block of the oldest flagged entry. Raise `ChainVerificationError` on tampering.
    """
    deleted_count = 0
    try:
        while blocks := retry_if_pruned(partial(list_prunable_blocks, before)):
            with suppress(IntegrityError):  # Retry if another process appended a block first.
                deleted_count += delete_blocks(blocks)
    finally:
        if deleted_count:
            details = {"what": "entries", "before": before.isoformat()}
            recording.record_entry(
                Action.PRUNED, Actor.for_system(), row_count=deleted_count, details=details
            )
    return deleted_count


def list_prunable_blocks(before: datetime, pruned_through: int) -> list[ChainBlock]:
    flagged_ids = set(Flag.objects.values_list("entry", flat=True))
    last_number = entry_count = 0
    for block in ChainBlock.objects.all()[: hash_chain.BLOCKS_PER_PAGE]:
        if (
            block.at >= before
            or entry_count >= DELETE_BATCH_SIZE
            or flagged_ids & dict(block.entries).keys()
        ):
            break
        last_number, entry_count = block.number, entry_count + len(block.entries)
    return list(
        iter_verified_blocks(ChainBlock.objects.filter(number__lte=last_number), pruned_through)
    )


@transaction.atomic
def delete_blocks(blocks: list[ChainBlock]) -> int:
    hash_chain.append_block(ChainBlock.objects.last(), [], pruned_through=blocks[-1].number)
    ChainBlock.objects.filter(number__lte=blocks[-1].number).delete()
    entry_ids = [pk for block in blocks for pk, _fingerprint in block.entries]
    return AuditEntry._base_manager.filter(pk__in=entry_ids).only("id").delete()[0]
