"""Seals audit entries into an HMAC-signed hash chain.

Sealing runs in the background, so that concurrent tool calls do not contend for the chain's head.
The chain is in sealing order, not id order, because PostgreSQL can commit ids out of order.
"""

from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.crypto import constant_time_compare, salted_hmac

from audit_app.models import AuditEntry, ChainBlock, compute_digest

ENTRIES_PER_BLOCK = 500
BLOCKS_PER_PAGE = 100
# Listed explicitly, because changing this list would invalidate the hash of every sealed entry.
HASHED_FIELDS = (
    *("id", "at", "action", "actor", "actor_id", "entry_point", "trace_id"),
    *("target_type", "target_id", "target", "outcome", "reason", "arguments", "sql"),
    *("row_count", "duration_ms", "details"),
)


def compute_fingerprints(entries: QuerySet[AuditEntry]) -> dict[int, str]:
    return {
        values[0]: compute_digest(values)[:32]
        for values in entries.values_list(*HASHED_FIELDS).iterator()
    }


def compute_signature(block: ChainBlock, key: str | bytes) -> str:
    return salted_hmac("audit chain", block.digest, key, algorithm="sha256").hexdigest()


def has_valid_signature(block: ChainBlock) -> bool:
    keys = [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
    return any(
        constant_time_compare(block.signature, compute_signature(block, key)) for key in keys
    )


def append_block(
    head: ChainBlock | None, entries: list[Any], pruned_through: int = 0
) -> ChainBlock:
    """Append a block after `head`. Raise `IntegrityError` if another process already did."""
    block = ChainBlock(
        number=head.number + 1 if head else 1,
        at=timezone.now(),
        previous=head.digest if head else "",
        entries=entries,
        pruned_through=pruned_through,
    )
    block.signature = compute_signature(block, settings.SECRET_KEY)
    block.save(force_insert=True)
    return block


def seal_next_block() -> bool:
    """Seal one block of entries. Return True if unsealed entries may remain."""
    # Read the head before the entries. A process that seals the same entries concurrently then
    # takes the same block number, so one of the two inserts fails.
    head = ChainBlock.objects.last()
    fingerprints = compute_fingerprints(
        AuditEntry.objects.filter(seal=None).order_by("id")[:ENTRIES_PER_BLOCK]
    )
    if not fingerprints:
        return False
    try:
        with transaction.atomic():
            block = append_block(head, list(fingerprints.items()))
            AuditEntry._base_manager.filter(pk__in=fingerprints).update(seal=block.number)
    except IntegrityError:
        return True
    return len(fingerprints) == ENTRIES_PER_BLOCK


def seal_pending_entries() -> None:
    while seal_next_block():
        pass


def paginate_blocks(blocks: QuerySet[ChainBlock]) -> Iterator[list[ChainBlock]]:
    page = list(blocks[:BLOCKS_PER_PAGE])
    while page:
        yield page
        page = list(blocks.filter(number__gt=page[-1].number)[:BLOCKS_PER_PAGE])


def rotate_signatures() -> int:
    """Sign the blocks with the current SECRET_KEY, and return how many were signed.

    Fallback keys can be removed afterwards. A block with an invalid signature is left unchanged, so
    that key rotation cannot hide tampering.
    """
    signed_count = 0
    for page in paginate_blocks(ChainBlock.objects.all()):
        valid_blocks = list(filter(has_valid_signature, page))
        for block in valid_blocks:
            block.signature = compute_signature(block, settings.SECRET_KEY)
        signed_count += ChainBlock.objects.bulk_update(valid_blocks, ["signature"])
    return signed_count
