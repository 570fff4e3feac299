"""python -m experiments.bench [PART ...] [--suite DIR]"""

import importlib
import os
import platform
import tempfile
from pathlib import Path
from typing import Literal, get_args

import cpuinfo
import jax
import tyro

import jaxnn
from experiments.bench.timing import SummaryRow, print_header, print_row

Part = Literal[
    "epoch",
    "patches",
    "fits",
    "interfaces",
    "features",
    "commands",
    "scale",
    "shapes",
    "reading",
    "tables",
]


def main(parts: tuple[Part, ...] = get_args(Part)[:4], /, suite: Path | None = None) -> None:
    """Time jaxnn beside its peers.

    Args:
        parts: The benchmarks to run. The default is those that appear in the summary.
        suite: A directory of real tables for `fits`, laid out as for experiments/suite.py.
    """
    jaxnn.use_cores()
    cpu = cpuinfo.get_cpu_info()
    simd_flags = [name for name in ("avx2", "avx512f") if name in cpu.get("flags", ())]
    print(
        f"{cpu.get('brand_raw')} (family {cpu.get('family')}, model {cpu.get('model')}; "
        f"{', '.join(simd_flags) or platform.machine()}), {jax.device_count()} "
        f"{jax.devices()[0].device_kind} devices, Python {platform.python_version()}, "
        f"JAX {jax.__version__}"
    )
    summary: list[SummaryRow] = []
    for part in parts:
        module = importlib.import_module(f"experiments.bench.{part}")
        summary += (module.main(suite) if part == "fits" else module.main()) or []
    print_header("Summary", "", "jaxnn", "Peer", "", "Ratio")
    for row in summary:
        print_row(*row)


# An empty compilation cache makes the times independent of earlier runs.
with tempfile.TemporaryDirectory() as cache_directory:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = cache_directory
    jax.config.update("jax_compilation_cache_dir", cache_directory)
    tyro.cli(main)
