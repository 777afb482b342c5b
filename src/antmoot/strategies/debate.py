from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from antmoot.answers import unanimous, vote
from antmoot.core.errors import ContextOverflowError
from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.core.strategy import Strategy
from antmoot.reasoning.attempts import attempt, suppress_model_error
from antmoot.reasoning.labels import poll_labels
from antmoot.reasoning.prompts import (
    Messages,
    append_text,
    append_turn,
    format_numbered,
    format_solution,
    format_solutions,
    join_paragraphs,
    opening,
)
from antmoot.reasoning.selection import choose_solution, describe_stance, find_verified

OPPOSE_INSTRUCTION = "You disagree. Find what is wrong with it, and write your own solution in full."
REBUT_INSTRUCTION = "Do you agree? Check both sides against the question, then write your solution in full."
MODERATE_INSTRUCTION = (
    "Which solution is correct? Reply with its number only, or with 0 if it is not yet clear."
)
UNDECIDED_LABEL = "0"


@dataclass(frozen=True)
class _Agent:
    """A debater's current solution, and the prompt that produced it."""

    history: Messages
    solution: Solution

    async def take_turn(self, run: Run, instruction: str, temperature: float) -> _Agent:
        """Return the agent after one more turn. If the turn yields no answer, the agent is unchanged."""

        async def revise_from(history: Messages) -> _Agent:
            revised = await attempt(run, history, temperature=temperature, revising=True, purpose="debate")
            return _Agent(history, revised)

        async def revise_within_context() -> _Agent:
            if self.solution.answer:
                try:
                    return await revise_from(
                        append_turn(self.history, format_solution(self.solution), instruction)
                    )
                except ContextOverflowError as error:
                    run.warnings.add(f"the debate went on without its earlier turns: {error}")
            return await revise_from(append_text(opening(run.question), instruction))

        agent = await suppress_model_error(run, revise_within_context())
        return agent if agent and agent.solution.answer else self


class Debate(Strategy):
    """Multi-Agent Debate: agents read one another's solutions and answer again.

    The voted form is Du et al.'s, arXiv 2305.14325, and the moderated Liang et al.'s, arXiv 2305.19118.
    """

    form: Literal["voted", "moderated"] = "voted"
    """In the voted form, agents revise concurrently and then vote. In the moderated form, two agents
    argue and a moderator decides."""
    agents: int = Field(default=3, ge=2, le=256)
    """The number of agents (voted)."""
    rounds: int | None = Field(default=None, ge=1, le=100)
    """The number of rounds, including the first answers. The default is 2 for voted and at most 3 for
    moderated."""
    temperature: float | None = Field(default=None, ge=0, le=2)
    """The sampling temperature of the agents. The default is 1 for voted and 0 for moderated."""

    async def solve(self, run: Run) -> Solution:
        if self.form == "voted":
            return await self._run_voted_debate(run, 1.0 if self.temperature is None else self.temperature)
        return await self._run_moderated_debate(run, self.temperature or 0.0)

    async def _run_voted_debate(self, run: Run, temperature: float) -> Solution:
        async def revise_agent(index: int) -> tuple[int, _Agent]:
            agent = agents[index]
            instruction = format_solutions(run.question, solutions[:index] + solutions[index + 1 :])
            return index, await agent.take_turn(run, instruction, temperature) if instruction else agent

        solutions = await run.map(lambda _: attempt(run, temperature=temperature), range(self.agents))
        agents = [_Agent(opening(run.question), solution) for solution in solutions]
        for round_index in range(1, self.rounds or 2):
            if find_verified(solutions):
                break
            revised_agents = dict(await run.map(revise_agent, range(len(agents))))
            agents = [revised_agents.get(index, agent) for index, agent in enumerate(agents)]
            solutions = [agent.solution for agent in agents]
            _record_round(run, round_index + 1, solutions)
        return find_verified(solutions) or vote(solutions).with_stop_reason("vote")

    async def _run_moderated_debate(self, run: Run, temperature: float) -> Solution:
        async def respond_to(agent: _Agent, opponent: _Agent, instruction: str) -> _Agent:
            if opponent.solution.verified:
                return agent
            argument = f"The other side says:\n{format_solution(opponent.solution)}"
            return await agent.take_turn(run, join_paragraphs(argument, instruction), temperature)

        prompt = opening(run.question)
        transcript: Messages = ()
        first = _Agent(prompt, await attempt(run, temperature=temperature))
        second = await respond_to(_Agent(prompt, Solution("", None)), first, OPPOSE_INSTRUCTION)
        initial_solutions = [first.solution, second.solution]
        for round_index in range(self.rounds or 3):
            if round_index:
                first = await respond_to(first, second, REBUT_INSTRUCTION)
                second = await respond_to(second, first, REBUT_INSTRUCTION)
            solutions = [first.solution, second.solution]
            _record_round(run, round_index + 1, solutions)
            if verified := find_verified(solutions):
                return verified
            valid_solutions = [solution for solution in solutions if solution.is_valid]
            if unanimous(valid_solutions):
                return vote(solutions).with_stop_reason(
                    "agreed" if valid_solutions == solutions else "unopposed"
                )
            if not valid_solutions:
                continue
            task = join_paragraphs(
                format_numbered("Solution", map(format_solution, solutions)), MODERATE_INSTRUCTION
            )
            transcript = (
                append_turn(transcript, UNDECIDED_LABEL, task) if transcript else append_text(prompt, task)
            )
            shares = await poll_labels(
                run, transcript, (UNDECIDED_LABEL, "1", "2"), 1, 0.0, purpose="moderate"
            )
            if (label := max(shares, key=shares.__getitem__, default=UNDECIDED_LABEL)) != UNDECIDED_LABEL:
                return solutions[int(label) - 1].with_confidence(shares[label]).with_stop_reason("ruled")
        return (await choose_solution(run, initial_solutions)).with_stop_reason("judged")


def _record_round(run: Run, round_number: int, solutions: list[Solution]) -> None:
    stances = [describe_stance(f"Agent {number}", solution) for number, solution in enumerate(solutions, 1)]
    run.note("debate", round=round_number, answers=stances)
