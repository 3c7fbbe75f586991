"""The application: the API, MCP, the gateway and the dashboard behind one guard."""

import warnings
from functools import cache, partial

from fastapi import FastAPI
from pydantic.warnings import UnsupportedFieldAttributeWarning
from starlette.routing import Route

from remit import __version__
from remit.interfaces.api import (
    agents,
    approvals,
    changes,
    evals,
    events,
    goals,
    insight,
    keys,
    providers,
    runs,
    secrets,
    tasks,
    users,
)
from remit.interfaces.dashboard import router as dashboard
from remit.interfaces.http import problems
from remit.interfaces.http.guard import MAX_BODY_BYTES, Guard
from remit.interfaces.mcp.endpoint import Endpoint
from remit.interfaces.server import login, monitoring
from remit.interfaces.server.openapi import describe
from remit.runtime import gateway
from remit.runtime.core.context import Runtime
from remit.services.operations import api_keys, claims
from remit.store.batching import Batches

API = (
    tasks.router,
    runs.router,
    goals.router,
    changes.router,
    events.router,
    agents.router,
    approvals.router,
    providers.router,
    secrets.router,
    users.router,
    keys.router,
    insight.router,
    evals.router,
)


def create_app(runtime: Runtime, host: str = "localhost") -> FastAPI:
    """`host` is a name to answer to, beside localhost and that of the public URL."""
    # FastAPI silences this about its own fields, but not for models that are built on first use.
    warnings.filterwarnings("ignore", "The 'alias' attribute", UnsupportedFieldAttributeWarning)
    mcp = Endpoint(runtime, MAX_BODY_BYTES)
    app = FastAPI(
        lifespan=lambda _: mcp.running(),
        title="Remit",
        version=__version__,
        description="Runs, goals and the people and agents behind them. Amounts named `_micros` are micro-dollars.",
        docs_url=None,  # those pages load their scripts from other hosts
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # it would record paths, with login tokens
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.openapi = cache(partial(describe, app))  # type: ignore[method-assign]
    app.state.tools, app.state.closing, app.state.login_failures = runtime.functions.app, False, login.Failures()
    # Requests that arrive together share these transactions. Nothing is cached, so a revoked key stops at once.
    app.state.credentials = Batches(lambda tokens: runtime.storage.read(api_keys.authenticate_all, tokens))
    app.state.claims = Batches(lambda bids: runtime.storage.write(claims.claim_all, bids))
    problems.install(app)
    app.add_middleware(Guard, storage=runtime.storage, host=host)
    app.add_middleware(monitoring.Observer)
    for router in API:
        app.include_router(router, prefix="/api/v1")
    app.include_router(login.router)
    app.include_router(dashboard.router)
    app.state.error_page = dashboard.error_page
    app.state.gateway = gateway.app(runtime)
    app.mount("/gateway", app.state.gateway, name="gateway")
    app.include_router(monitoring.router)
    app.router.routes.append(Route("/mcp", mcp, methods=["POST"], name="mcp"))

    return app
