"""Approval cards for email batches. The query count does not depend on the number of cards."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from django.core.paginator import Paginator
from django.db.models import Count, F, Prefetch, QuerySet, Window
from django.db.models.functions import RowNumber
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from templates_app.layouts import PublishedLayout
from templates_app.models import StoredFile
from tools_app.definitions.effects import Card
from tools_app.definitions.outputs import FileLink
from tools_app.json_values import format_truncated_list
from tools_app.mail.message_builder import MessageBuilder, get_document_versions
from tools_app.mail.models import (
    FAILURE_STATES,
    IN_PROGRESS_STATES,
    DeliveryStatus,
    EmailBatch,
    OutboxMessage,
)
from tools_app.mail.smtp import get_current_account

PAGE_SIZE = 10  # Previews per page, and addresses per list.
UNDELIVERED_STATES = {*FAILURE_STATES, DeliveryStatus.BOUNCED}

Counts = Counter[str]


def build_batch_cards(batch_ids: Sequence[int], page: int, search: str) -> list[Card]:
    files = Prefetch("files", StoredFile.objects.order_by("name"))
    batches = (
        EmailBatch.objects.select_related("version", "layout")
        .prefetch_related(files)
        .in_bulk(batch_ids)
    )
    messages = (
        OutboxMessage.objects.filter(mailing__in=batch_ids)
        .exclude(state=DeliveryStatus.EXCLUDED)
        .order_by("id")
    )
    state_counts, variant_counts = count_messages(messages)
    first_messages = (
        get_first_messages(messages, "mailing")
        if batch_ids[1:]
        else {batch_ids[0]: list(messages[:PAGE_SIZE])}
    )
    has_failures = any(UNDELIVERED_STATES & counts.keys() for counts in state_counts.values())
    failed = messages.filter(state__in=UNDELIVERED_STATES)
    undelivered = get_first_messages(failed, "mailing", "state") if has_failures else {}
    versions = get_document_versions(*batches.values())
    get_layout, get_account = cache(PublishedLayout.from_version), cache(get_current_account)

    def build_card(batch: EmailBatch) -> Card:
        progress, page_messages = state_counts[batch.pk], first_messages[batch.pk]
        total = progress.total()
        fields = build_card_fields(
            batch, format_addresses(page_messages, total), variant_counts[batch.pk]
        )
        for state in progress.keys() & UNDELIVERED_STATES:
            state_messages = [item for item in undelivered[batch.pk] if item.state == state]
            fields[str(DeliveryStatus(state).label)] = format_addresses(
                state_messages, progress[state]
            )
        paginator: Paginator[Any] = Paginator(range(total), PAGE_SIZE)
        if search or page != 1:
            matches = messages.filter(mailing=batch, shown_address__icontains=search)
            paginator = Paginator(matches, PAGE_SIZE)
            page_messages = list(paginator.get_page(page))
        warning = _("No mail account is set up: the emails will stay in the outbox, undelivered.")
        return Card(
            title=ngettext("Send %d email", "Send %d emails", total) % total,
            facts={name: value for name, value in fields.items() if value},
            warnings=[warning] if DeliveryStatus.HELD in progress and get_account() is None else [],
            previews=list(
                map(MessageBuilder(batch, versions, get_layout).build_preview, page_messages)
            ),
            pages=paginator.num_pages,
            files=list(map(FileLink.from_stored_file, batch.files.all())),
            progress=progress,
            in_progress=any(state in progress for state in IN_PROGRESS_STATES),
        )

    return [build_card(batches[item]) for item in batch_ids]


def count_messages(
    messages: QuerySet[OutboxMessage],
) -> tuple[Mapping[int, Counts], Mapping[int, Counts]]:
    """Return the message counts by state and by variant, each keyed by batch id."""
    state_counts = defaultdict[int, Counts](Counter)
    variant_counts = defaultdict[int, Counts](Counter)
    groups = messages.order_by().values_list("mailing", "state", "variant").annotate(Count("id"))
    for batch_id, state, variant, count in groups:
        state_counts[batch_id][state] += count
        variant_counts[batch_id][variant] += count
    return state_counts, variant_counts


def get_first_messages(
    messages: QuerySet[OutboxMessage], *partition_fields: str
) -> Mapping[int, list[OutboxMessage]]:
    """Return the first PAGE_SIZE messages of each `partition_fields` group, keyed by batch id."""
    row_number = Window(RowNumber(), partition_by=list(map(F, partition_fields)), order_by="id")
    first_ids = (
        messages.annotate(row_number=row_number).filter(row_number__lte=PAGE_SIZE).values("pk")
    )
    messages_by_batch = defaultdict(list)
    for message in OutboxMessage.objects.filter(pk__in=first_ids).order_by("id"):
        messages_by_batch[message.mailing_id].append(message)
    return messages_by_batch


def build_card_fields(batch: EmailBatch, addresses: str, variant_counts: Counts) -> dict[str, str]:
    fields = {
        _("Template"): str(batch.version),
        _("To"): addresses,
        _("Cc"): ", ".join(batch.cc),
        _("Reply to"): batch.reply_to,
    }
    if batch.version.content["variants"]:
        original = _("original")
        counts = (f"{name or original}: {count}" for name, count in sorted(variant_counts.items()))
        fields[_("Variants")] = ", ".join(counts)
    return fields


def format_addresses(messages: list[OutboxMessage], total_count: int) -> str:
    return format_truncated_list(
        [message.shown_address for message in messages], PAGE_SIZE, total_count
    )
