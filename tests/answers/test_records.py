"""The JSON output type: validation, the vote on fields, and grading."""

import json
import random
import time
from datetime import date

import pytest
from pydantic import BaseModel, field_validator

from antmoot import SC, Adaptive, Question, Result
from antmoot.answers import is_correct
from antmoot.answers.records import FieldBallot, grade_fields, vote_on_fields
from antmoot.answers.schemas import compile_schema
from antmoot.core.errors import InputError
from tests.support.scripted import ScriptedModel, reply_in_sequence, solve_with

ANY_OBJECT = {"type": "object"}
GOLD = {"vendor": "Acme", "number": "000123", "total": 12.5, "city": "Oslo"}


class Invoice(BaseModel):
    total: float
    due: date

    @field_validator("total")
    @classmethod
    def check_total(cls, total):
        assert total >= 0
        return total


async def vote_on(replies, output=ANY_OBJECT):
    texts = [reply if isinstance(reply, str) else json.dumps(reply) for reply in replies]
    return await solve_with(reply_in_sequence(*texts), "Extract.", SC(samples=len(texts)), output=output)


def merge_values(*values):
    return vote_on_fields([FieldBallot(value, 1.0) for value in values]).value


async def test_json_fields_vote_separately():
    result = await vote_on(
        [
            {"a": 0, "b": 2, "c/d": 3},
            {"a": 1, "b": 0, "c/d": 3},
            {"c/d": 3, "b": 2, "a": 1},
            {"a": 1, "b": 2, "c/d": 0},
            {"a": 1, "b": 9, "c/d": 3},
        ]
    )
    assert result.value == json.loads(result.answer) == {"a": 1, "b": 2, "c/d": 3}
    assert result.field_confidence == pytest.approx({"/a": 4.5 / 6, "/b": 3.5 / 6, "/c~1d": 4.5 / 6})


async def test_json_numbers_are_exact():
    result = await vote_on(
        [
            '{"id": 9007199254740992, "x": 0.1, "flag": true}',
            '{"id": 9007199254740993, "x": 0.10000000000000000001, "flag": 1}',
            '{"id": 9007199254740993, "x": 1.0000000000000000001e-1, "flag": 1.0}',
        ]
    )
    assert result.answer == '{"id": 9007199254740993, "x": 0.10000000000000000001, "flag": 1}'


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([["a", "b", "c"], ["b", "c"], ["x", "a", "b", "c"]], ["a", "b", "c"]),
        ([["b", "a"], ["a", "b"], ["a", "b"]], ["a", "b"]),
        ([[1, 5, 3], [1, 6, 3], [1, 7, 3]], [1, 5, 3]),
        ([["a", "a"], ["a"], ["a", "a", "b"]], ["a", "a"]),
        ([[0, 0, 1, 1], [1, 0, 0, 1], [1, 0, 1, 0]], [1, 0, 1, 1]),
        ([[], ["a"], []], []),
        (
            [
                [{"name": "pen", "count": 9, "price": 3}, {"name": "ink", "count": 1, "price": 7}],
                [{"name": "ink", "count": 4, "price": 7}, {"name": "pen", "count": 2, "price": 3}],
                [
                    {"name": "tax"},
                    {"name": "pen", "count": 2, "price": 8},
                    {"name": "ink", "count": 1, "price": 5},
                ],
            ],
            [{"name": "pen", "count": 2, "price": 3}, {"name": "ink", "count": 1, "price": 7}],
        ),
        ([{"a": "x"}, {"a": "x"}, {"a": None}, {"a": None}, {}], {"a": None}),
        ([{"a": 1, "extra": 2}, {"a": 1}, {"a": 1}], {"a": 1}),
        ([{"a": None}, {"a": {"b": 1, "c": 2}}, {"a": {"b": 1, "c": 3}}], {"a": {"b": 1, "c": 2}}),
    ],
)
def test_vote_on_fields_aligns_arrays_and_properties(values, expected):
    assert merge_values(*values) == expected


async def test_json_invalid_merge_gives_way_to_the_best_sample():
    schema = {"type": "object", "not": {"properties": {"a": {"const": 1}, "b": {"const": 1}}}}
    samples = [
        {"a": 1, "b": 2, "c": 0},
        {"a": 1, "b": 3, "c": 1},
        {"a": 2, "b": 1, "c": 1},
        {"a": 3, "b": 1, "c": 2},
    ]
    assert (await vote_on(samples, schema)).value == samples[1]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ('Here:\n```json\n{"a": 1}\n```\nDone.', {"a": 1}),
        ('See [1]. The record is {"a": "}"}, as asked.', {"a": "}"}),
        ('<think>{"a": 0}</think>{"a": 1}', {"a": 1}),
        ('{"items": [{"a": 1}, {"a"', None),
        ('{"a": NaN}', None),
        ('{"a": 1e999999999}', None),
        ('{"a": "\\ud800"}', None),
        ('{"a":' * 500 + "1" + "}" * 500, None),
        ("[1]", None),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_json_reply_is_found_and_validated(reply, expected):
    assert (await solve_with(lambda _: reply, "Extract.", "cot", output=ANY_OBJECT)).value == expected


