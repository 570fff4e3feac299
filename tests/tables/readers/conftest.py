import pytest

import jaxnn


@pytest.fixture
def read_text(tmp_path):
    """A function that writes `text` to a file and reads it as a table."""

    def write_and_read(text, /, encoding="utf-8", **options):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return jaxnn.read_table(tmp_path / "table.csv", **options)

    return write_and_read
