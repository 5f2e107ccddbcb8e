"""Files in a local folder or under s3://, written whole or not at all."""

import errno
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from time import sleep, time
from typing import IO, Any, TypeVar
from urllib.parse import quote

import pyarrow as pa
from pyarrow import fs

from plasticity_sweep.atomic import PARTIAL, replacing
from plasticity_sweep.errors import InputError
from plasticity_sweep.results import credentials

Answer = TypeVar("Answer")

#: Seconds between attempts on S3, on top of the client's own quick retries.
RETRY_DELAYS: tuple[float, ...] = (1, 2, 4, 8, 15, 30, 30, 30)
#: The same before S3 has answered once: a wrong address should not take minutes to report.
FIRST_CONTACT_DELAYS: tuple[float, ...] = (1, 2, 4)

ABANDONED_SECONDS = 3600

_REFUSED = re.compile(
    "ACCESS_DENIED|INVALID_ACCESS_KEY|InvalidAccessKey|SIGNATURE_DOES_NOT_MATCH|"
    "MISSING_AUTHENTICATION|ExpiredToken|InvalidToken|HTTP status 40[13]"
)
_NO_BUCKET = re.compile("NO_SUCH_BUCKET|NoSuchBucket|Bucket '.*' not found")


class StorageError(InputError):
    """The results folder cannot be used. What it holds is unharmed."""


