"""Agent frameworks with their default settings, against the server on loopback."""

import json
from importlib.util import find_spec

import pytest

from tests.support.server import get_prompt
from tests.support.weather import FORECAST, QUESTION, Forecast, reply_as_agent

pytestmark = pytest.mark.skipif(
    not all(map(find_spec, ["pydantic_ai", "langchain", "dspy"])), reason="needs the [clients] extra"
)


@pytest.fixture
def get_weather(server, monkeypatch, tmp_path):
    """Point the clients at the server, and yield a tool that must be called once and voted on."""
    for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE"):
        monkeypatch.setenv(name, f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("DSPY_CACHEDIR", str(tmp_path))
    server.backend.reply, cities = reply_as_agent, []

    def get_weather(city: str) -> str:
        """Return the temperature in a city."""
        cities.append(city)
        return "4 degrees"

    yield get_weather
    assert cities == ["Oslo"]
    assert len(server.backend.requests) % 8 == 0


async def test_pydantic_ai_completes_tool_loop_and_structured_output(get_weather):
    import pydantic_ai

    result = await pydantic_ai.Agent("openai:sc", tools=[get_weather], output_type=Forecast).run(QUESTION)
    assert result.output == Forecast(city="Oslo", degrees=4)
    async with pydantic_ai.Agent("openai:sc").run_stream(QUESTION) as stream:
        assert await stream.get_output() == FORECAST


def test_langchain_completes_tool_loop_and_structured_output(get_weather):
    from langchain import agents

    agent = agents.create_agent("openai:sc", tools=[get_weather], response_format=Forecast)
    state = agent.invoke({"messages": [{"role": "user", "content": QUESTION}]})
    assert state["structured_response"] == Forecast(city="Oslo", degrees=4)


def reply_in_dspy_fields(body):
    call = {"name": "get_weather", "args": {"city": "Oslo"}}
    if "4 degrees" in get_prompt(body):
        call = {"name": "submit", "args": {"forecast": {"city": "Oslo", "degrees": 4}}}
    calls = json.dumps({"tool_calls": [call]})
    return f"<next_thought>\nGo on.\n</next_thought>\n<tool_calls>\n{calls}\n</tool_calls>"


def test_dspy_completes_tool_loop_and_structured_output(server, get_weather):
    import dspy

    server.backend.reply = reply_in_dspy_fields

    class AnswerQuestion(dspy.Signature):
        question: str = dspy.InputField()
        forecast: Forecast = dspy.OutputField()

    with dspy.context(lm=dspy.LM("openai/sc", api_base=f"{server.url}/v1", api_key="none")):
        prediction = dspy.ReAct(AnswerQuestion, tools=[get_weather])(question=QUESTION)
    assert prediction.forecast == Forecast(city="Oslo", degrees=4)
