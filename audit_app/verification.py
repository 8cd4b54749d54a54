"""Verifies audit entries against the hash chain, and the chain's signatures against SECRET_KEY."""

from collections.abc import Callable, Iterator

from django.db.models import Count, QuerySet
from django.utils.translation import gettext as _

from audit_app.hash_chain import compute_fingerprints, has_valid_signature, paginate_blocks
from audit_app.models import AuditEntry, ChainBlock


class ChainVerificationError(Exception):
    """The message describes the first inconsistency found."""


def verify_chain(saved_head: str = "") -> int:
    """Return the number of sealed entries, or raise `ChainVerificationError`."""
    return retry_if_pruned(
        lambda pruned_through: verify_remaining_blocks(pruned_through, saved_head)
    )


def get_last_pruned_number() -> int:
    block = ChainBlock.objects.filter(pruned_through__gt=0).order_by("pruned_through").last()
    if block and not has_valid_signature(block):
        raise make_invalid_block_error(block, block.number)
    return block.pruned_through if block else 0


def retry_if_pruned[T](check: Callable[[int], T]) -> T:
    """Call `check` with the last pruned block number. Retry if it fails and that number changed."""
    while True:
        pruned_through = get_last_pruned_number()
        try:
            return check(pruned_through)
        except ChainVerificationError:
            if get_last_pruned_number() == pruned_through:
                raise


def verify_remaining_blocks(pruned_through: int, saved_head: str) -> int:
    sealed_counts = AuditEntry.objects.exclude(seal=None).values_list("seal").annotate(Count("id"))
    counts_by_block, entry_count = dict(sealed_counts), 0
    for block in iter_verified_blocks(ChainBlock.objects.all(), pruned_through):
        entry_count += len(block.entries)
        if counts_by_block.pop(block.number, 0) > len(block.entries):
            raise make_unchained_entry_error(AuditEntry.objects.filter(seal=block.number), block)
    if counts_by_block:
        raise make_unchained_entry_error(AuditEntry.objects.filter(seal=min(counts_by_block)))
    if saved_head:
        verify_saved_head(saved_head, pruned_through)
    return entry_count


def iter_verified_blocks(blocks: QuerySet[ChainBlock], pruned_through: int) -> Iterator[ChainBlock]:
    """Yield the blocks after number `pruned_through`, each once it and its entries are verified."""
    previous_block = None
    for page in paginate_blocks(blocks):
        entry_ids = [
            pk for block in filter(has_valid_signature, page) for pk, _fingerprint in block.entries
        ]
        id_range = min(entry_ids, default=0), max(entry_ids, default=0)
        actual_fingerprints = compute_fingerprints(AuditEntry.objects.filter(pk__range=id_range))
        for block in page:
            expected_number = (previous_block.number if previous_block else pruned_through) + 1
            is_linked = block.number == expected_number and (
                previous_block is None or block.previous == previous_block.digest
            )
            if not (is_linked and has_valid_signature(block)):
                raise make_invalid_block_error(block, expected_number)
            for pk, fingerprint in block.entries:
                if pk not in actual_fingerprints:
                    raise ChainVerificationError(_("Entry %d was deleted.") % pk)
                if actual_fingerprints[pk] != fingerprint:
                    raise ChainVerificationError(_("Entry %d was changed.") % pk)
            yield block
            previous_block = block


def make_invalid_block_error(block: ChainBlock, expected_number: int) -> ChainVerificationError:
    if block.number > expected_number:
        message = _("Seal %(seal)d was deleted. The chain continues at entry %(entry)s.")
    elif has_valid_signature(block):
        message = _("Seal %(seal)d, at entry %(entry)s, does not link to the previous seal.")
    else:
        message = _(
            "Seal %(seal)d, at entry %(entry)s, was changed or signed with another secret key."
        )
    entry = AuditEntry.objects.filter(seal__gte=block.number).order_by("id").first()
    params = {"seal": min(expected_number, block.number), "entry": entry.pk if entry else "-"}
    return ChainVerificationError(message % params)


def make_unchained_entry_error(
    entries: QuerySet[AuditEntry], block: ChainBlock | None = None
) -> ChainVerificationError:
    unchained_entry = entries.exclude(pk__in=dict(block.entries) if block else []).earliest("id")
    return ChainVerificationError(
        _("Entry %d is marked as sealed, but is not in the chain.") % unchained_entry.pk
    )


def verify_saved_head(saved_head: str, pruned_through: int) -> None:
    number = int(saved_head.partition(":")[0])
    if number <= pruned_through:
        raise ChainVerificationError(
            _("The saved head has been pruned. Pass a more recent --head.")
        )
    if str(ChainBlock.objects.filter(number=number).first()) != saved_head:
        raise ChainVerificationError(
            _("Saved head not found: the chain was truncated or rewritten.")
        )
