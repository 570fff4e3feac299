import importlib
import sys

import pytest

from jaxnn import InputError
from jaxnn.storage.parser_process import run_in_subprocess

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Needs POSIX signals")


@pytest.fixture
def run_parser(tmp_path, monkeypatch):
    """A function that runs `statement` as the body of a parser, in a subprocess."""

    def write_and_run(statement):
        path = tmp_path / "stub_parser.py"
        path.write_text(f"import os\ndef parse(path):\n    {statement}\n")
        monkeypatch.syspath_prepend(tmp_path)
        parse = importlib.import_module("stub_parser").parse
        return run_in_subprocess(parse, path, memory_factor=50)

    yield write_and_run
    del sys.modules["stub_parser"]


@pytest.mark.parametrize(
    ("statement", "cause"),
    [("import absent_module", "No module named 'absent_module'"), ("{}['key']", "KeyError: 'key'")],
)
def test_failed_import_or_bug_reports_its_traceback(run_parser, statement, cause):
    with pytest.raises(RuntimeError, match=cause):
        run_parser(statement)


@pytest.mark.parametrize("statement", ["os.abort()", "bytearray(2**60)"])
def test_crash_or_exhausted_memory_raises_input_error(run_parser, statement):
    with pytest.raises(InputError, match="crashed or ran out of memory"):
        run_parser(statement)
