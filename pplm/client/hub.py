"""Uploading a dataset's Hugging Face folder to the Hub, as whoever is logged in on this machine."""

from fnmatch import fnmatch
from io import BytesIO
from pathlib import Path

import pyarrow.parquet as pq
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

# HTTPError is that of whichever HTTP library this version of huggingface_hub uses.
from huggingface_hub.errors import (  # type: ignore[attr-defined]
    HfHubHTTPError,
    HFValidationError,
    HTTPError,
    OfflineModeIsEnabled,
)
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from pplm.errors import Conflict, PplmError, invalid, quoted
from pplm.spec.datasets.dataset import Dataset

_DATA = "data/*.parquet"
_FILES = ("README.md", "dataset.json", _DATA)


def check_repo(repo: str) -> None:
    try:
        validate_repo_id(repo)
    except HFValidationError:
        raise invalid("repo", f"{quoted(repo)} cannot name a repository. Write such as your-name/reviews.") from None


def push_folder(folder: Path, repo: str, private: bool, metadata: bool = False, real_texts: bool = False) -> str:
    """Upload the files that an export wrote, and no others, in one commit. Returns the repository's address."""
    check_repo(repo)
    if lacking := next((pattern for pattern in _FILES if not any(folder.glob(pattern))), None):
        raise invalid("dataset", f"has no {lacking}. Give a folder that `pplm export` wrote, with at least one row.")
    files: dict[str, Path | bytes] = {
        path.relative_to(folder).as_posix(): path for pattern in _FILES for path in sorted(folder.glob(pattern))
    }
    if Dataset.model_validate_json((folder / "dataset.json").read_bytes()).has_real_texts:
        if not (private or real_texts):
            fix = "Push it in private, or if anyone may read them, add --real-texts (in Python, real_texts=True)."
            raise Conflict(f"This dataset holds your own texts, unmasked, so nothing was uploaded. {fix}")
        if not metadata:
            files |= {name: _without_metadata(folder / name) for name in files if fnmatch(name, _DATA)}
    api = HfApi()
    try:
        repo, stale = _prepared(api, repo, private)
        changes: list[CommitOperationAdd | CommitOperationDelete] = [
            *(CommitOperationDelete(name) for name in stale if name not in files),
            *(CommitOperationAdd(name, path) for name, path in files.items()),
        ]
        api.create_commit(repo, changes, repo_type="dataset", commit_message="Upload the dataset from pplm")
    except HfHubHTTPError as error:
        is_denied = error.response.status_code in (401, 403)
        fix = "Run `hf auth login`, or set HF_TOKEN, with a token that may write there." if is_denied else "Try again."
        cause = error.server_message or f"status {error.response.status_code}"
        raise PplmError(f"The Hub refused {repo} ({cause}). {fix}", "push_failed") from error
    except (HTTPError, OfflineModeIsEnabled) as error:
        raise PplmError(f"{api.endpoint} was not reached ({error}). Mend that and try again.", "push_failed") from error
    return f"{api.endpoint}/datasets/{repo}"


def _without_metadata(path: Path) -> bytes:
    """A split without the other columns of the user's file, which may say who wrote each text."""
    table = pq.read_table(path)
    pq.write_table(table.select([name for name in table.column_names if name != "metadata"]), sink := BytesIO())
    return sink.getvalue()


def _prepared(api: HfApi, repo: str, private: bool) -> tuple[str, list[str]]:
    """The repository's full name, made if it is new, and the data files that it holds."""
    try:
        return api.create_repo(repo, repo_type="dataset", private=private).repo_id, []
    except HfHubHTTPError as error:
        repo = repo if "/" in repo or error.response.status_code != 409 else f"{api.whoami()['name']}/{repo}"
        if not api.repo_exists(repo, repo_type="dataset"):
            raise
    found = api.dataset_info(repo)
    if bool(found.private) != private:
        state, fix = ("public", "Add --public to publish there") if private else ("private", "Leave out --public")
        raise Conflict(f"{repo} exists and is {state}, so nothing was uploaded. {fix}, or choose another name.")
    return repo, [each.rfilename for each in found.siblings or () if fnmatch(each.rfilename, _DATA)]