async def test_json_value_is_an_instance_of_the_model():
    rejected = {"total": -1, "due": "2027-03-03"}
    result = await vote_on([rejected, rejected, {"total": 2, "due": "2027-03-03"}], Invoice)
    assert result.value == Invoice(total=2, due=date(2027, 3, 3))
    assert Result.model_validate_json(result.model_dump_json()).value == {"total": 2, "due": "2027-03-03"}


async def test_json_schema_reaches_every_sample():
    model = ScriptedModel(lambda _: "{}")
    await solve_with(model, "Extract.", SC(samples=3), output=ANY_OBJECT, system="Be brief.")
    assert [request.json_schema for request in model.requests] == [ANY_OBJECT] * 3
    assert all(json.dumps(ANY_OBJECT) in request.messages[0].content for request in model.requests)


async def test_adaptive_stops_when_every_field_is_settled():
    replies = ['{"a": 0, "b": 1}', '{"a": 1, "b": 0}', '{"a": 1, "b": 1}', '{"a": 1, "b": 1}']
    result = await solve_with(
        reply_in_sequence(*replies), "Extract.", Adaptive(rule="lead"), output=ANY_OBJECT
    )
    assert (result.value, result.usage.calls) == ({"a": 1, "b": 1}, 4)


async def test_auto_recovers_records_with_independent_field_errors():
    rng = random.Random(0)

    def script(_):
        return json.dumps(
            {name: rng.randrange(9) if rng.random() < 0.25 else value for name, value in GOLD.items()}
        )

    results = [
        await solve_with(script, f"Extract record {index}.", "auto", output=ANY_OBJECT)
        for index in range(100)
    ]
    assert sum(result.value == GOLD for result in results) >= 93
    assert sum(result.usage.calls for result in results) <= 600


def build_reference_chain(length):
    definitions = {str(index): {"allOf": [{"$ref": f"#/$defs/{index + 1}"}] * 2} for index in range(length)}
    return {"$ref": "#/$defs/0", "$defs": definitions | {str(length): {}}}


def build_nested_schema(depth):
    schema = {}
    for _ in range(depth):
        schema = {"items": schema}
    return schema


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (build_nested_schema(100), "levels deep"),
        ({"enum": list(range(30_000))}, "20,000 values"),
        ({"description": "x" * 600_000}, "characters"),
        (build_reference_chain(40), "expand to more than"),
        ({"anyOf": [{"$ref": "#"}]}, "refers to itself"),
        ({"$ref": "other.json"}, "not a pointer into the schema"),
        ({"$ref": "#/$defs/missing"}, "no target"),
        ({"type": "dict"}, "not valid"),
    ],
)
def test_compile_schema_refuses_bad_input(schema, message):
    with pytest.raises(InputError, match=message):
        compile_schema(schema)


def test_compile_schema_accepts_a_recursive_union():
    branch = {"type": "array", "items": {"$ref": "#"}}
    validator = compile_schema({"anyOf": [branch, branch | {"minItems": 1}, {"type": "integer"}]})
    assert validator.is_valid([[1], 2])
    assert not validator.is_valid(json.loads("[" * 20 + "null" + "]" * 20))


def test_vote_on_fields_takes_linear_time():
    def measure_seconds(sample_count, item_count):
        rng = random.Random(0)
        ballots = [
            FieldBallot([{"id": index, "kind": "a", "x": rng.random()} for index in range(item_count)], 1.0)
            for _ in range(sample_count)
        ]
        start = time.process_time()
        vote_on_fields(ballots)
        return time.process_time() - start

    baseline = measure_seconds(8, 100)
    assert measure_seconds(80, 100) < 30 * baseline
    assert measure_seconds(8, 1000) < 30 * baseline


async def test_json_grading_is_by_field():
    gold = '{"total": 12.50, "note": null, "to": {"name": "Co", "zip": "02134"}, "tags": ["a", "b"]}'
    answer = '{"to": {"zip": "02134", "name": "CO"}, "total": 12.5, "tags": ["a"], "extra": 1}'
    assert grade_fields(answer, gold) == {
        "/total": True,
        "/note": True,
        "/to/name": False,
        "/to/zip": True,
        "/tags": False,
        "/extra": False,
    }
    assert not any(grade_fields(None, gold).values())
    question = Question("Extract.", kind="json")
    assert await is_correct(gold.replace("12.50", "1.25e1"), gold, question)
    assert not await is_correct(answer, gold, question)


def test_records_that_python_compares_as_equal_are_not_unanimous():
    vote = vote_on_fields([FieldBallot({"flags": [value]}, 1.0) for value in (True, 1, 1)])
    assert json.dumps(vote.value) == '{"flags": [1]}'
    assert vote.top_weights == (2, 1)


def test_unanimous_part_reports_the_support_of_each_field():
    items = [{"name": "bolt", "sizes": [4]}, {}]
    vote = vote_on_fields([FieldBallot({"items": items, "total": total}, 1.0) for total in (1, 1, 2)])
    pointers = ["/items", "/items/0", "/items/0/name", "/items/0/sizes", "/items/0/sizes/0", "/items/1"]
    assert dict(vote.iterate_support()) == dict.fromkeys(pointers, 3) | {"/total": 2}
