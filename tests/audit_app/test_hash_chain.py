"""These tests tamper through the ORM, as someone with database access but no SECRET_KEY could."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from io import StringIO
from random import Random

import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.utils import timezone

from audit_app import hash_chain, pruning, recording, verification
from audit_app.actions import Action
from audit_app.hash_chain import HASHED_FIELDS, rotate_signatures, seal_pending_entries
from audit_app.models import AuditEntry, ChainBlock
from audit_app.pruning import prune_entries
from audit_app.verification import ChainVerificationError, verify_chain
from tests.conftest import SYSTEM

pytestmark = pytest.mark.postgres

mutable_entries = AuditEntry._base_manager


@pytest.fixture(autouse=True)
def existing_user(transactional_db):
    """On a site with no users, every command creates the default roles and their audit entries."""
    User.objects.create_user("first")


def create_entry(**fields):
    return recording.record_entry(Action.CALL_FINISHED, SYSTEM, **fields).pk


def run_verify_audit(*arguments):
    output = StringIO()
    call_command("verify_audit", *arguments, stdout=output, stderr=StringIO())
    return output.getvalue().strip()


def run_concurrently(*functions):
    def run(function):
        try:
            return function()
        finally:
            connection.close()

    with ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(run, functions))


@pytest.fixture
def entry_ids(monkeypatch):
    """The ids of twelve entries, sealed in four blocks that are read two per page."""
    monkeypatch.setattr(hash_chain, "ENTRIES_PER_BLOCK", 3)
    monkeypatch.setattr(hash_chain, "BLOCKS_PER_PAGE", 2)
    created_ids = [
        create_entry(arguments={"名": n, "big": 10**30, "x": 1e22}, duration_ms=0.1)
        for n in range(12)
    ]
    seal_pending_entries()
    return created_ids


def get_block_time(number):
    return ChainBlock.objects.get(number=number).at


def test_every_entry_field_is_hashed():
    assert {*HASHED_FIELDS, "seal"} == {field.name for field in AuditEntry._meta.fields}


def test_recording_an_entry_takes_one_query(django_assert_num_queries):
    with django_assert_num_queries(1):
        create_entry()


def test_edit_of_any_hashed_field_is_detected(entry_ids):
    tampered_values = {"at": timezone.now(), "actor_id": 1, "row_count": 1, "duration_ms": 0.2}
    for name, pk in zip(HASHED_FIELDS[1:], entry_ids * 2, strict=False):
        entry = mutable_entries.filter(pk=pk)
        original = entry.values(name).get()
        entry.update(**{name: tampered_values.get(name, "x")})
        with pytest.raises(CommandError, match=f"Entry {pk} was changed"):
            run_verify_audit()
        entry.update(**original)
    assert verify_chain() == 12


def test_first_deleted_entry_is_reported(entry_ids):
    mutable_entries.filter(pk__in=[entry_ids[4], entry_ids[11]]).delete()
    with pytest.raises(CommandError, match=f"Entry {entry_ids[4]} was deleted"):
        run_verify_audit()


def test_resealing_does_not_hide_an_edit(entry_ids):
    mutable_entries.filter(pk=entry_ids[4]).update(actor="someone", seal=None)
    seal_pending_entries()
    with pytest.raises(ChainVerificationError, match=f"Entry {entry_ids[4]} was changed"):
        verify_chain()


def test_block_signed_with_wrong_key_is_detected(entry_ids):
    mutable_entries.filter(pk=entry_ids[10]).update(actor="someone")
    block = ChainBlock.objects.last()
    block.entries = list(hash_chain.compute_fingerprints(AuditEntry.objects.filter(seal=4)).items())
    block.signature = hash_chain.compute_signature(block, "a guess")
    block.save()
    assert rotate_signatures() == 3
    with pytest.raises(
        ChainVerificationError, match=f"Seal 4, at entry {entry_ids[9]}, was changed"
    ):
        verify_chain()


@pytest.mark.parametrize("number", [1, 2, 3])
def test_block_deleted_with_its_entries_is_detected(entry_ids, number):
    mutable_entries.filter(seal=number).delete()
    ChainBlock.objects.filter(number=number).delete()
    with pytest.raises(
        ChainVerificationError, match=f"Seal {number} was deleted.* {entry_ids[3 * number]}"
    ):
        verify_chain()


@pytest.mark.parametrize("number", [2, 99])
def test_inserted_entry_marked_as_sealed_is_detected(entry_ids, number):
    unchained_id = create_entry(seal=number)
    with pytest.raises(ChainVerificationError, match=f"Entry {unchained_id} is marked as sealed"):
        verify_chain()


def test_saved_head_detects_truncation_after_new_blocks_are_added(entry_ids):
    create_entry()
    head = run_verify_audit()
    assert head.startswith("5:")
    assert run_verify_audit(f"--head={head}") == head
    mutable_entries.filter(seal__gte=4).delete()
    ChainBlock.objects.filter(number__gte=4).delete()
    for _length in range(3):
        verify_chain()
        with pytest.raises(CommandError, match="truncated"):
            run_verify_audit(f"--head={head}")
        create_entry()
        seal_pending_entries()


@pytest.mark.parametrize("head", ["", "5", "0:" + "a" * 64, "9" * 30 + ":" + "a" * 64])
def test_malformed_head_is_rejected(head):
    with pytest.raises(CommandError, match="--head must be"):
        run_verify_audit(f"--head={head}")


def test_chain_and_saved_head_survive_key_rotation(entry_ids, settings):
    head, old_key = run_verify_audit(), settings.SECRET_KEY
    settings.SECRET_KEY = "the new key"
    create_entry()
    with pytest.raises(CommandError, match="another secret key"):
        run_verify_audit()
    assert ChainBlock.objects.count() == 4, "no block is appended when verification fails"

    settings.SECRET_KEY_FALLBACKS = [old_key]
    run_verify_audit()
    assert rotate_signatures() == 5
    settings.SECRET_KEY_FALLBACKS = []
    assert verify_chain(head) == 13
    settings.SECRET_KEY = old_key
    with pytest.raises(ChainVerificationError):
        verify_chain()


def commit_out_of_order():
    if connection.vendor == "sqlite":  # SQLite has one writer, so simulate it with explicit ids.
        higher_id = AuditEntry.objects.create(pk=2).pk
        seal_pending_entries()
        return AuditEntry.objects.create(pk=1).pk, higher_id
    first_inserted, second_sealed = threading.Event(), threading.Event()

    @transaction.atomic
    def commit_last():
        pk = create_entry()
        first_inserted.set()
        assert second_sealed.wait(60)
        return pk

    def commit_first():
        assert first_inserted.wait(60)
        pk = create_entry()
        seal_pending_entries()
        second_sealed.set()
        return pk

    return run_concurrently(commit_last, commit_first)


def test_late_commit_does_not_block_sealing_and_is_sealed_later():
    lower_id, higher_id = commit_out_of_order()
    seal_pending_entries()
    assert lower_id < higher_id
    assert dict(AuditEntry.objects.values_list("pk", "seal")) == {higher_id: 1, lower_id: 2}
    assert verify_chain() == 2


def test_concurrent_writing_sealing_pruning_and_verification(entry_ids, monkeypatch):
    monkeypatch.setattr(pruning, "DELETE_BATCH_SIZE", 3)
    for _n in range(60):
        create_entry()
    seal_pending_entries()
    now = timezone.now()

    def write_entries():
        for _n in range(30):
            create_entry()
            hash_chain.seal_next_block()

    def verify_repeatedly():
        for _n in range(10):
            verify_chain()

    pruned_counts = run_concurrently(
        *[lambda: prune_entries(now)] * 2,
        write_entries,
        write_entries,
        write_entries,
        verify_repeatedly,
    )[:2]
    seal_pending_entries()
    assert sum(pruned_counts) == 72
    assert AuditEntry.objects.filter(action=Action.CALL_FINISHED).count() == 90
    assert verify_chain() == AuditEntry.objects.count()


def test_chain_verifies_after_partial_and_full_pruning(entry_ids):
    early_head, late_head = str(ChainBlock.objects.first()), run_verify_audit()
    assert prune_entries(get_block_time(3)) == 6
    assert verify_chain(late_head) == 6
    assert AuditEntry.objects.earliest("id").pk == entry_ids[6]
    with pytest.raises(ChainVerificationError, match="has been pruned"):
        verify_chain(early_head)

    assert prune_entries(timezone.now()) == 6
    run_verify_audit()
    assert list(AuditEntry.objects.values_list("action", "row_count")) == [("audit.pruned", 6)] * 2


@pytest.mark.parametrize("forged_block_number", [None, 4, 5], ids=["none", "regular", "pruning"])
def test_deletion_cannot_be_disguised_as_pruning(entry_ids, forged_block_number):
    prune_entries(get_block_time(2))
    mutable_entries.filter(seal=2).delete()
    ChainBlock.objects.filter(number=2).delete()
    ChainBlock.objects.filter(number=forged_block_number).update(pruned_through=2)
    recording.record_entry(Action.PRUNED, SYSTEM, row_count=3)
    seal_pending_entries()
    for operation in (verify_chain, lambda: prune_entries(timezone.now()), verify_chain):
        with pytest.raises(ChainVerificationError):
            operation()


def test_backdated_entries_and_blocks_are_not_pruned(entry_ids):
    last_year = timezone.now() - timedelta(days=365)
    mutable_entries.update(at=last_year)
    assert prune_entries(last_year + timedelta(days=1)) == 0
    with pytest.raises(ChainVerificationError, match="was changed"):
        prune_entries(timezone.now())
    ChainBlock.objects.update(at=last_year)
    with pytest.raises(ChainVerificationError, match="was changed"):
        prune_entries(last_year + timedelta(days=1))
    assert AuditEntry.objects.count() == 12


def test_pruning_stops_at_a_flagged_entry(entry_ids):
    entry, now = AuditEntry.objects.get(pk=entry_ids[4]), timezone.now()
    recording.record_review(entry, Action.FLAGGED, "", SYSTEM)
    assert prune_entries(now) == 3
    recording.record_review(entry, Action.UNFLAGGED, "", SYSTEM)
    assert prune_entries(now) == 9


def test_pruning_during_verification_raises_no_error(entry_ids, monkeypatch):
    def prune_then_compute_fingerprints(entries):
        monkeypatch.setattr(verification, "compute_fingerprints", hash_chain.compute_fingerprints)
        prune_entries(get_block_time(2))
        return hash_chain.compute_fingerprints(entries)

    monkeypatch.setattr(verification, "compute_fingerprints", prune_then_compute_fingerprints)
    assert verify_chain() == 9


def test_random_block_tampering_is_always_detected(entry_ids):
    prune_entries(get_block_time(2))
    head, random = run_verify_audit(), Random(8)
    changes = [{"number": 77}, {"previous": ""}, {"signature": "é"}, {"pruned_through": 3}]
    changes += [{"entries": value} for value in (7, "x", [[1]], {"a": 1})]
    for _case in range(60):
        block = ChainBlock.objects.filter(number=random.randint(2, 6))
        with transaction.atomic():
            if random.random() < 0.3:
                mutable_entries.filter(seal__in=block).delete()
                block.delete()
            else:
                block.update(**random.choice(changes))
            with pytest.raises(ChainVerificationError):
                verify_chain(head)
            transaction.set_rollback(True)
    verify_chain(head)
