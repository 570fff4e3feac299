import pytest

from jaxnn.errors import format_option, use_flag_syntax


@pytest.mark.parametrize(
    ("name", "value", "expected_keyword", "expected_flag"),
    [
        ("batch_size", None, "`batch_size`", "--batch-size"),
        ("seed", 0, "seed=0", "--seed 0"),
        ("resume", True, "resume=True", "--resume"),
        ("header", False, "header=False", "--no-header"),
        ("sep", ";", "sep=';'", "--sep ';'"),
        ("drop", ["a b", "c"], "drop=['a b', 'c']", "--drop 'a b' c"),
    ],
)
def test_option_is_keyword_in_python_and_flag_in_cli(name, value, expected_keyword, expected_flag):
    with use_flag_syntax():
        assert format_option(name, value) == expected_flag
    assert format_option(name, value) == expected_keyword
