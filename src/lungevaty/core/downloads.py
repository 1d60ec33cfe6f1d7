"""Published files, fetched once into the usual cache of pooch or huggingface_hub, or found in a copied folder."""

import hashlib
import logging
import os
import re
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lungevaty.core.errors import ModelError

DEFAULT_MODEL = "lungevaty"
FOLDER_VARIABLE = "LUNGEVATY_WEIGHTS"
OFFLINE_ADVICE = (
    "Run `lungevaty models download --to weights/` on a machine with internet access, copy that folder here, "
    f"and set {FOLDER_VARIABLE} to its path."
)


class DownloadError(ModelError):
    """A published file is neither on this machine nor to be had."""


@dataclass(frozen=True)
class PublishedFile(ABC):
    name: str  # in a folder that `models download` wrote
    sha256: str = ""  # as many leading digits as its makers published

    def local_path(self) -> Path | None:
        """Return the file if it is on this machine. This never touches the network."""
        folder = os.environ.get(FOLDER_VARIABLE)
        copied = Path(folder).expanduser().absolute() / self.name if folder else None
        return copied if copied and copied.is_file() else self._cached()

    def fetch(self) -> Path:
        """Return the file, downloading it only if it is not on this machine."""
        if path := self.local_path():
            if not _has_hash(path, self.sha256):
                raise DownloadError(f"{path} is damaged: it lacks the published checksum. Delete it and fetch it anew.")
            return path
        print(f"Downloading {self.name} from {self.source}", file=sys.stderr)
        return self._download()

    @property
    @abstractmethod
    def source(self) -> str:
        """The address that a person would visit."""

    @abstractmethod
    def _cached(self) -> Path | None: ...

    @abstractmethod
    def _download(self) -> Path: ...

    def _failure(self, cause: object) -> DownloadError:
        return DownloadError(f"{self.name} could not be downloaded from {self.source} ({cause}). {OFFLINE_ADVICE}")

    def _check_download(self, path: Path, sha256: str) -> None:
        if not _has_hash(path, sha256):
            raise self._failure("what arrived does not have the published checksum")


@dataclass(frozen=True, kw_only=True)
class RemoteFile(PublishedFile):
    url: str

    @property
    def source(self) -> str:
        return self.url

    def _cached(self) -> Path | None:
        from platformdirs import user_cache_path  # pooch's choice of folder, without the time to import pooch

        path = user_cache_path("lungevaty") / self.name
        return path if path.is_file() else None

    def _download(self) -> Path:
        import pooch

        def download(url: str, draft: str, registry: Any) -> None:
            pooch.HTTPDownloader(progressbar=True)(url, draft, registry)
            self._check_download(Path(draft), self.sha256)  # pooch's own check takes only a whole hash

        pooch.get_logger().setLevel(logging.WARNING)
        try:
            return Path(pooch.retrieve(self.url, None, self.name, pooch.os_cache("lungevaty"), downloader=download))
        except OSError as error:  # those of requests too
            raise self._failure(_cause(error)) from error


@dataclass(frozen=True, kw_only=True)
class HubFile(PublishedFile):
    """A file on the Hugging Face Hub. Its name there is the last part of `name`."""

    repository: str

    @property
    def source(self) -> str:
        return f"https://huggingface.co/{self.repository}"

    def _cached(self) -> Path | None:
        path = _hub().try_to_load_from_cache(self.repository, Path(self.name).name)
        return Path(path) if isinstance(path, str) else None

    def _download(self) -> Path:
        hub, name = _hub(), Path(self.name).name
        try:
            etag = hub.get_hf_file_metadata(hub.hf_hub_url(self.repository, name)).etag or ""
            path = Path(hub.hf_hub_download(self.repository, name))
        except hub.errors.RepositoryNotFoundError as error:  # what a gated one is, to a stranger
            raise DownloadError(
                f"{self.name} is gated. Sign in at {self.source} and accept its terms. Then create a read token at "
                "https://huggingface.co/settings/tokens, give it to `hf auth login` or set HF_TOKEN, and try again."
            ) from error
        except Exception as error:  # its HTTP library changes between releases, and the errors with it
            raise self._failure(_cause(error)) from error
        try:  # the Hub publishes a large file's SHA-256 as its ETag, and the client does not compare them
            self._check_download(path, self.sha256 or (etag if re.fullmatch("[0-9a-f]{64}", etag) else ""))
        except DownloadError:
            path.resolve().unlink()
            path.unlink(missing_ok=True)
            raise
        return path


def _hub() -> Any:
    import huggingface_hub.constants
    import huggingface_hub.errors

    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    return huggingface_hub


def file_sha256(path: Path) -> str:
    """The chunks are large, because each waits its turn beside a thread that is importing torch."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(16 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def _has_hash(path: Path, sha256: str) -> bool:
    return not sha256 or file_sha256(path).startswith(sha256)


def _cause(error: BaseException) -> str:
    """Return the first error of the chain. HTTP libraries wrap it in lines about their pools and retries."""
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    return getattr(error, "strerror", None) or str(error).strip().partition("\n")[0] or type(error).__name__
