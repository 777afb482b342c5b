import os
from typing import Literal

import pytest
from pydantic import BaseModel

from antmoot import InputError
from antmoot.core.files import cache_by_mtime, load_document


class Document(BaseModel):
    version: Literal[1]
    count: int


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"version": 2}', "another format"), ('{"version": 1, "count": "x"}', "count"), ("{", "Invalid JSON")],
)
def test_load_document_names_the_cause(tmp_path, text, message):
    (path := tmp_path / "document.json").write_text(text)
    with pytest.raises(InputError, match=message):
        load_document(Document, path)


def test_cache_reloads_only_a_modified_file(tmp_path):
    load = cache_by_mtime(lambda path: [path.read_text()])
    (path := tmp_path / "file").write_text("old")
    assert load(path) is load(path)
    path.write_text("new")
    os.utime(path, ns=(0, 0))
    assert load(path) == ["new"]
