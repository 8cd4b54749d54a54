"""Backs up and restores a site as one zip: database, files and any generated secret key."""

import os
import tempfile
import zlib
from datetime import datetime
from pathlib import Path
from uuid import UUID
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from django.conf import settings
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.core.management import CommandError
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone
from django.utils.translation import gettext as _
from pydantic import BaseModel, ValidationError

from agentplatform.hosting import snapshots, startup_checks
from agentplatform.hosting.models import Site
from audit_app import recording
from audit_app.actions import Action
from audit_app.recording import Actor
from templates_app.models import StoredFile

MANIFEST_MEMBER, DATABASE_MEMBER, FILES_PREFIX = "manifest.json", "database", "files/"
KEY_FILE, OLD_KEYS_FILE = "secret_key", "old_secret_keys"  # In the data directory.


class Manifest(BaseModel):
    taken_at: datetime
    engine: str
    migrations: set[tuple[str, str]]
    site: UUID
    proof_of_key: str
    key_files: dict[str, str]


def has_generated_key() -> bool:
    return not os.environ.get("AGENTPLATFORM_SECRET_KEY")


def get_key_file_paths() -> list[Path]:
    """Return this process's key files. Old keys decrypt secrets not yet re-encrypted."""
    names = [KEY_FILE, OLD_KEYS_FILE] if has_generated_key() else [OLD_KEYS_FILE]
    return [settings.DATA_DIR / name for name in names]


def create_backup(path: Path, actor: Actor) -> list[str]:
    """Write a backup to `path` atomically, and return the names of files missing from storage."""
    if path.exists():
        raise CommandError(_("%s already exists. Choose another name.") % path)
    site = Site.objects.get()
    manifest = Manifest(
        taken_at=timezone.now(),
        engine=connection.display_name,
        migrations=set(MigrationLoader(connection).applied_migrations),
        site=site.pk,
        proof_of_key=site.encrypted_secret,
        key_files={file.name: file.read_text() for file in get_key_file_paths() if file.exists()},
    )
    with (
        tempfile.TemporaryDirectory(dir=path.parent) as directory,
        startup_checks.translate_storage_errors(),
    ):
        temporary_path, snapshot_path = Path(directory, "draft"), Path(directory, DATABASE_MEMBER)
        temporary_path.touch(0o600)
        # Snapshot the database first: a file is stored before any row references it, and is
        # immutable.
        snapshots.create_snapshot(snapshot_path)
        with ZipFile(temporary_path, "w", ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr(MANIFEST_MEMBER, manifest.model_dump_json())
            archive.write(snapshot_path, DATABASE_MEMBER)
            missing = [name for name in list_stored_file_names() if not add_file(archive, name)]
        recording.record_entry(Action.FILE_DOWNLOADED, actor, site, details={"backup": path.name})
        temporary_path.rename(path)
    return missing


def add_file(archive: ZipFile, name: str) -> bool:
    try:
        with default_storage.open(name) as file:
            archive.writestr(FILES_PREFIX + name, file.read())
    except FileNotFoundError:
        return False
    return True


def list_stored_file_names() -> list[str]:
    """List file names from the database, not the storage: a bucket may hold unrelated objects."""
    names = StoredFile.objects.values_list("content", flat=True).distinct()
    return [startup_checks.SITE_ID_FILE, *names]


def restore_backup(path: Path) -> Manifest:
    """Restore the backup at `path`. The database must be empty, so that no data is overwritten."""
    if set(connection.introspection.table_names()) - {snapshots.RESTORE_MARKER_TABLE}:
        raise CommandError(
            _(
                "This site already has a database. Restore into a new AGENTPLATFORM_DATA_DIR or, "
                "with DATABASE_URL, into an empty database."
            )
        )
    try:
        with (
            ZipFile(path) as archive,
            tempfile.TemporaryDirectory(dir=settings.DATA_DIR) as directory,
        ):
            manifest = Manifest.model_validate_json(archive.read(MANIFEST_MEMBER))
            check_compatibility(manifest)
            snapshot_path = Path(archive.extract(DATABASE_MEMBER, directory))
            restore_files(archive)
            for file in get_key_file_paths():
                if file.name in manifest.key_files:
                    file.touch(0o600)
                    file.write_text(manifest.key_files[file.name])
            snapshots.load_snapshot(snapshot_path)
    except BadZipFile, NotImplementedError, zlib.error, KeyError, ValidationError:
        raise CommandError(_("%s is not a backup, or is damaged.") % path) from None
    return manifest


def check_compatibility(manifest: Manifest) -> None:
    if manifest.engine != connection.display_name:
        raise CommandError(_("This backup can be restored only into %s.") % manifest.engine)
    if unknown_migrations := manifest.migrations - MigrationLoader(None).disk_migrations.keys():
        raise CommandError(
            _("This backup needs a later version, or more of AGENTPLATFORM_APPS, for: %s.")
            % ", ".join(sorted({app for app, _name in unknown_migrations}))
        )
    if has_generated_key():
        settings.SECRET_KEY = manifest.key_files.get(KEY_FILE, settings.SECRET_KEY).strip()
    settings.SECRET_KEY_FALLBACKS += manifest.key_files.get(OLD_KEYS_FILE, "").split()
    site = Site(id=manifest.site, encrypted_secret=manifest.proof_of_key)
    startup_checks.check_secret_key(site)
    startup_checks.check_bucket_ownership(site)


def restore_files(archive: ZipFile) -> None:
    with startup_checks.translate_storage_errors():
        for member in archive.namelist():
            if member.startswith(FILES_PREFIX):
                name, content = member.removeprefix(FILES_PREFIX), ContentFile(archive.read(member))
                if not settings.STORAGE_URL:  # S3 overwrites; FileSystemStorage picks a new name.
                    default_storage.delete(name)
                default_storage.save(name, content)
