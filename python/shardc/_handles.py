"""Keeps the library's rules for handles: what outlives what, and one thread at a time."""

from __future__ import annotations

import ctypes
import logging
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ._library import NoticeHandler, UsageError, c, decode

if TYPE_CHECKING:
    from typing_extensions import Self

# A built-in, since an exception in Python code, such as that of Ctrl-C, could not pass through the library.
_APPEND_NOTICE = NoticeHandler(list.append)


class Handle:
    """Owns a pointer, which is freed with the last reference to this. What is in `needs` outlives it."""

    def __init__(self, free: Callable[[ctypes.c_void_p], None], *needs: object) -> None:
        self.pointer = self._as_parameter_ = ctypes.c_void_p()
        self.needs = list(needs)
        # Not at exit, when a daemon thread may still be using it.
        weakref.finalize(self, _release, free, self.pointer, os.getpid(), self.needs).atexit = False


def _release(free: Callable[[ctypes.c_void_p], None], pointer: ctypes.c_void_p, process: int, _needs: object) -> None:
    # A forked process would wait for threads that it does not have.
    if process == os.getpid():
        free(pointer)


class Family:
    """What a model shares with its sessions, trainers and generators."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._notices: list[bytes] = []

    def listen(self, options: Handle) -> None:
        c.shardc_options_on_notice(options, _APPEND_NOTICE, self._notices)

    def lock(self) -> threading.RLock:
        """For a `with` that keeps other threads out."""
        if self._process != os.getpid():
            raise UsageError("a model cannot be used across a fork; load it in this process")
        return self._lock

    def log_notices(self) -> None:
        while self._notices:
            logging.getLogger("shardc").warning("%s", decode(self._notices.pop(0)))

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Keeps other threads out, and then logs what the library had to say."""
        with self.lock():
            try:
                yield
            finally:
                self.log_notices()


class Closable:
    def __init__(self, handle: Handle, family: Family) -> None:
        self._handle: Handle | None = handle
        self._family = family

    def close(self) -> None:
        """Frees it now, or as soon as nothing that was made from it, and no call, needs it."""
        self._handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_handle(self) -> Handle:
        if (handle := self._handle) is None:
            raise UsageError(f"the {type(self).__name__.lower()} is closed")
        return handle

    @contextmanager
    def _using(self) -> Iterator[ctypes.c_void_p]:
        with self._family.turn():
            handle = self._open_handle()
            try:
                yield handle.pointer
            finally:
                del handle  # or a traceback would keep it from being freed by `close`
