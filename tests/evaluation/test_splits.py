import pytest

from antmoot import InputError
from antmoot.evaluation.splits import hold_out, split_dataset
from antmoot.tables import open_table
from tests.support.arithmetic_questions import make_sum_questions


def make_reordered_pairs(pair_count):
    """Return each multiple-choice question twice, with its choices in both orders."""
    return [
        {"question": f"Which is {number}?", "choices": choices, "answer": gold}
        for number in range(pair_count)
        for choices, gold in (([f"n{number}", "other"], "A"), (["other", f"n{number}"], "B"))
    ]


def test_hold_out_selects_the_rows_of_stored_training_runs():
    training, held_out = hold_out(open_table(make_sum_questions(30)), None, seed=0)
    assert [row.index for row in held_out] == [12, 17, 25]
    assert len(training) == 27


def test_hold_out_keeps_reordered_copies_together():
    training, held_out = hold_out(open_table(make_reordered_pairs(20)), 5, seed=0)
    assert (len(training), len(held_out)) == (30, 10)
    assert not {row.question.text for row in training} & {row.question.text for row in held_out}


@pytest.mark.parametrize(("row_count", "count", "message"), [(9, None, "needs 10"), (12, 12, "leaves none")])
def test_hold_out_rejects_too_few_questions(row_count, count, message):
    with pytest.raises(InputError, match=message):
        hold_out(open_table(make_sum_questions(row_count)), count, seed=0)


def test_split_dataset_holds_out_a_quarter_of_each_kind_with_its_copies():
    numeric_rows = [row | {"choices": None} for row in make_sum_questions(16)]
    split = split_dataset(open_table([*make_reordered_pairs(20), *numeric_rows], graded=True), seed=0)
    held_out = [row.question for row in split.table if row.index in split.held_out]
    assert sorted(question.kind for question in held_out) == ["choice"] * 10 + ["number"] * 4
    assert not {row.question.text for row in split.training} & {question.text for question in held_out}
