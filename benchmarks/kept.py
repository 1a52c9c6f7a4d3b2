"""Results that are kept on disk, so that a long benchmark can carry on, or run in several processes at once."""

import json
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

_ROOT = Path(__file__).parents[1]


def results_folder(benchmark: str, suffix: str = "", settings: str = "") -> Path:
    """A folder that is named for the code, the heads and `settings`, so that stale results are never taken up."""
    files = sorted(file for top in ("pplm", f"benchmarks/{benchmark}") for file in (_ROOT / top).rglob("*.*"))
    digest = sha256(b"".join(file.read_bytes() for file in files if file.suffix != ".pyc") + settings.encode())
    return _ROOT / "build" / f"{benchmark}{suffix}-{digest.hexdigest()[:8]}"


def keep(path: Path, compute: Callable[[], Any]) -> None:
    """Write the result whole as JSON, unless it is there or another process is making it."""
    with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout=0):
        if not path.exists():
            start = time.perf_counter()
            path.with_suffix(".part").write_text(json.dumps(compute(), indent=1))
            path.with_suffix(".part").replace(path)
            print(f"{path.stem}: {time.perf_counter() - start:.0f} s", file=sys.stderr)
