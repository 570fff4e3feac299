"""Open a text file as seekable UTF-8, whether it is gzipped, piped or in another encoding."""

import codecs
import contextlib
import gzip
import io
import re
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import chardet

from jaxnn.errors import InputError, format_option
from jaxnn.storage.parser_process import validate_byte_count

_BLOCK_SIZE = 2**18
_WESTERN_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
_OTHER_ENCODINGS = ["cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"]
_OTHER_ENCODINGS += ["cp932", "cp949", "gb18030", "big5"]
# Bytes that Western text lacks. If the others were always candidates, "café" would be Cyrillic.
_NON_WESTERN = rb"[\xa1-\xff]{3}|[\x81-\x83\x88\x8b\x8d\x8f\x90\x9d\x9f]"
_RARE_IN_WESTERN = rb"\w[\xb3\xb9\xf0\xfe][a-z]"  # as in m³h or Sigurðsson


@contextlib.contextmanager
def open_as_utf8(path: Path, encoding: str | None = None) -> Iterator[BinaryIO]:
    """Yield `path` or a temporary UTF-8 copy of it. By default, `encoding` is detected."""
    with contextlib.ExitStack() as stack:

        def copy_stream(source: io.IOBase) -> io.BufferedRandom:
            copy = stack.enter_context(tempfile.TemporaryFile())
            try:
                while block := source.read(_BLOCK_SIZE):
                    copy.write(block.encode() if isinstance(block, str) else block)
                    validate_byte_count(path, copy.tell())
            except EOFError, zlib.error, gzip.BadGzipFile:
                raise InputError(f"{path} is truncated or corrupt: get a new copy.") from None
            copy.seek(0)
            return copy

        original = stack.enter_context(path.open("rb"))
        validate_byte_count(path, path.stat().st_size)
        file = original if original.seekable() else copy_stream(original)
        if file.peek(2)[:2] == b"\x1f\x8b":  # by content: browsers decompress and keep the suffix
            file = copy_stream(gzip.GzipFile(fileobj=file))

        head = file.read(_BLOCK_SIZE)
        encoding = encoding or _detect_encoding(file, head)
        file.seek(0)
        if not codecs.lookup(encoding).name.startswith("utf-8") or re.search(b"\r[^\n]", head):
            file = copy_stream(stack.enter_context(io.TextIOWrapper(file, encoding)))
        yield file


def _detect_encoding(file: BinaryIO, head: bytes) -> str:
    """Detect from the cells that are not ASCII, or from `head` if it may be UTF-16 or binary."""
    file.seek(0)
    lines: list[bytes] = []
    while b"\0" not in head and len(lines) < 100 and (block := file.read(_BLOCK_SIZE)):
        if not block.isascii():
            block += file.readline(_BLOCK_SIZE)
            lines += [line for line in block.splitlines() if not line.isascii()]
    cells = dict.fromkeys(re.split(rb"[,;\t]", b",".join(lines[:500])))
    sample = b"".join(cell + b"\n" for cell in cells if not cell.isascii())
    sample = head[: 2**12] if b"\0" in head else sample
    candidates = _WESTERN_ENCODINGS
    if re.search(_NON_WESTERN, sample) or len(set(re.findall(_RARE_IN_WESTERN, sample))) > 1:
        candidates = _WESTERN_ENCODINGS + _OTHER_ENCODINGS
    detection = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=candidates)
    if not detection["encoding"]:
        formats = f"text in a known {format_option('encoding')}, .xlsx, .xls, .ods, .parquet"
        raise InputError(f"The file is not {formats}, .mat or .npz.")
    return detection["encoding"]
