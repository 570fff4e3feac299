import subprocess
import sys

import numpy as np
import pytest

from jaxnn import InputError
from jaxnn.storage import npz

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Needs POSIX signals and symlinks")

KILLED_PROGRAM = """
import os, signal, sys
from jaxnn.storage import npz
with npz.open_atomic(sys.argv[1]) as file:
    file.write(b"partial")
    file.flush()
    os.kill(os.getpid(), signal.SIGKILL)
"""

SIZE_LIMIT_PROGRAM = """
import resource, sys, numpy
from jaxnn.storage import npz
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
npz.write_container(sys.argv[1], {}, {"weights": numpy.ones(10_000)})
"""


@pytest.mark.parametrize(
    ("program", "status"), [(KILLED_PROGRAM, -9), (SIZE_LIMIT_PROGRAM, 1)], ids=["killed", "full"]
)
def test_failed_write_keeps_previous_file(tmp_path, program, status):
    path = tmp_path / "model.npz"
    npz.write_container(path, {}, {"weights": np.arange(3)})
    process = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert process.returncode == status
    if status > 0:
        assert f"File too large: '{path}'" in process.stderr
    _, arrays = npz.read_container(path)
    assert arrays["weights"].tolist() == [0, 1, 2]


def test_object_array_raises_and_writes_no_file(tmp_path):
    with pytest.raises(InputError, match="Cannot save weights"):
        npz.write_container(tmp_path / "model.npz", {}, {"weights": np.array([{}])})
    assert not list(tmp_path.iterdir())


def test_write_to_symlink_replaces_its_target(tmp_path):
    symlink = tmp_path / "latest.npz"
    symlink.symlink_to(tmp_path / "model.npz")
    npz.write_container(symlink, {}, {"weights": np.arange(3)})
    assert symlink.is_symlink()
    _, arrays = npz.read_container(tmp_path / "model.npz")
    assert "weights" in arrays
