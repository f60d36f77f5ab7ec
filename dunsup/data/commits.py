"""Replacing a folder's output in one step that survives a crash, and that one writer takes at a time.

A writer stages its files in `_dunsup-ID/`, and claims the folder by writing its plan beside that.
Once it sees no other claim, it copies the plan to a commit marker. From then on the plan will be
carried out: each step can be repeated, so whoever next finds the marker finishes it. This needs
nothing of a store but that a file shows in a listing once it is written.
"""

import glob
import json
import os
import posixpath
import re
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial

from fsspec import AbstractFileSystem
from fsspec.implementations.arrow import ArrowFSWrapper

from dunsup.data.storage import entries, in_parallel, is_local, is_object_store, make_folder, shown
from dunsup.engine.retries import with_retries
from dunsup.errors import DataError

PART = re.compile(r"part-\d+-\d+-[0-9a-f]{12}\.dunsup\.parquet")
STAGING = re.compile(r"_dunsup-[0-9a-f]{12}")
#: What the command line writes, side by side. The first two belong to the commit of the third.
MODEL, REPORT, ROWS = "model.dunsup", "report.html", "rows"
_PLAN, _COMMIT = ".plan", ".commit"
#: A live writer commits or withdraws its claim after two listings. One that is this old is dead.
_CLAIM_SECONDS = 5.0
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Plan:
    """What one commit does. Paths are relative to the output folder."""

    added: list[str]  # parts
    removed: list[str]
    beside: dict[str, bool]  # the model and the report: whether each is replaced, or else removed

    def check(self) -> None:
        """A plan is read from the folder, so it must not be able to touch anything else."""
        for name in (*self.added, *self.removed):
            *folders, part = name.split("/")
            if not PART.fullmatch(part) or not all("=" in f and "\\" not in f for f in folders):
                raise ValueError(name)
        if set(self.beside) - {MODEL, REPORT}:
            raise ValueError(self.beside)


