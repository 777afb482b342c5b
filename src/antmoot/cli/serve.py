"""`antmoot serve`: serve the strategies through an OpenAI-compatible API."""

import os
from typing import TYPE_CHECKING, Annotated

from typer import Option

from antmoot.cli import flags
from antmoot.cli.options import BudgetFlags, expand_flag_groups
from antmoot.cli.output import print_status, print_warnings
from antmoot.cli.strategy_options import StrategyFlags
from antmoot.core.errors import InputError, require_extra

if TYPE_CHECKING:
    from pathlib import Path

    from antmoot.engine import Engine
    from antmoot.server.config import ServerConfig

BYTES_PER_MIB = 1 << 20


@expand_flag_groups
def serve_api(
    *,
    host: Annotated[
        str, Option(help="Listen on this address. A non-loopback address requires ANTMOOT_SERVER_KEY.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="Listen on this port. 0 selects a free port.")] = 8000,
    strategy_name: flags.StrategyFlag = None,
    assignments: flags.OptionsFlag = None,
    models: flags.ModelsFlag = None,
    base_url: flags.BaseUrlFlag = None,
    config: flags.ConfigFlag = None,
    strategy_flags: StrategyFlags,
    budget_flags: BudgetFlags,
    concurrency: flags.ConcurrencyFlag = None,
    max_active_requests: Annotated[
        int, Option("--active", min=1, help="Process at most this many requests concurrently.")
    ] = 32,
    max_queued_requests: Annotated[
        int, Option("--queue", min=0, help="Queue at most this many requests. Further requests get HTTP 429.")
    ] = 256,
    max_body_mib: Annotated[
        int, Option("--max-body", min=1, metavar="MIB", help="Limit the size of a request body, in MiB.")
    ] = 8,
    allow_image_urls: Annotated[
        bool, Option("--image-urls", help="Allow image URLs in requests. The backend fetches them.")
    ] = False,
    export_traces: Annotated[
        bool, Option("--otel", help="Export OpenTelemetry traces to OTEL_EXPORTER_OTLP_ENDPOINT.")
    ] = False,
) -> None:
    """Serve the strategies through an OpenAI-compatible API."""
    import asyncio

    from antmoot.engine import Engine
    from antmoot.server.config import ServerConfig
    from antmoot.strategies import DEFAULT_STRATEGY, STRATEGY_NAMES

    default_name = strategy_name or DEFAULT_STRATEGY
    strategies = strategy_flags.build_strategies([*STRATEGY_NAMES, default_name], assignments, is_sweep=False)
    server_config = ServerConfig(
        key=os.environ.get("ANTMOOT_SERVER_KEY", "").strip() or None,
        default=next(iter(strategies.keys() - STRATEGY_NAMES), default_name.lower()),
        strategies=strategies,
        limits=budget_flags.to_budget(),
        max_active_requests=max_active_requests,
        max_queued_requests=max_queued_requests,
        max_body_bytes=max_body_mib * BYTES_PER_MIB,
        allow_image_urls=allow_image_urls,
    )
    engine = Engine(models, base_url=base_url, config=config, concurrency=concurrency)
    asyncio.run(_run_server(engine, server_config, strategy_flags.gate, host, port, export_traces))


async def _run_server(
    engine: Engine, server_config: ServerConfig, gate: Path | None, host: str, port: int, export_traces: bool
) -> None:
    import logging
    from contextlib import AsyncExitStack

    from antmoot.server.app import create_app
    from antmoot.server.config import validate_strategy_files
    from antmoot.server.runtime import create_http_server, get_listener_url, open_listener

    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("antmoot.server").setLevel(logging.INFO)
    async with AsyncExitStack() as stack:
        # Bind first, so that a port in use is reported before a model is downloaded.
        listener = stack.enter_context(open_listener(host, port, server_config.key))
        observers = []
        if export_traces:
            with require_extra("otel", "exported traces"):
                from antmoot.server.tracing import export_spans
            observers.append(stack.enter_context(export_spans()))
        await stack.enter_async_context(engine)
        unpriced_names = [model.name for model in engine.pool if not model.price]
        if server_config.limits.cost and unpriced_names:
            raise InputError(
                f"--max-cost requires a price for {unpriced_names[0]}: "
                "set input_price and output_price in the config"
            )
        server_config, warnings = await validate_strategy_files(engine, server_config, gate)
        print_warnings(warnings)
        server = create_http_server(create_app(engine, server_config, observers))
        url = get_listener_url(listener)
        print_status(f"Serving {engine.pool[-1].name} at {url}/v1, with a playground at {url}")
        await server.serve([listener])
