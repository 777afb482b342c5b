"""Turns a `Task` into an `Output`. Only this module chooses among a search, a direct call and the proxy.

Each `_plan_*` function validates the task at once, before a stream opens, and returns the deferred work.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from antmoot.answers import get_output_type
from antmoot.backends.remote import forward_fields
from antmoot.backends.remote.output_limit import MAX_TOKENS_FIELDS
from antmoot.backends.remote.proxy import UpstreamError
from antmoot.core.errors import BudgetExceededError, InputError
from antmoot.core.question import Message, Question, merge_consecutive_roles
from antmoot.core.result import Result
from antmoot.core.strategy import Strategy
from antmoot.engine import Engine, validate_question
from antmoot.server.config import PLAIN, ServerConfig
from antmoot.server.context import RequestContext, get_upstream_model
from antmoot.server.direct_call import DirectCall
from antmoot.server.errors import ApiError
from antmoot.server.media import validate_inline_media
from antmoot.server.output import build_output
from antmoot.server.summary import summarize_result
from antmoot.server.task import Output, Task

REPAIR_INSTRUCTION = "That is not valid under the JSON Schema. Reply with only the corrected JSON."
DIRECT_CHAT_STRATEGIES = {"auto"}
"""The strategies under which an open-ended message gets one call instead of a search."""

Plan = Callable[[], Awaitable[Output]]


class Pipeline:
    """Plans tasks for one open engine."""

    def __init__(self, engine: Engine, config: ServerConfig) -> None:
        self._engine, self._config = engine, config
        self._allowed_models = {
            *(model.name for model in engine.pool),
            *engine.config.models,
            *(name for strategy in config.strategies.values() for name in strategy.get_model_names()),
        }

    def resolve_model_name(self, model: str) -> str:
        """Return a strategy's name or `plain`.

        The backend model's name selects the default strategy, so that a client changes only its base URL.
        """
        if model.lower() in self._config.model_names:
            return model.lower()
        upstream_model = get_upstream_model(self._engine)
        if model == self._engine.pool[-1].name or (upstream_model and model == upstream_model.served_name):
            return self._config.default
        message = f"unknown model {model[:100]!r}: choose from {', '.join(self._config.model_names)}"
        raise ApiError(404, "model_not_found", message, "model")

    def plan_task(self, task: Task) -> tuple[RequestContext, Plan]:
        """Validate `task` and choose how to run it. No model is called until the plan is awaited."""
        name = self.resolve_model_name(self._config.default if task.model is None else task.model)
        context = RequestContext(self._engine, name, self._config.resolve_budget(task.budget))
        return context, self._select_plan(context, task, self._build_strategy(name, task.options))

    def _build_strategy(self, name: str, options: Mapping[str, object]) -> Strategy:
        if name != PLAIN:
            return self._config.resolve_strategy(name, options, self._allowed_models)
        if options:
            raise InputError(f"{PLAIN} has no options")
        return DirectCall()

    def _select_plan(self, context: RequestContext, task: Task, strategy: Strategy) -> Plan:
        if task.question is not None:
            return _plan_solve(context, task, validate_question(task.question), strategy)
        is_plain, can_proxy = strategy.name == PLAIN, context.upstream_model is not None
        if can_proxy and (task.proxy_feature or is_plain):
            validate_inline_media(task.upstream_body, allow_image_urls=self._config.allow_image_urls)
            return _plan_proxy(context, task)
        if feature := task.proxy_feature:
            raise ApiError.for_unsupported(feature, f"the embedded model does not support {feature[:100]}")
        if is_plain or strategy.name not in DIRECT_CHAT_STRATEGIES:
            return _plan_search(context, task, _build_question(task, is_plain=is_plain), strategy)
        shared_options = strategy.model_dump(include={"reply_tokens", "reasoning_effort"}, exclude_unset=True)
        direct_call = DirectCall(**shared_options)
        if can_proxy and not task.has_question:
            return _plan_direct_chat(context, task, None, direct_call)
        question = _build_question(task)
        if get_output_type(question).is_comparable:
            return _plan_search(context, task, question, strategy)
        if can_proxy:
            return _plan_direct_chat(context, task, question, direct_call)
        return _plan_search(context, task, question, direct_call)


def _plan_solve(context: RequestContext, task: Task, question: Question, strategy: Strategy) -> Plan:
    """Plan a search whose `Result` is returned unformatted."""

    async def run_solve() -> Output:
        return Output(result=await context.solve(question, strategy, task.choose_seed()))

    return run_solve


def _plan_proxy(context: RequestContext, task: Task) -> Plan:
    """Plan to send the request upstream once, unchanged."""
    if context.model_name != PLAIN:
        context.warnings.append(
            f"a request with {task.proxy_feature} is proxied to the model, without {context.model_name}"
        )
        context.model_name = PLAIN
    _validate_choice_count(context, task)
    metadata = {"warnings": context.warnings, "ignored": task.dropped_fields}

    async def proxy_request() -> Output:
        response = await context.send_upstream(task.upstream_body, relay_chunks=task.stream)
        return Output(upstream_response=response, metadata=metadata if any(metadata.values()) else {})

    return proxy_request


def _plan_direct_chat(
    context: RequestContext, task: Task, question: Question | None, direct_call: DirectCall
) -> Plan:
    """Plan to proxy open-ended chat, so that it streams token by token.

    If the request fails before its first chunk, `direct_call` solves `question`, with the engine's retries
    and parameter adaptation. `question` is None if the conversation ends with the assistant.
    """
    _validate_choice_count(context, task)
    fallback = None
    if question and task.choice_count == 1 and context.budget.calls != 1:
        fallback = _plan_search(context, task, question, direct_call)
    body = dict(task.upstream_body)
    if any(message.tool_calls or message.role == "tool" for message in task.messages):
        validate_inline_media(body, allow_image_urls=False)
    else:
        turns = merge_consecutive_roles(task.messages)
        body["messages"] = [{"role": turn.role, "content": turn.content} for turn in turns]
    if direct_call.reasoning_effort:
        body["reasoning_effort"] = direct_call.reasoning_effort
    if "reply_tokens" in direct_call.model_fields_set:
        limit_fields = [name for name in MAX_TOKENS_FIELDS if body.get(name)] or ["max_tokens"]
        body |= dict.fromkeys(limit_fields, _choose_reply_tokens(task, direct_call))
    ignored_fields = [name for name in task.unused_fields if name not in body]

    async def run_direct_chat() -> Output:
        try:
            response = await context.send_upstream(body, relay_chunks=task.stream)
        except UpstreamError as error:
            if context.has_relayed_chunk or not fallback:
                raise
            context.warnings.append(f"the request was sent again with fewer parameters: {error}")
            return await fallback()
        summary = {"confidence": None, "calibrated": False, "stop": "chat", "seed": task.seed}
        return _add_metadata(Output(upstream_response=response), context, summary, ignored_fields)

    return run_direct_chat


def _plan_search(context: RequestContext, task: Task, question: Question, strategy: Strategy) -> Plan:
    """Plan to run `strategy` in the engine and to format its result as the task requires."""
    if task.choice_count > 1:
        message = f"{context.model_name} gives one answer: n must be 1, got {task.choice_count}"
        raise ApiError.for_unsupported("n", message)
    is_direct, ignored_fields = strategy.name == PLAIN, list(task.unused_fields)
    overrides: dict[str, object] = {}
    if is_direct:  # Its reply goes to the client unchanged, so it uses the client's sampling parameters.
        overrides |= {"stop": () if task.is_structured else task.stop, **task.sampling}
    else:
        ignored_fields += task.sampling
    # A reply that ends in a short answer may exceed `max_tokens`, because the answer alone can be returned.
    has_short_answer = get_output_type(question).is_comparable and not task.is_structured
    if task.max_tokens and (not has_short_answer or task.max_tokens > strategy.reply_tokens):
        overrides["reply_tokens"] = _choose_reply_tokens(task, strategy)
    if strategy.reasoning_effort is None:
        overrides["reasoning_effort"] = task.reasoning_effort
    elif task.reasoning_effort not in (None, strategy.reasoning_effort):
        ignored_fields.append("reasoning_effort")
    strategy = strategy.model_copy(update=overrides)

    async def run_search() -> Output:
        relay_text = is_direct and task.stream and not task.is_structured
        with forward_fields(task.forwarded_fields):
            result = await context.solve(question, strategy, task.choose_seed(), relay_text=relay_text)
            if question.kind == "json":
                result = await _repair_json(context, result, strategy)
        summary = await summarize_result(result)
        output = build_output(result, task, summary.get("answer"))
        return _add_metadata(output, context, summary, sorted(ignored_fields))

    return run_search


async def _repair_json(context: RequestContext, result: Result, strategy: Strategy) -> Result:
    """Ask for one correction if no complete reply is valid, so that there is no vote to contradict."""
    has_complete_reply = result.reasoning and any(call.finish == "stop" for call in result.trace.calls)
    if result.votes or result.answer or result.options.get("min_confidence") or not has_complete_reply:
        return result
    turns = (Message("assistant", result.reasoning), Message("user", REPAIR_INSTRUCTION))
    question = replace(result.question, tool_turns=(*result.question.tool_turns, *turns))
    repair_call = DirectCall(reply_tokens=strategy.reply_tokens, reasoning_effort=strategy.reasoning_effort)
    context.warnings.append("no reply was valid under the schema, so the model was asked for a correction")
    with suppress(BudgetExceededError):
        return await context.solve(question, repair_call, result.seed)
    return result


def _build_question(task: Task, *, is_plain: bool = False) -> Question:
    """Return the user's last message as a question, between the messages that precede and follow it."""
    if not task.has_question:
        raise InputError("messages: the last message must be the user's, or a tool's result that follows it")
    index = max(index for index, message in enumerate(task.messages) if message.role == "user")
    kind = None if task.is_structured else "open" if is_plain else task.kind
    question = Question(
        task.messages[index].content,
        history=task.messages[:index],
        tool_turns=task.messages[index + 1 :],
        kind=kind,
        json_schema=task.json_schema,
        tools=task.tools,
        tool_choice=task.tool_choice,
        # Any message may specify a task or a format, which added instructions would contradict.
        is_prompt_fixed=kind is None,
    )
    return validate_question(question)


def _validate_choice_count(context: RequestContext, task: Task) -> None:
    if (max_calls := context.budget.calls) and task.choice_count > max_calls:
        raise ApiError.for_unsupported("n", f"n={task.choice_count} exceeds the limit of {max_calls} calls")


def _choose_reply_tokens(task: Task, strategy: Strategy) -> int:
    """Return the task's `max_tokens`, which overrides the default `reply_tokens` but not an explicit one."""
    max_tokens = task.max_tokens or strategy.reply_tokens
    is_explicit = "reply_tokens" in strategy.model_fields_set
    return min(max_tokens, strategy.reply_tokens) if is_explicit else max_tokens


def _add_metadata(
    output: Output, context: RequestContext, summary: Mapping[str, object], ignored_fields: Sequence[str]
) -> Output:
    usage, warnings = context.usage, [*context.warnings, *output.warnings]
    metadata = {**summary, "usage": usage, "warnings": warnings, "ignored": ignored_fields}
    return replace(output, usage=usage, metadata=metadata)
