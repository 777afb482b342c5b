"""A scripted agent that looks up the weather with a tool, and then reports it."""

from pydantic import BaseModel

from tests.support.server import make_tool_calls

QUESTION = "How warm is it in Oslo?"
FORECAST = "It is 4 degrees in Oslo."
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


class Forecast(BaseModel):
    city: str
    degrees: int


def reply_as_agent(body):
    """Call `get_weather` once. Then answer through another tool, as JSON or as text, as `body` requires."""
    names = [tool["function"]["name"] for tool in body.get("tools", ())]
    if "get_weather" in names and not any(message["role"] == "tool" for message in body["messages"]):
        return make_tool_calls(("get_weather", {"city": "Oslo"}))
    forecast_json = Forecast(city="Oslo", degrees=4).model_dump_json()
    if output_tools := [name for name in names if name != "get_weather"]:
        return make_tool_calls((output_tools[0], forecast_json))
    return forecast_json if "response_format" in body else FORECAST
