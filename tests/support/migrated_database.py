"""An empty, migrated SQLite database, cached across workers and runs. Migrating takes seconds."""

import hashlib
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from tests.support.prerequisites import ROOT

DATABASE_NAME = "platform.sqlite3"
CACHE_DIRECTORY = ROOT / ".database_cache"
# Files that determine the schema.
INPUT_PATTERNS = [
    "uv.lock",
    "agentplatform/settings/__init__.py",
    "agentplatform/**/migrations/*.py",
    "*_app/**/migrations/*.py",
]


@cache
def get_migrated_database():
    """Return the database file's bytes."""
    paths = sorted(path for pattern in INPUT_PATTERNS for path in ROOT.glob(pattern))
    digest = hashlib.sha256(b"".join(path.name.encode() + path.read_bytes() for path in paths))
    cached_path = CACHE_DIRECTORY / f"{digest.hexdigest()}.sqlite3"
    CACHE_DIRECTORY.mkdir(exist_ok=True)
    with FileLock(CACHE_DIRECTORY / "lock"):
        if not cached_path.exists():
            cached_path.write_bytes(build_migrated_database())
        return cached_path.read_bytes()


def build_migrated_database():
    with TemporaryDirectory() as directory:
        environment = {"AGENTPLATFORM_DATA_DIR": directory, "DATABASE_URL": ""}
        environment["PYTHONDONTWRITEBYTECODE"] = ""
        command = [sys.executable, ROOT / "manage.py", "migrate", "--verbosity=0", "--skip-checks"]
        subprocess.run(command, env=os.environ | environment, check=True)
        with closing(sqlite3.connect(Path(directory, DATABASE_NAME))) as database:
            return database.serialize()
