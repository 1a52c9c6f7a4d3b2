"""Shares a machine's cores and GPUs among the workers on it, which know of each other by the files that they lock."""

import logging
import socket
from collections.abc import Sequence
from itertools import count

from filelock import BaseFileLock, Timeout

from pplm.private_files import file_lock, make_folder
from pplm.settings import Settings

log = logging.getLogger(__name__)


class WorkerSlot:
    """A worker's place among those on its machine.

    Taken before torch is imported, so that workers which start together all count each other.
    """

    def __init__(self, settings: Settings) -> None:
        self._held: list[BaseFileLock] = []
        try:
            self._folder = settings.private_home() / "workers" / socket.gethostname()
            with self._folder_lock():
                next(number for number in count() if self._take(f"worker-{number}"))
        except OSError as error:
            log.warning("This worker takes itself to be alone on the machine, as PPLM_HOME is unusable: %s", error)

    def workers(self, on: str = "worker") -> int:
        """How many are alive now, this one included: on this machine, or on one of its GPUs."""
        if not self._held:
            return 1
        with self._folder_lock():
            return sum(self._is_held(path.stem) for path in list(self._folder.glob(f"{on}-*.lock")))

    def gpu(self, ids: Sequence[str]) -> str:
        """Take the first of the GPUs that have the fewest workers."""
        if not self._held:
            return ids[0]
        with self._folder_lock():
            return next(each for place in count() for each in ids if self._take(f"{each}-{place}"))

    def _folder_lock(self) -> BaseFileLock:
        """The lock on the folder. Looking at a slot's lock holds it for a moment, so workers look one at a time."""
        return file_lock(make_folder(self._folder) / "roll-call.lock")

    def _take(self, name: str) -> bool:
        lock = file_lock(self._folder / f"{name}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return False
        self._held.append(lock)
        return True

    def _is_held(self, name: str) -> bool:
        if is_free := self._take(name):
            self._held.pop().release()
        return not is_free
