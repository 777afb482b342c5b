import math

import pytest

from antmoot import Question, Reply, Solution, Usage
from antmoot.core.solution import Answer
from antmoot.strategies.auto.retrieval import retrieve_passages
from antmoot.verifiers.features import extract_features, has_false_equation, has_repeated_line


@pytest.mark.parametrize(
    "line",
    [
        "The total is $204 + $160 + $330 = $794.",
        "So 1,200 x 3 = 3,500 in all",
        r"Then \(12 \times 12 = 124\).",
        "Cost = (3 + 4) * 2 = 11",
        "7 / 2 = 3.2",
    ],
)
def test_false_equation_is_detected(line):
    assert has_false_equation(f"First 2 + 2 = 4.\n{line}")


@pytest.mark.parametrize(
    "line",
    [
        "93 / 10.5 = 9 years",
        "So 5 / 3 = 1.66",
        "8 / 20 = 40%",
        "x + 2 * 3 = 10",
        "2x + 3 - 1 = 10",
        "half of 4 + 2 = 4",
        "17 / 5 = 3 R 2",
        "7 / 2 = 3 1/2",
        "(4 / 20) * 100 = 0.2 * 100 = 20",
        r"\sqrt 4 + 5 = 7",
        "2^3 + 1 = 9",
        "10:30 + 45 = 11:15",
        "500 * 4000 = 2 million",
        "1 / 0 = 5",
        "3/4 ÷ 1/2 = 1.5",
        "So 1,5 * 2 = 3",
        "1,00,000 / 4 = 25000",
        "1 + " * 5000 + "1 = 2",
    ],
    ids=lambda line: line[:30],
)
def test_valid_or_ambiguous_equation_is_not_flagged(line):
    assert not has_false_equation(line)


def test_repeated_line_must_be_long_and_occur_three_times():
    line = "She has the same number of apples.\n"
    assert (
        has_repeated_line(line * 3) and not has_repeated_line(line * 2) and not has_repeated_line("\\]\n" * 9)
    )


def extract_reply_features(question, text, answer, **reply):
    usage = Usage(completion_tokens=reply.pop("tokens", 120))
    solution = Solution(text, Answer(answer, answer))
    return extract_features(Question(question, kind="number"), Reply(text, usage, **reply), solution)


def test_typical_reply_has_zero_features():
    features = extract_reply_features("How many is 25% of 8?", "0.25 * 8 = 2\nAnswer: 2", "2", logprob=-0.2)
    assert len(features) == 7 and not any(features.values())


def test_faulty_reply_has_nonzero_features():
    features = extract_reply_features(
        "How many of 9, 4, 2 or 7?", "9 / 2 = 4.5\nAnswer: 5.5", "5.5", logprob=-0.6
    )
    assert {name: value for name, value in features.items() if value} == pytest.approx(
        {"uncountable": 1, "unsupported": 1, "unused": 0.5, "surprise": 2}
    )


def test_hidden_thinking_is_inferred_from_usage():
    features = extract_reply_features("What is it?", "Answer: 2", "2", tokens=4000)
    assert (features["thought"], features["thinking"]) == (1, pytest.approx(math.log(4)))


def test_retrieval_follows_link_to_passage_without_query_words():
    distractors = [f"Town {letter}: a town where someone was born." for letter in "ABCDEF"]
    first, second = "Grey Tide: a film directed by Orla Venn.", "Orla Venn: grew up in Sligo."
    question = Question("Where was the maker of Grey Tide born?", context=[second, *distractors, first])
    passages = retrieve_passages(question)
    assert (len(passages), passages[0], passages[-1]) == (4, second, first)
