"""The construction of questions and tools."""

import pytest

from antmoot import Question, Tool


@pytest.mark.parametrize(
    ("constructor", "keyword"), [(Question, "schema"), (Question, "choice"), (Tool, "params")]
)
def test_unknown_keyword_is_rejected(constructor, keyword):
    with pytest.raises(ValueError, match=keyword):
        constructor("text", **{keyword: {}})
