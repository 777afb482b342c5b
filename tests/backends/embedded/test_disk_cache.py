"""The disk cache of static prefixes, on a tiny random model."""

import pytest

from antmoot import Message, Question, Request
from antmoot.backends.embedded import open_embedded
from antmoot.reasoning.prompts import opening
from tests.support.tiny_model import write_adapter

QUESTION = Question("What is 6 * 7?", kind="number")


@pytest.fixture
def list_cache_files(tiny):
    def list_files():
        return list(tiny.parent.glob("assets/antmoot/preambles/*/*"))

    for file in list_files():
        file.unlink()
    return list_files


def build_static_prompts(text):
    return [opening(Question(text, kind=kind)) for kind in ("number", "math", "text")]


async def complete_after_reload(tiny, question=QUESTION, **options):
    """Answer `question` with a newly loaded model, whose KV cache is empty."""
    model = await open_embedded(str(tiny), threads=1, static_prompts=build_static_prompts, **options)
    try:
        return await model.complete(Request(opening(question), max_tokens=12))
    finally:
        await model.close()


async def test_second_load_hits_the_cache_and_gives_the_same_reply(tiny, list_cache_files):
    cold, warm = await complete_after_reload(tiny), await complete_after_reload(tiny)
    assert (warm.text, warm.logprob) == (cold.text, cold.logprob)
    assert cold.usage.cached_tokens == 0 and warm.usage.cached_tokens > 100
    assert len(list_cache_files()) == 1


async def test_cache_stores_no_user_text(tiny, list_cache_files):
    await complete_after_reload(tiny, Question("Write a poem.", kind="open"))
    await complete_after_reload(
        tiny, Question(QUESTION.text, history=[Message("system", "A secret.")], kind="number")
    )
    assert not list_cache_files()
    contents = []
    for text in ("a secret sum", "12 others"):
        await complete_after_reload(tiny, Question(text, kind="number"))
        [file] = list_cache_files()
        contents.append((file.name, file.stat().st_size))
    assert contents[0] == contents[1]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-50], lambda data: data[:900] + bytes(99) + data[999:]]
)
async def test_damaged_cache_file_is_recomputed(tiny, list_cache_files, damage):
    first = await complete_after_reload(tiny)
    [file] = list_cache_files()
    file.write_bytes(damage(file.read_bytes()))
    recomputed = await complete_after_reload(tiny)
    assert (recomputed.logprob, recomputed.usage.cached_tokens) == (first.logprob, 0)
    assert (await complete_after_reload(tiny)).usage.cached_tokens


async def test_cache_key_includes_the_context_size(tiny, list_cache_files):
    await complete_after_reload(tiny, context=512)
    assert not (await complete_after_reload(tiny, context=1024)).usage.cached_tokens


async def test_model_works_if_the_cache_directory_cannot_be_created(tiny, list_cache_files):
    await complete_after_reload(tiny)
    [file] = list_cache_files()
    file.unlink()
    file.parent.rmdir()
    file.parent.touch()
    try:
        assert (await complete_after_reload(tiny)).usage.completion_tokens
    finally:
        file.parent.unlink()


async def test_cache_key_includes_the_adapter_and_old_files_are_evicted(
    tiny, list_cache_files, tmp_path, monkeypatch
):
    monkeypatch.setattr("antmoot.backends.embedded.disk_cache.MAX_CACHE_FILES", 1)
    write_adapter(tmp_path, tiny)
    await complete_after_reload(tiny)
    previous_files = list_cache_files()
    assert not (await complete_after_reload(tiny, adapter=tmp_path)).usage.cached_tokens
    assert len(list_cache_files()) == 1 and list_cache_files() != previous_files
