"""The packaged locale data is what its script extracts."""

import gzip
import json
from itertools import chain

import pytest
from babel.core import get_cldr_version

from antmoot.answers.languages import LOCALES_BY_SCRIPT, LOCALES_PATH
from scripts.generate_locales import extract_locales


def test_packaged_locales_match_babel():
    packaged = json.loads(gzip.decompress(LOCALES_PATH.read_bytes()))
    assert packaged["locales"].keys() == set(chain(*LOCALES_BY_SCRIPT.values()))
    if packaged["cldr_version"] != get_cldr_version():
        pytest.skip("Babel has another CLDR version: run python -m scripts.generate_locales")
    assert packaged == extract_locales()
