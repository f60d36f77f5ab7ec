"""A file system that misbehaves on cue. Cues are files, so that every process sees them."""

import contextlib
import errno
import os
import signal

import fsspec
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem


class FlakyFileSystem(DirFileSystem):
    protocol = "flaky"
    cachable = False

    def __init__(self, root, cues, driver):
        super().__init__(root, LocalFileSystem(auto_mkdir=True))
        self.cues, self.driver = cues, driver

    def _take(self, cue):
        for name in sorted(os.listdir(self.cues)):
            with contextlib.suppress(FileNotFoundError):
                if name.startswith(cue):
                    os.remove(f"{self.cues}/{name}")
                    return True
        return False

    def open(self, path, mode="rb", **options):
        if self._take(f"fail-{mode}"):
            raise OSError(errno.EIO, "The store hiccuped")
        file = super().open(path, mode, **options)
        if os.getpid() != self.driver and self._take(f"die-{mode}"):
            if mode == "wb":
                file.write(b"half a file"), file.flush()
            os.kill(os.getpid(), signal.SIGKILL)
        return file


fsspec.register_implementation("flaky", FlakyFileSystem)
