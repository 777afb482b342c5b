import pytest

import antmoot
from antmoot import SC, Budget, InputError
from antmoot.batch.inputs import hash_path
from antmoot.core.errors import FatalError
from tests.support.arithmetic_questions import make_adding_model, make_sum_questions
from tests.support.scripted import ScriptedModel


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(
    ("change", "changed_key"),
    [
        ({"source": make_sum_questions(3)}, "questions"),
        ({"strategy": SC(samples=3)}, "strategies"),
        ({"model": make_adding_model(name="other")}, "models"),
        ({"budget": Budget(calls=9)}, "caps"),
        ({"seed": 1}, "seed"),
    ],
)
def test_changed_settings_are_rejected_without_writes(tmp_path, change, changed_key):
    settings = {
        "source": make_sum_questions(2),
        "strategy": SC(samples=2),
        "model": make_adding_model(),
        "out": tmp_path,
    }
    antmoot.run(**settings)
    before = read_files(tmp_path)
    with pytest.raises(InputError, match=rf"other settings \({changed_key}\).*add --replay"):
        antmoot.run(**settings | change)
    assert read_files(tmp_path) == before
    antmoot.run(**settings, parallel=1, concurrency=2, total=Budget(tokens=10**6))
    assert read_files(tmp_path) == before


def test_input_file_must_exist_and_be_unchanged(tmp_path):
    examples, out, model = tmp_path / "examples.csv", tmp_path / "out", make_adding_model()

    def run_evaluation():
        strategies = ["cot", antmoot.FoT(knowledge=examples, trees=1, rollouts=0)]
        return antmoot.evaluate(make_sum_questions(1), strategies, model=model, out=out)

    with pytest.raises(InputError, match=r"examples\.csv"):
        run_evaluation()
    assert not model.requests
    examples.write_text("question,answer\nOne and one?,2")
    run_evaluation()
    before = read_files(out)
    examples.write_text("question,answer\nOne and two?,3")
    with pytest.raises(InputError, match=r"other settings \(contents of .*examples\.csv"):
        run_evaluation()
    assert read_files(out) == before
    examples.write_text("question,answer\nOne and one?,2")
    assert run_evaluation().status.finished == 2


def test_hash_path_covers_directory_inputs_only(tmp_path):
    (weights := tmp_path / "weights").write_text("one")
    before = hash_path(tmp_path)
    (tmp_path / "journal.jsonl").write_text("the run that trained it went on")
    assert hash_path(tmp_path) == before
    weights.write_text("two")
    assert (edited := hash_path(tmp_path)) != before
    weights.rename(tmp_path / "other")
    assert hash_path(tmp_path) not in (before, edited)


def test_resume_ignores_output_paths_and_repeats_warnings(tmp_path):
    strategy = antmoot.BoT(store=tmp_path / "store.json", learn=True, programs=False)
    for _ in range(2):
        model = ScriptedModel(lambda _: "Answer: 1000")
        status = antmoot.run(make_sum_questions(1), strategy, model=model, out=tmp_path / "out").status
        assert (status.finished, status.failed) == (1, 0)
        assert any("still learning" in warning for warning in status.warnings)
    assert not model.requests


def test_settings_are_replaceable_until_run_starts(tmp_path):
    with pytest.raises(FatalError):
        antmoot.run(
            make_sum_questions(1),
            "cot",
            model=make_adding_model(lambda *_: FatalError("no model"), name="typo"),
            out=tmp_path,
        )
    assert (
        antmoot.run(make_sum_questions(1), "cot", model=make_adding_model(), out=tmp_path).status.finished
        == 1
    )


@pytest.mark.parametrize("name", ["answers.jsonl", "run.json"])
def test_unrelated_directory_is_not_modified(tmp_path, name):
    (tmp_path / name).write_text('{"version": 1}')
    with pytest.raises(InputError, match="not a run's"):
        antmoot.run(make_sum_questions(1), "cot", model=make_adding_model(), out=tmp_path)
    assert read_files(tmp_path) == {name: b'{"version": 1}'}


def test_default_directory_depends_on_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = make_adding_model()
    paths = [antmoot.run(make_sum_questions(count), "cot", model=model).path for count in (2, 2, 3)]
    assert paths[0] == paths[1] != paths[2]
    assert len(model.requests) == 3


def test_changed_check_is_applied_from_journal(tmp_path):
    model = make_adding_model()
    for check, expected in ((lambda _: False, None), (lambda _: True, "1000")):
        [row] = antmoot.run(make_sum_questions(1), SC(samples=2), model=model, out=tmp_path, check=check)
        assert row.result.answer == expected
    assert len(model.requests) == 2


def test_default_directory_matches_first_release(tmp_path, monkeypatch):
    """The name hashes the table fingerprint and all of `run.json`, on which stored runs depend."""
    monkeypatch.chdir(tmp_path)
    status = antmoot.run(make_sum_questions(2), SC(samples=2), model=make_adding_model()).status
    assert status.directory.name == "questions-05d86fe6"