def staged_path(staging: str, name: str) -> str:
    """Where a file waits for its commit, under a name that no reader takes for data."""
    return f"{staging}/{posixpath.basename(name)}.tmp"


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Have Ctrl-C and a request to terminate take effect only after the block."""
    names = (
        ("SIGINT", "SIGTERM", "SIGHUP")
        if threading.current_thread() is threading.main_thread()
        else ()
    )
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    received: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in numbers
        if signal.getsignal(number) is not None  # a handler from C could not be put back
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in dict.fromkeys(received):
            signal.raise_signal(number)


def remove_files(filesystem: AbstractFileSystem, paths: Sequence[str]) -> None:
    """Remove files, which may be gone already."""

    def remove(path: str) -> None:
        with suppress(FileNotFoundError):
            with_retries(partial(filesystem.rm_file, path))

    # A store removes a thousand in one request, but takes their names for globs.
    if len(paths) > 1 and is_object_store(filesystem) and not any(map(glob.has_magic, paths)):
        with suppress(FileNotFoundError):
            with_retries(partial(filesystem.rm, list(paths[1:])))
            paths = paths[:1]  # that request reports no refusal, and this one does
    in_parallel(remove, paths, is_local(filesystem))


class Commit:
    """The commit of one staging folder."""

    def __init__(self, filesystem: AbstractFileSystem, staging: str, plan: Plan) -> None:
        self._filesystem, self._staging, self._plan = filesystem, staging, plan
        self._folder = posixpath.dirname(staging)
        self._can_rename = is_local(filesystem) or isinstance(filesystem, ArrowFSWrapper)

    def run(self, check: Callable[[], None]) -> None:
        """Commit, unless `check` raises. It is called while no other writer can commit."""
        filesystem, staging = self._filesystem, self._staging
        with signals_deferred():
            try:
                while not self._decided(check):
                    pass
            except BaseException:
                remove_files(filesystem, [staging + _COMMIT])
                remove_files(filesystem, [staging + _PLAN])
                raise
            try:
                self._add()
            except BaseException:
                self._undo()
                raise
            try:
                self._complete()
            except BaseException:  # there is no way back now, so try once more
                self._complete()
                raise

    def _decided(self, check: Callable[[], None]) -> bool:
        """One attempt to write the marker."""
        filesystem, staging = self._filesystem, self._staging
        self._wait_for_turn()
        check()
        try:  # this fails if another writer has taken our claim for dead
            filesystem.cp_file(staging + _PLAN, staging + _COMMIT)
        except FileNotFoundError:
            return False
        return True

    def _wait_for_turn(self) -> None:
        """Returns once our claim is the only one. Of two claims, that with the lower name stays."""
        filesystem, ours = self._filesystem, self._staging + _PLAN
        first_seen: dict[str, float] = {}
        is_claimed, others = False, list[str]()
        while True:
            if is_claimed and any(other < ours for other in others):
                remove_files(filesystem, [ours])
                is_claimed = False
            elif not is_claimed and not any(other < ours for other in others):
                content = json.dumps(asdict(self._plan)).encode()
                with_retries(partial(filesystem.pipe_file, ours, content))
                is_claimed = True
            filesystem.invalidate_cache()
            paths = [f"{self._folder}/{name}" for name in entries(filesystem, self._folder)]
            if finish_commits(filesystem, filter(is_commit, paths)):
                continue
            others = [path for path in paths if _is_named(path, _PLAN) and path != ours]
            if is_claimed and not others:
                return
            now = time.monotonic()
            first_seen = {other: first_seen.get(other, now) for other in others}
            remove_files(
                filesystem, [o for o, seen in first_seen.items() if now - seen > _CLAIM_SECONDS]
            )
            time.sleep(_POLL_SECONDS)

    def _move(self, source: str, target: str) -> None:
        filesystem = self._filesystem
        try:
            if is_local(filesystem):
                os.replace(source, target)
            else:
                move = filesystem.mv if self._can_rename else filesystem.cp_file
                with_retries(partial(move, source, target))
        except FileNotFoundError:  # another process may be finishing this commit too
            filesystem.invalidate_cache()
            if not filesystem.exists(target):
                raise

    def _moves(self) -> list[tuple[str, str]]:
        return [(staged_path(self._staging, n), f"{self._folder}/{n}") for n in self._plan.added]

    def _add(self) -> None:
        filesystem, moves = self._filesystem, self._moves()
        for folder in {posixpath.dirname(target) for _, target in moves}:
            make_folder(filesystem, folder)
        in_parallel(lambda move: self._move(*move), moves, is_local(filesystem))

    def _undo(self) -> None:
        """The parts go back first, so that the plan can still be carried out after a crash."""
        if self._can_rename:
            for staged, target in self._moves():
                with suppress(FileNotFoundError):
                    self._move(target, staged)
        self._remove(self._plan.added)
        remove_files(self._filesystem, [self._staging + _COMMIT])
        remove_files(self._filesystem, [self._staging + _PLAN])

    def _complete(self) -> None:
        self._remove(self._plan.removed)
        for name, is_replaced in self._plan.beside.items():
            target = f"{posixpath.dirname(self._folder)}/{name}"
            if is_replaced:
                self._move(staged_path(self._staging, name), target)
            else:
                remove_files(self._filesystem, [target])
        if not self._can_rename:
            staged = [
                staged_path(self._staging, n) for n in (*self._plan.added, *self._plan.beside)
            ]
            remove_files(self._filesystem, staged)
        if not is_object_store(self._filesystem):
            with suppress(OSError):
                self._filesystem.rmdir(self._staging)
        remove_files(self._filesystem, [self._staging + _PLAN])  # a marker alone means "done"
        remove_files(self._filesystem, [self._staging + _COMMIT])

    def _remove(self, names: Sequence[str]) -> None:
        remove_files(self._filesystem, [f"{self._folder}/{name}" for name in names])
        for folder in set(map(posixpath.dirname, names)) if self._can_rename else ():
            while folder and not entries(self._filesystem, f"{self._folder}/{folder}"):
                with suppress(OSError):
                    self._filesystem.rmdir(f"{self._folder}/{folder}")
                folder = posixpath.dirname(folder)

    def finish(self) -> None:
        """Carry out the plan of a writer that has decided to commit, and may have died."""
        try:
            self._add()
        except FileNotFoundError:  # its staged files were removed, so the old output stays
            self._undo()
        else:
            self._complete()


def _is_named(path: str, suffix: str) -> bool:
    return path.endswith(suffix) and bool(
        STAGING.fullmatch(posixpath.basename(path)[: -len(suffix)])
    )


def is_commit(path: str) -> bool:
    """Whether this is the marker of a commit that is not yet complete."""
    return _is_named(path, _COMMIT)


def finish_commits(filesystem: AbstractFileSystem, markers: Iterable[str]) -> bool:
    """Complete the commits of these markers. Returns whether there was any."""
    markers = list(markers)
    for marker in markers:
        staging, folder = marker.removesuffix(_COMMIT), shown(posixpath.dirname(marker))
        try:
            with signals_deferred():
                try:
                    plan = Plan(**json.loads(filesystem.cat_file(staging + _PLAN)))
                except FileNotFoundError:
                    remove_files(filesystem, [marker])
                    continue
                plan.check()
                Commit(filesystem, staging, plan).finish()
        except (ValueError, TypeError, AttributeError):
            raise DataError(
                f"{folder} holds an interrupted write whose plan is damaged. Remove the folder, and "
                "write it again."
            ) from None
        except OSError as error:
            raise DataError(
                f"{folder} holds an interrupted write, which this process cannot finish ({error}). "
                "Read or write it once with permission to change it."
            ) from None
        finally:
            filesystem.invalidate_cache()
    return bool(markers)


def finish_commits_in(filesystem: AbstractFileSystem, folder: str) -> None:
    """Complete any commit in a folder."""
    paths = (f"{folder}/{name}" for name in entries(filesystem, folder))
    finish_commits(filesystem, filter(is_commit, paths))
