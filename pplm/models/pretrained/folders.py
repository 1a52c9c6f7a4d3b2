"""Where a model's or adapter's files are, and their revision.

On the Hub that is a commit. A folder has none, so its revision is a digest of the files that decide what it writes.
"""

from functools import lru_cache
from hashlib import file_digest, sha256
from pathlib import Path

from huggingface_hub import hf_hub_download

from pplm.errors import WorkerFault

_MODEL_FILES = (
    "config.json",
    "adapter_config.json",
    "generation_config.json",
    "*.safetensors",
    "*.safetensors.index.json",
    "tokenizer*",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.*",
    "merges.txt",
    "chat_template.*",
)
_FINGERPRINT_PARTS, _PART_BYTES = 64, 1024  # of each file
Stamp = list[tuple[str, int, int]]


def folder_of(name: str, file: str, revision: str | None, is_cached: bool = False) -> Path:
    """The folder that holds this file, which is fetched if the name is of the Hub."""
    if Path(name).is_dir():
        return Path(name)
    return Path(hf_hub_download(name, file, revision=revision, local_files_only=is_cached)).parent


def checked_revision(name: str, file: str, pinned: str | None, field: str = "revision") -> str:
    """The files' revision, which must be the pinned one if there is any. field: where a spec pins it."""
    if not (folder := Path(name)).is_dir():
        if name.startswith(("/", ".", "~")):
            fix = "Put the model there, or correct its path in PPLM_MODELS or PPLM_EXTRA_MODELS"
            raise WorkerFault(f"Could not load {name}: this machine has no such folder. {fix}.", "model_unavailable")
        return folder_of(name, file, pinned).name  # the cache's folder is named for the commit
    digest = sha256(b"".join(path.name.encode() + digest_of(path) for path in _files(folder)))
    found = digest.hexdigest()[:40]  # as long as a commit, so that a spec may pin either
    if pinned not in (None, found):
        raise WorkerFault(
            f"{name} has changed: the job has revision {pinned}, but these files are {found}. Put the old "
            f"files back and resume the job, or submit it again with no {field} to use the new ones.",
            "model_changed",
        )
    return found


def digest_of(path: Path) -> bytes:
    """A file's SHA-256. It is read again only if it has changed."""
    return _digest(path.resolve(), (stat := path.stat()).st_size, stat.st_ctime_ns)


@lru_cache(1024)
def _digest(path: Path, size: int, changed_at: int) -> bytes:
    with path.open("rb") as file:
        return file_digest(file, "sha256").digest()


def folder_stamp(name: str) -> Stamp:
    """A cheap mark that changes whenever a folder's revision may have. A model on the Hub has an empty one."""
    return [(path.name, (stat := path.stat()).st_size, stat.st_ctime_ns) for path in _files(Path(name))]


def folder_fingerprint(name: str) -> str:
    """A cheap mark that copies of a folder share, and other weights hardly ever do."""
    digest = sha256()
    for path in _files(Path(name)):
        with path.open("rb") as file:
            for part in range(_FINGERPRINT_PARTS):
                file.seek(path.stat().st_size * part // _FINGERPRINT_PARTS)
                digest.update(file.read(_PART_BYTES))
    return digest.hexdigest()[:12]


def _files(folder: Path) -> list[Path]:
    return sorted({path for pattern in _MODEL_FILES for path in folder.glob(pattern) if path.is_file()})
