import os
import subprocess
import sys

import numpy as np


def test_regress_with_closed_stdout_writes_all_files(rng, tmp_path):
    np.savetxt(tmp_path / "t.csv", rng.random((60, 2)), "%.3f", ",", header="x,y", comments="")
    arguments = "regress t.csv --recipe classic --epochs 1 --no-plots --out run"
    command = [sys.executable, "-m", "jaxnn", *arguments.split()]
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end, "wb") as stdout:
        process = subprocess.run(command, cwd=tmp_path, stdout=stdout, stderr=subprocess.PIPE)

    assert process.returncode == 0, process.stderr
    names = {path.name for path in (tmp_path / "run").iterdir()}
    assert names >= {"model.npz", "report.json", "report.html", "held_out.csv"}
