"""Which provider a program's request goes to. The addresses come from the operator's config, never from the request."""

import dataclasses

from remit.domain.errors import Forbidden, Invalid
from remit.providers import catalog
from remit.providers.catalog import Model
from remit.runtime.gateway.session import Session
from remit.services.execution import program_runs
from remit.settings import Settings

_ROOMY_WINDOW, _ROOMY_OUTPUT = 200_000, 32_000


def is_owners_choice(session: Session) -> bool:
    """Whether the owner chose the program. The others were written by a model, or run somewhere else."""
    return not (session.run.config["model_written"] or session.run.harness == "external")


def model_for(session: Session, usual: str, name: str | None, settings: Settings, *, chat: bool = True) -> Model:
    """`usual` is the provider that the route belongs to. Without a name, only the provider matters."""
    run, known = session.run, catalog.providers(settings)

    def speaks(spec: str | None) -> bool:
        prefix = (spec or "").partition(":")[0]
        return prefix in known and (known[prefix].dialect == "anthropic") == (usual == "anthropic")

    named = name or "any"
    if run.harness == program_runs.EXEC and run.model and chat:
        if not speaks(run.model):
            raise Invalid(f"{run.model} doesn't speak the API that the program uses. Change --model, or leave it out.")
        spec = run.model
    elif ":" in named and speaks(named):
        spec = named
    elif run.model and speaks(run.model) and not run.model.startswith("local:"):
        spec = f"{run.model.partition(':')[0]}:{named}"
    else:
        same = (each for each in (run.model, settings.model) if speaks(each) and str(each).partition(":")[2] == named)
        spec = next(same, f"{usual}:{named}")
    # Only a program that the owner chose may pick its own models. And naming a local one makes the server load it.
    stranger = not is_owners_choice(session)
    restricted = (name and stranger) or (spec.startswith("local:") and run.harness != program_runs.EXEC)
    if restricted and spec not in session.grant.models | {run.model}:
        raise Forbidden(f"{spec} is not granted to this agent. Use {run.model}.", code="model_not_granted")
    model = catalog.resolve(spec, settings)
    # A program that sets no cap expects none. OpenAI's large models are known to take this one.
    roomy = model.provider.id == "openai" and (model.context_window or 0) >= _ROOMY_WINDOW
    if roomy and model.max_output == catalog.DEFAULT_MAX_OUTPUT:
        return dataclasses.replace(model, max_output=_ROOMY_OUTPUT)
    return model
