import json
import subprocess
import tarfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.databases import SourceDatabase, create_temporary_database
from tests.support.installation import Installation
from tests.support.servers import find_executable

FIXTURES_DIRECTORY = Path(__file__).parent / "format_1"
# Archive file names, by the engine names that tests.support.databases uses.
ARCHIVES = {"sqlite": "sqlite.tar.zst", "postgres": "postgresql.tar.zst"}


class ReleasedSite:
    """The data that commit dde373d stored, extracted into `directory`."""

    def __init__(self, engine, directory, stack):
        self.engine, self.directory, self.stack = engine, directory, stack
        with tarfile.open(FIXTURES_DIRECTORY / ARCHIVES[engine]) as archive:
            archive.extractall(directory)
        self.expected = json.loads((directory / "expected.json").read_text(encoding="utf-8"))

    def open_data(self):
        """Return an installation on the released data directory, and its database."""
        installation, database = self.create_installation(self.directory)
        if self.engine == "postgres":
            options = ["--quiet", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file=database.sql"]
            command = [find_executable("psql"), *options, database.url]
            subprocess.run(command, cwd=self.directory, check=True, stdout=subprocess.DEVNULL)
        return installation, database

    def create_installation(self, directory):
        """Return an installation that no command has run on yet, and its database."""
        if self.engine == "postgres":
            database = self.stack.enter_context(create_temporary_database("postgres", directory))
            return Installation(directory, is_migrated=False, DATABASE_URL=database.url), database
        (directory / "data").mkdir(parents=True, exist_ok=True)
        database = SourceDatabase("sqlite", f"sqlite:///{directory}/data/platform.sqlite3")
        return Installation(directory, is_migrated=False), self.stack.enter_context(database)


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.full)])
def released_site(request, tmp_path):
    with ExitStack() as stack:
        yield ReleasedSite(request.param, tmp_path / "released", stack)
