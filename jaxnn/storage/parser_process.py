"""Run a native parser in a subprocess, so that a corrupt file cannot crash the caller."""

import contextlib
import os
import pickle
import re
import subprocess
import sys
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

from jaxnn.errors import InputError, is_flag_syntax, use_flag_syntax
from jaxnn.resources import get_memory_limit

MAX_BYTE_COUNT = 2**32  # of a decompressed file
ZIP_ERRORS = zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError

_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import main; main()"


def run_in_subprocess[T](
    parse: Callable[..., T], path: Path, *args: object, memory_factor: int | None
) -> T:
    """Return `parse(path, *args)`, with at most `memory_factor` bytes per decompressed byte."""
    size = path.stat().st_size
    with contextlib.suppress(*ZIP_ERRORS), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    validate_byte_count(path, size)
    memory_limit = 2**28 + min(memory_factor * size, get_memory_limit()) if memory_factor else None
    request = pickle.dumps((parse, (path, *args), memory_limit, is_flag_syntax()))
    command = [sys.executable, "-I", "-c", _PROGRAM, *map(os.path.abspath, sys.path)]
    process = subprocess.run(command, input=request, capture_output=True)
    stderr = process.stderr.decode(errors="replace")
    # Status 1 is an uncaught exception. A Rust parser raises PanicException for a corrupt file.
    if process.returncode == 1 and not re.search("MemoryError|PanicException", stderr):
        raise RuntimeError(f"The parser subprocess failed while it read {path}:\n{stderr}")
    if process.returncode:
        hint = "The file is corrupt, or a sheet has a stray cell far from its table."
        raise InputError(f"The parser of {path} crashed or ran out of memory. {hint}")
    result = pickle.loads(process.stdout)
    if isinstance(result, Exception):
        raise result
    return result


def validate_byte_count(path: Path, size: int) -> None:
    """Raise `InputError` if `size`, the decompressed size of `path`, exceeds the limit."""
    if size > MAX_BYTE_COUNT:
        raise InputError(f"{path} decompresses to over the limit of {MAX_BYTE_COUNT // 2**30} GiB.")


def main() -> None:
    """In the subprocess, read a pickled request from stdin and write its result to stdout."""
    parse, args, memory_limit, uses_flags = pickle.load(sys.stdin.buffer)
    with contextlib.suppress(ImportError, ValueError):  # not every platform has these limits
        import resource

        import psutil

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if memory_limit:
            address_space = psutil.Process().memory_info().vms + memory_limit
            resource.setrlimit(resource.RLIMIT_AS, (address_space, address_space))
    try:
        with use_flag_syntax(uses_flags):
            result = parse(*args)
    except (InputError, OSError, UnicodeError) as error:
        result = error
    pickle.dump(result, sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # Arrow's threads can abort a normal interpreter shutdown
