"""A model in a folder has no commit, so its revision is a digest of the files that decide what it writes."""

from functools import lru_cache
from hashlib import file_digest, sha256
from pathlib import Path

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
Stamp = list[tuple[str, int, int]]


def folder_revision(folder: Path) -> str:
    """A digest of a model's folder. It is as long as a commit's, so that a spec may pin either."""
    digest = sha256()
    for path in _files(folder):
        digest.update(path.name.encode() + digest_of(path))
    return digest.hexdigest()[:40]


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


def _files(folder: Path) -> list[Path]:
    return sorted({path for pattern in _MODEL_FILES for path in folder.glob(pattern) if path.is_file()})
