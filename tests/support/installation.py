"""An isolated installation, driven through its management commands in subprocesses."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.clients import Client
from tests.support.migrated_database import DATABASE_NAME, get_migrated_database
from tests.support.prerequisites import ROOT, wait_until

MANAGE_PY = (sys.executable, str(ROOT / "manage.py"))


class Installation:
    """A working directory and environment in which to run management commands.

    With `is_migrated`, a new SQLite database starts as a copy of the cached, migrated one, without
    any other first-run setup.
    """

    def __init__(self, directory, program=MANAGE_PY, *, is_migrated=True, **environment):
        directory.mkdir(exist_ok=True)
        self.directory, self.program = directory, list(program)
        self.environment = os.environ | {"DATABASE_URL": "", "NO_PROXY": "127.0.0.1"}
        # Otherwise every subprocess recompiles the sources.
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)
        self.environment |= {"AGENTPLATFORM_DATA_DIR": str(directory / "data")} | environment
        database_path = Path(self.environment["AGENTPLATFORM_DATA_DIR"], DATABASE_NAME)
        if is_migrated and not self.environment["DATABASE_URL"] and not database_path.exists():
            database_path.parent.mkdir(mode=0o700, exist_ok=True)
            database_path.write_bytes(get_migrated_database())

    def run(self, *arguments, stdin="", expect_success=True):
        process = subprocess.run(
            [*self.program, *arguments],
            env=self.environment,
            cwd=self.directory,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (process.returncode == 0) == expect_success, process.stdout + process.stderr
        return process

    def start(self, command="demo", port=0, *options):
        with (self.directory / "server.log").open("w") as output:
            self.process = subprocess.Popen(
                [*self.program, command, f"--port={port}", *options],
                env=self.environment,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def wait_until_serving(self):
        def find_url_in_log():
            assert self.process.poll() is None, self.log
            return re.search(r"running at (https?://\S+)/", self.log)

        self.base_url = wait_until(find_url_in_log, 180)[1]
        self.passwords = dict(re.findall(r"^  (\w+) +(\S+)", self.log, re.M))

    @contextmanager
    def run_server(self, command="demo", port=0, *options):
        self.start(command, port, *options)
        try:
            self.wait_until_serving()
            yield self
        finally:
            self.process.terminate()
            self.process.wait(90)

    @property
    def log(self):
        return (self.directory / "server.log").read_text()

    def create_api_client(self, username):
        return Client(self.base_url, self.run("api_key", username).stdout.strip())

    def create_session_client(self, username):
        return Client(self.base_url).authenticate(username, self.passwords[username])
