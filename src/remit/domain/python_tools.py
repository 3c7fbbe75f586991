"""Which Python function a run means by a tool's name, and which other function may stand in for it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import orjson
from pydantic import Field
from typing_extensions import TypedDict

from remit.domain import output_schemas
from remit.domain.grants import BUILTIN_TOOLS
from remit.domain.specs import AgentSpec


class Need(TypedDict, total=False):
    """What is stored about a tool's function. Of a tool that was only named, that is just `agent`."""

    agent: str  # the agent that brought it, or "" for a loose tool of `--app`
    origin: str  # its module and qualified name
    read_only: bool
    requires_approval: bool
    optional: bool  # a type of output that its JSON Schema can stand in for
    # These two are kept with runs and goals, and not with a stored agent, which many closures may share.
    instance: str  # names the very function object, in the process that made it
    captured: dict[str, str]  # a digest of each value that it was made with, or "" where none can be taken


Needs = dict[str, Need]  # by the tool's name
MAY_CHANGE = "~"  # begins the digest of a path, an address or a credential, which a restart may rightly change


class Definition(AgentSpec):
    """An agent, with what is known of its Python tools. No file, request or model can write one."""

    python_tools: dict[str, Need] = Field({}, exclude=True)


def brought_by(spec: AgentSpec) -> Needs:
    return spec.python_tools if isinstance(spec, Definition) else {}


def with_needs(spec: AgentSpec, needs: Needs) -> Definition:
    return Definition.model_construct(spec.model_fields_set, **{**vars(spec), "python_tools": needs})


def needs_of(spec: AgentSpec, tools: Iterable[str]) -> Needs:
    """Those of `tools` that are not built in, and the Python type of its output."""
    known = brought_by(spec)
    if spec.output_schema and output_schemas.TOOL in known:
        tools = [*tools, output_schemas.TOOL]
    return {name: known.get(name, {"agent": spec.name}) for name in tools if name in known or name not in BUILTIN_TOOLS}


def for_any_run(need: Need) -> Need:
    shared = need.copy()
    shared.pop("instance", None)
    shared.pop("captured", None)
    return shared


def is_for_anyone(needs: Needs) -> bool:
    """Whether none of the functions captured anything. One that did was made for someone."""
    return not any(need["captured"] for need in needs.values())


def dump(needs: Needs) -> str:
    """As a run stores them. Workers pass over all the runs with the same text at once."""
    return orjson.dumps(needs, option=orjson.OPT_SORT_KEYS).decode() if needs else ""


def load(stored: str) -> Needs:
    return orjson.loads(stored) if stored else {}


def describe(stored: str, problems: Iterable[str] = ()) -> str | None:
    """What a queued run says while no process has taken it."""
    if not (needs := {name: need for name, need in load(stored).items() if not need.get("optional")}):
        return None
    agents = ", ".join(sorted({need["agent"] for need in needs.values()} - {""}))
    wanted = f"It needs a process that has the Python tools {', '.join(needs)}{agents and f' of agent {agents}'}."
    return " ".join([wanted, *problems, "Resume it with agents=[...] or --app MODULE, or give a worker that --app."])


@dataclass(frozen=True)
class PythonTools:
    """The functions that a program offers: each agent's own, and the loose ones of `--app`."""

    agents: Mapping[str, Needs] = field(default_factory=dict)
    loose: Needs = field(default_factory=dict)
    earlier: Mapping[str, Needs] = field(default_factory=dict)  # of agents that it ran before, for those agents alone

    @cached_property
    def by_name(self) -> Needs:
        """What a bare name means: a loose tool, or the only function that the agents have under it."""
        found: dict[str, list[Need]] = {}
        for needs in self.agents.values():
            for name in needs.keys() - BUILTIN_TOOLS:
                found.setdefault(name, []).append(needs[name])
        alone = {name: all_[0] for name, all_ in found.items() if len({_function(need) for need in all_}) == 1}
        return alone | self.loose

    def __contains__(self, name: object) -> bool:
        return name in self.loose or any(name in needs for needs in self.agents.values())

    def that_may_write(self, tools: Iterable[str], team: Iterable[AgentSpec] = ()) -> list[str]:
        """The Python tools, among `tools` and those of `team`, that aren't known to be read-only."""
        own = [(name, need) for agent in team for name, need in brought_by(self.equip(agent)).items()]
        others = set(tools).difference(BUILTIN_TOOLS, (name for name, _ in own))
        every = [*own, *((name, self.by_name.get(name, Need())) for name in others)]
        return sorted({name for name, need in every if not need.get("read_only")})

    def equip(self, spec: AgentSpec) -> Definition:
        """The agent, with each Python tool that has no function yet bound to the one that is offered for it."""
        own = self._own(spec.name)
        named: Needs = {name: {"agent": spec.name} for name in spec.tools if name in own or name in self.loose}
        needs = named | needs_of(spec, spec.tools)
        return with_needs(
            spec, {name: need if "instance" in need else self.bind(name, need) for name, need in needs.items()}
        )

    def bind(self, name: str, need: Need, *, chosen: bool = False, forced: bool = False) -> Need:
        """The offered function that stands in for `need`, or else `need` as it is."""
        offer = self._offer(name, need)
        if offer is None or (not forced and _objection(need, offer, chosen)):
            return need
        return offer | _stricter(need, offer)

    def objection(self, name: str, need: Need, *, chosen: bool = False) -> str | None:
        """Why the namesake that is offered can't stand in."""
        offer = self._offer(name, need)
        why = offer and _objection(need, offer, chosen)
        return f"The {name} that was offered {why}." if why else None

    def _own(self, agent: str) -> Needs:
        return self.agents.get(agent, self.earlier.get(agent, {}))

    def _offer(self, name: str, need: Need) -> Need | None:
        if own := self._own(need["agent"]).get(name):
            return own
        other = self.by_name.get(name)
        if other is None or "origin" not in need:
            return other
        # Another agent's namesake will do only if it is the same function, and was made for nobody in particular.
        return other if other["origin"] == need["origin"] and not (other["agent"] and other["captured"]) else None


NO_PYTHON_TOOLS = PythonTools()


def _function(need: Need) -> str | None:
    return need.get("instance", need.get("origin"))


def _stricter(need: Need, offer: Need) -> Need:
    return {
        "requires_approval": offer.get("requires_approval", False) or need.get("requires_approval", False),
        "read_only": offer.get("read_only", False) and need.get("read_only", True),
    }


def _is_firm(digest: str) -> bool:
    return bool(digest) and not digest.startswith(MAY_CHANGE)


def _objection(need: Need, offer: Need, chosen: bool) -> str | None:
    """A function that was `chosen` for this very work must only not be seen to be someone else's."""
    if need.get("requires_approval") and not offer.get("requires_approval"):
        return "doesn't require approval, as its own does"
    if "captured" not in need:
        return None
    own, offered = need["captured"], offer.get("captured", {})
    names = own.keys() | offered.keys()
    if chosen:
        names = {name for name in names if _is_firm(own.get(name, "")) and _is_firm(offered.get(name, ""))}
    if other := sorted(name for name in names if own.get(name) != offered.get(name)):
        remedy = "If it is right all the same, resume in Python with replace_tools=True"
        return f"was not made with the same {', '.join(other)} as its own. {remedy}"
    return None
