import pytest

from antmoot.core.errors import InputError
from antmoot.core.question import Message, Question
from antmoot.tables import Row, Table, open_table, sample, split


def test_fingerprint_matches_the_digest_in_stored_runs():
    question = Question(
        "Größe?", choices=("a", "b"), context=["p"], history=[Message("user", "hi")], kind="choice"
    )
    table = Table("t", [], [Row(0, question, "A", {}), Row(1, Question("2+2?"), None, {})], writer=None)
    assert table.fingerprint == "bfb809c2b35070752337a544e7df8d66ac9714b68c300fcc1ac23410e6344ca4"


def test_fingerprint_depends_on_questions_order_and_gold():
    sources = [["a", "b"], ["b", "a"], ["a", "c"], [{"question": "a", "answer": 1}, "b"]]
    assert len({open_table(source).fingerprint for source in sources}) == len(sources)


def test_sample_is_seeded_ordered_and_nested():
    table = open_table(f"q{number}" for number in range(100))
    small, large, reseeded = (
        [row.index for row in sample(table, *arguments)] for arguments in [(5, 1), (20, 1), (5, 2)]
    )
    assert (len(small), len(large)) == (5, 20)
    assert set(small) < set(large)
    assert large == sorted(large)
    assert small != reseeded
    assert len(sample(table, 500, 1)) == 100


def test_split_is_exact_and_disjoint():
    table = open_table(f"q{number}" for number in range(100))
    train, test = ({row.index for row in split(table, part)} for part in ("train", "test"))
    assert (len(train), len(test), len(train | test)) == (20, 80, 100)
    assert train != {row.index for row in split(table, "train", seed=1)}
    with pytest.raises(InputError, match="too few rows"):
        split(open_table(["a"]), "train")
