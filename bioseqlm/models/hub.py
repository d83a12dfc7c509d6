"""Files of a model on the Hugging Face hub: from the cache if they are there, else downloaded."""

import logging
from pathlib import Path

from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

from bioseqlm.errors import BioseqlmError

log = logging.getLogger(__name__)


def fetch(repository: str, filename: str) -> Path | None:
    """The file's local path, or None if the repository has no such file."""
    try:
        if (cached := try_to_load_from_cache(repository, filename)) is not None:
            # The cache also remembers that a file does not exist.
            return Path(cached) if isinstance(cached, str) else None
        log.info("Fetching %s of %s from the Hugging Face hub.", filename, repository)
        return Path(hf_hub_download(repository, filename))
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # the client lets its HTTP library's errors through
        if isinstance(error, errors.HFValidationError) or _was_refused(error):
            raise BioseqlmError(
                f"Unknown model {repository!r}: there is no such folder, and the Hugging Face hub has no "
                "such model for you. Check the name; a private model needs HF_TOKEN."
            ) from error
        raise BioseqlmError(
            f"Cannot get {repository} from the Hugging Face hub ({error.__cause__ or error}). "
            "Check the connection, or download the model elsewhere and give its folder."
        ) from error


def _was_refused(error: BaseException | None) -> bool:
    if isinstance(error, errors.HfHubHTTPError):
        return error.response.status_code in (401, 403, 404)
    return error is not None and _was_refused(error.__cause__)
