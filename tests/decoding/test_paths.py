import pytest

from loadlens.decoding.paths import compile_finder


@pytest.mark.parametrize("expression", ["a..b", f"[{'9' * 5000}]"], ids=["empty", "huge index"])
def test_invalid_key_is_rejected_when_the_path_is_compiled(expression):
    with pytest.raises(ValueError, match="is not a path"):
        compile_finder(expression)
