"""A file system that a test can fill to the last byte."""

import errno
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path


class SmallDisk:
    """A tmpfs of its own. Where this user may not mount one it is a folder, and not `fillable`."""

    def __enter__(self):
        self.path = Path(tempfile.mkdtemp(prefix="apportion-disk-"))
        mount = ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", self.path]
        self.fillable = subprocess.run(mount, capture_output=True).returncode == 0
        self.path.chmod(0o711)
        return self

    def __exit__(self, *_):
        if self.fillable:
            subprocess.run(["umount", "--lazy", self.path], check=True)
        shutil.rmtree(self.path)

    @contextmanager
    def full(self):
        assert os.path.ismount(self.path)
        ballast = self.path / "ballast"
        try:
            with ballast.open("wb", buffering=0) as file:
                while True:
                    file.write(bytes(2**20))
        except OSError as error:
            assert error.errno == errno.ENOSPC
        try:
            yield
        finally:
            ballast.unlink()
