"""The strategy behind the `plain` model."""

from dataclasses import replace

from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.core.strategy import Strategy
from antmoot.reasoning.attempts import build_request, read


class DirectCall(Strategy):
    """Sends the conversation in one call, with the client's sampling parameters."""

    name = "plain"

    temperature: float = 0.0
    top_p: float = 1.0
    stop: tuple[str, ...] = ()

    async def solve(self, run: Run) -> Solution:
        request = build_request(run, temperature=self.temperature, top_p=self.top_p)
        reply = await run.ask(replace(request, stop=self.stop), purpose="reply")
        return (await read(run, reply)).with_stop_reason("chat")