class Storage:
    """Names are relative to `location`, with forward slashes. A missing file raises
    `FileNotFoundError`, and any other fault `StorageError`.
    """

    def __init__(self, location: str | os.PathLike[str]) -> None:
        text = os.fspath(location)
        self.remote = text.startswith("s3://")
        if not self.remote and re.match(r"\w+://", text):
            raise InputError(
                f"{text} is not a place for results. Give a folder or an s3:// address."
            )
        #: Absolute, so that it means the same after a change of directory.
        self.location = text if self.remote else str(Path(text).expanduser().resolve())
        self._delays = FIRST_CONTACT_DELAYS
        self._signed: tuple[dict[str, str | None], fs.FileSystem] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # A connection holds credentials and an endpoint, which each process finds for itself.
        return Storage, (self.location,), {"_delays": self._delays}

    def read(self, name: str) -> bytes:
        def read_whole() -> bytes:
            with self._filesystem.open_input_stream(self._path(name), compression=None) as file:
                return file.read()

        return self._attempt(read_whole)

    def open(self, name: str) -> pa.NativeFile:
        """A local handle that keeps its content even if the file is replaced meanwhile."""
        if not self.remote:
            return self._attempt(lambda: pa.OSFile(self._path(name)))

        def download() -> pa.NativeFile:
            with (
                tempfile.NamedTemporaryFile() as copy,
                self._filesystem.open_input_stream(self._path(name), compression=None) as source,
            ):
                _copy(source, copy)
                copy.flush()
                return pa.OSFile(copy.name)

        return self._attempt(download)

    def write(self, name: str, content: bytes) -> None:
        with self.writing(name) as file:
            file.write(content)

    @contextmanager
    def writing(self, name: str) -> Iterator[IO[bytes]]:
        """A file that appears under `name` only if the block ends without an error."""
        try:
            writer = self._uploading(name) if self.remote else replacing(Path(self._path(name)))
            with writer as file:
                yield file
        except OSError as error:
            raise self._explain(error) from error

    def sizes(self, folder: str = "", recursive: bool = False) -> dict[str, int]:
        """The size of each file in `folder`, or also below it, by its path from there."""
        start = len(self._path(folder)) + 1
        files = self._list(folder, recursive)
        return {file.path[start:]: file.size for file in files if not file.path.endswith(PARTIAL)}

    def exists(self, name: str) -> bool:
        info = self._attempt(lambda: self._filesystem.get_file_info(self._path(name)))
        return info.type != fs.FileType.NotFound

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._attempt(lambda: self._filesystem.delete_file(self._path(name)))

    def copy_to(self, name: str, target: "Storage", target_name: str | None = None) -> None:
        with self.open(name) as source, target.writing(target_name or name) as copy:
            _copy(source, copy)

    def drop_abandoned(self, folder: str = "", suffix: str = PARTIAL) -> None:
        """Remove what killed processes left. A recent file may be a live one's."""
        for file in self._list(folder):
            if file.path.endswith(suffix) and time() - file.mtime_ns / 1e9 > ABANDONED_SECONDS:
                self.delete(f"{folder}/{file.base_name}".lstrip("/"))

    @cached_property
    def _connection(self) -> tuple[fs.FileSystem, str]:
        if not self.remote:
            return fs.LocalFileSystem(), self.location
        path, _, query = self.location.partition("?")
        # The option makes a small file one request in place of three.
        options = "&".join(filter(None, [query, "allow_delayed_open=true"]))
        try:
            filesystem, root = fs.FileSystem.from_uri(f"{quote(path, safe='/:@')}?{options}")
        except pa.ArrowInvalid as error:
            raise InputError(f"{self.location} is not a valid S3 address: {error}") from error
        if not root.strip("/"):
            raise InputError(f"{self.location} names no bucket. Give s3://BUCKET/FOLDER.")
        return filesystem, root.rstrip("/")

    @property
    def _filesystem(self) -> fs.FileSystem:
        filesystem = self._connection[0]
        # An address may hold keys of its own, before an @.
        if not self.remote or re.match("s3://[^/]*@", self.location):
            return filesystem
        if not (keys := credentials.current_keys()):
            return filesystem
        if self._signed is None or self._signed[0] != keys:
            self._signed = keys, credentials.with_keys(filesystem, keys)
        return self._signed[1]

    def _path(self, name: str) -> str:
        return f"{self._connection[1]}/{name}".rstrip("/")

    def _list(self, folder: str, recursive: bool = False) -> list[fs.FileInfo]:
        def entries() -> list[fs.FileInfo]:
            selector = fs.FileSelector(
                self._path(folder), allow_not_found=True, recursive=recursive
            )
            return self._filesystem.get_file_info(selector)

        return [entry for entry in self._attempt(entries) if entry.is_file]

    @contextmanager
    def _uploading(self, name: str) -> Iterator[IO[bytes]]:
        # Staged on disk, so that a failed upload can start over.
        with tempfile.NamedTemporaryFile() as staged:
            yield staged
            staged.flush()
            content = pa.memory_map(staged.name).read_buffer()

            def upload() -> None:
                # One write: a stream that is interrupted between two publishes what it has.
                with self._filesystem.open_output_stream(self._path(name), compression=None) as out:
                    out.write(content)

            self._attempt(upload)

    def _attempt(self, action: Callable[[], Answer]) -> Answer:
        delays = list(self._delays if self.remote else ())
        while True:
            try:
                answer = action()
            except FileNotFoundError:
                raise
            except OSError as error:
                lasting = (
                    error.errno or _REFUSED.search(str(error)) or _NO_BUCKET.search(str(error))
                )
                if lasting or not delays:
                    raise self._explain(error) from error
                sleep(delays.pop(0))
            else:
                self._delays = RETRY_DELAYS
                return answer

    def _explain(self, error: OSError) -> StorageError:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            disk = tempfile.gettempdir() if self.remote else self.location
            return StorageError(
                f"The disk that holds {disk} is full. Free some space and launch again: "
                "finished runs are kept."
            )
        if error.errno in (errno.ENOTDIR, errno.EEXIST):
            return StorageError(f"{self.location} is a file, or lies under one. Give a folder.")
        if not self.remote:
            return StorageError(
                f"Cannot use the results folder {self.location}: "
                f"{os.strerror(error.errno) if error.errno else error}. "
                "Mend its permissions, or give another folder as --out."
            )
        if _REFUSED.search(str(error)):
            credentials.aws_session.cache_clear()  # So that a notebook finds the mended ones.
            return StorageError(
                f"S3 refused access to {self.location}: AWS credentials are missing, have expired "
                "or do not cover this bucket. Run `aws configure` or `aws sso login`, or set "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        if isinstance(error, credentials.NoCredentials):
            return StorageError(
                f"No AWS credentials could be had for {self.location}: {error} Mend that, as with "
                "`aws login` or `aws sso login`, and launch again: finished runs are kept."
            )
        if _NO_BUCKET.search(str(error)):
            return StorageError(
                f"The bucket of {self.location} does not exist. Create it, or name another."
            )
        return StorageError(
            f"Cannot reach {self.location}: {error}. Try again once S3 answers: "
            "finished runs are kept."
        )


def without_options(location: str) -> str:
    """An S3 address may end in options, such as its endpoint."""
    return location.partition("?")[0] if "://" in location else location


def location_under(location: str, name: str) -> str:
    path = without_options(location)
    return f"{path.rstrip('/')}/{name}{location.removeprefix(path)}"


def _copy(source: Any, target: Any) -> None:
    while block := source.read(1 << 23):
        target.write(block)
