"""Files that their owner alone can read, whatever the umask."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

FILE_MODE, FOLDER_MODE = 0o600, 0o700


def make_folder(path: Path) -> Path:
    """Make the folder and any that are missing above it."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(FOLDER_MODE, exist_ok=True)
    return path


def make_file(path: Path) -> Path:
    """Make an empty file if there is none. One that exists is not opened, as closing it would drop SQLite's locks."""
    with suppress(FileExistsError):
        path.touch(FILE_MODE, exist_ok=False)
    return path


def restrict(paths: Iterable[Path]) -> None:
    """Take away the permissions of all but the owner. What is gone, or is another user's, is passed over."""
    for path in paths:
        with suppress(OSError):
            if (mode := path.stat().st_mode) & 0o077:
                path.chmod(mode & 0o700)


def file_lock(path: Path | str) -> BaseFileLock:
    return FileLock(path, mode=FILE_MODE)
