from antmoot.answers import get_output_type
from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.core.strategy import Strategy
from antmoot.reasoning.attempts import attempt, request_final_answer


class CoT(Strategy):
    """Chain of Thought: one greedy solution.

    Wei et al., arXiv 2201.11903.
    """

    async def solve(self, run: Run) -> Solution:
        solution = await attempt(run)
        ended_without_answer = solution.answer is None and run.trace.calls[-1].finish == "stop"
        if ended_without_answer and solution.reasoning and get_output_type(run.question).supports_steps:
            return await request_final_answer(run, solution.reasoning)
        return solution
