"""A disk-backed, read-only sequence."""

import pickle
import threading
import weakref
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile
from typing import IO

from antmoot.core.errors import InputError

MEMORY_BYTES = 1 << 20
PAGE_BYTES = 1 << 16
"""The approximate size of one read or write. Batching amortizes the I/O overhead of small items."""


def create_temporary_file(owner: object) -> IO[bytes]:
    """Create a private temporary file that is closed with `owner`. Small contents stay in memory."""
    file = SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
    weakref.finalize(owner, file.close)
    return file


class Spool[T]:
    """Consumes an iterable once, and then supports any number of concurrent iterations."""

    def __init__(self, items: Iterable[T]) -> None:
        self._file = create_temporary_file(self)
        self._lock = threading.Lock()
        self._length = self._page_count = 0
        for page in _paginate(map(_serialize_item, items)):
            pickle.dump(page, self._file)
            self._length += len(page)
            self._page_count += 1

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        offset = 0
        for _ in range(self._page_count):
            with self._lock:
                self._file.seek(offset)
                page = pickle.load(self._file)
                offset = self._file.tell()
            yield from map(pickle.loads, page)


def _paginate(items: Iterable[bytes]) -> Iterator[list[bytes]]:
    page, size = [], 0
    for item in items:
        page.append(item)
        if (size := size + len(item)) >= PAGE_BYTES:
            yield page
            page, size = [], 0
    yield page


def _serialize_item(item: object) -> bytes:
    try:
        return pickle.dumps(item)
    except (pickle.PicklingError, AttributeError, TypeError, RecursionError) as error:
        raise InputError(f"a cell cannot be serialized ({error})") from error
