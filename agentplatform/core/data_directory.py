"""Secret key files in the site's data directory, which also holds its database and files."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path

KEY_FILE, OLD_KEYS_FILE = "secret_key", "old_secret_keys"


def get_or_create_secret_key(data_directory: Path) -> str:
    """Return the secret key stored in `data_directory`, generating it on first use."""
    path = data_directory / KEY_FILE
    if not path.exists():
        # Creating a hard link is atomic and never overwrites, so processes that start concurrently
        # all read the same key.
        with tempfile.NamedTemporaryFile("w", dir=data_directory) as temporary_file:
            temporary_file.write(secrets.token_urlsafe(50))
            temporary_file.flush()
            with contextlib.suppress(FileExistsError):
                path.hardlink_to(temporary_file.name)
    return path.read_text().strip()


def read_old_secret_keys(data_directory: Path) -> list[str]:
    path = data_directory / OLD_KEYS_FILE
    return path.read_text().split() if path.exists() else []


def replace_secret_key(data_directory: Path) -> None:
    """Generate a new secret key. Save the current one first, so that a crash cannot lose it."""
    write_private_file(
        data_directory / OLD_KEYS_FILE,
        [get_or_create_secret_key(data_directory), *read_old_secret_keys(data_directory)],
    )
    write_private_file(data_directory / KEY_FILE, [secrets.token_urlsafe(50)])


def write_private_file(path: Path, lines: list[str]) -> None:
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as temporary_file:
        temporary_file.write("\n".join(lines))
        temporary_file.flush()
        os.fsync(temporary_file.fileno())
    Path(temporary_file.name).replace(path)
