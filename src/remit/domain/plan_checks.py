"""What can be wrong with a plan's shape. Every problem is found before anything is written."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import orjson

from remit.domain.errors import TooLarge
from remit.domain.money import Caps
from remit.domain.parsing import suggest
from remit.domain.specs import MAX_TREE_DEPTH, PlanSpec, TaskSpec

ANCESTRY_BYTES = 16 * 1024
_MAX_CYCLES = 10
_MAX_SUGGESTIONS = 200  # comparing against more names than this costs more than it helps


def ancestry_below(above: list[dict[str, object]], task_id: int, title: str, criteria: str) -> list[dict[str, object]]:
    """The snapshot that a task's children carry: the task's own, and the task."""
    node = {"id": task_id, "title": title, **({"acceptance_criteria": criteria} if criteria else {})}
    snapshot = [*above, node]
    if len(orjson.dumps(snapshot)) > ANCESTRY_BYTES:
        raise TooLarge(
            f"The titles and criteria down to {title[:60]!r} come to more than 16 KB, the most that a task's "
            "ancestry can hold. Shorten them, move detail to descriptions, or flatten the tree.",
            code="ancestry_overflow",
        )
    return snapshot


def prerequisites(plan: PlanSpec) -> dict[str, list[str]]:
    """The keys that each task waits for: its own `after`, and that of the groups around it."""
    waits: dict[str, list[str]] = {}
    for task, parent, _ in plan.walk():
        inherited = waits[parent.key] if parent else []
        waits[task.key] = list(dict.fromkeys([*inherited, *task.after]))
    return waits


class Earlier(NamedTuple):
    """A task of the plan that a goal already has."""

    ended_badly: bool  # so a task with its key replaces it
    after: list[str]
    children: list[str]
    doubted: bool = False  # it is done, but a verifier has rejected work since, so it may be done again


def lost_with(dropped: Iterable[str], earlier: Mapping[str, Earlier], replaced: Collection[str]) -> set[str]:
    """The dropped keys, and those of the tasks that can't be done without them."""
    lost, before = set(dropped), 0
    while len(lost) > before:
        before = len(lost)
        for key, task in earlier.items():
            if key not in replaced and (lost & set(task.after) or (task.children and lost >= set(task.children))):
                lost.add(key)
    return lost


def shape_problems(plan: PlanSpec, agents: Collection[str], earlier: Mapping[str, Earlier]) -> Iterator[str]:
    """`agents` and `earlier` are what the goal already has."""
    tasks = [task for task, _, _ in plan.walk()]
    if any(depth > MAX_TREE_DEPTH for _, _, depth in plan.walk()):
        yield f"Tasks nest more than {MAX_TREE_DEPTH} deep. Flatten the tree, and order tasks with `after`."
    yield from (f"Two agents are named {name}. Rename one." for name in _repeats(a.name for a in plan.agents))
    yield from (f"Two tasks have the key {key}. Rename one." for key in _repeats(task.key for task in tasks))
    names = {*agents, *(agent.name for agent in plan.agents)}
    new = {task.key for task in tasks}
    lost = lost_with((key for key, task in earlier.items() if task.ended_badly and key not in new), earlier, new)
    keys = {*new, *earlier}
    for agent in plan.agents:
        yield from _unknown(f"Agent {agent.name}", "subagent", agent.subagents, names)
    if not names and tasks:
        yield "The plan has no agents. List at least one under `agents`."
    for task in tasks:
        place = f"Task {task.key}"
        reviewer = task.verifier.agent if task.verifier else None
        if task.key in earlier and not (earlier[task.key].ended_badly or earlier[task.key].doubted):
            yield f"{place}: the goal already has this task, and it hasn't failed. Leave it out, or choose another key."
        for key in sorted(lost.intersection(task.after)):
            yield f"{place} waits for {key}, which can't be done now. Replace the task that failed, by its key."
        yield from _unknown(place, "agent", filter(None, [task.agent, reviewer]), names)
        yield from _unknown(place, "task in `after`", task.after, keys)
        if task.agent is None and names == {reviewer}:
            yield f"{place}: {reviewer} is the only agent, and can't verify its own work. Add another."
    yield from _cycles(plan, earlier)


def reviewer_problems(plan: PlanSpec, above: Collection[str], spawners: Mapping[str, Collection[str]]) -> Iterator[str]:
    """`above` will review the plan's work as a whole. `spawners` has the agents above each existing agent."""
    reviewers: dict[str | None, set[str]] = {None: set(above)}
    for task, group, _ in plan.walk():
        own = [task.verifier.agent] if task.verifier and task.verifier.agent else []
        reviewers[task.key] = reviewers[group.key if group else None].union(own)
        for reviewer in sorted(reviewers[task.key]):
            if reviewer == task.agent:
                yield f"Task {task.key}: {reviewer} can't verify its own work. Name another agent for one or the other."
            elif task.agent in spawners.get(reviewer, ()):
                yield f"Task {task.key}: {reviewer} can't verify the work of {task.agent}, which spawned it."


def _repeats(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _unknown(place: str, noun: str, used: Iterable[str], known: Collection[str]) -> Iterator[str]:
    for name in used:
        if name not in known:
            hint = suggest(name, known) if len(known) <= _MAX_SUGGESTIONS else ""
            yield f"{place}: unknown {noun}, {name}.{hint or ' Add it to the plan, or correct the name.'}"


def _cycles(plan: PlanSpec, earlier: Mapping[str, Earlier]) -> Iterator[str]:
    graph = {key: task.after + task.children for key, task in earlier.items()} | prerequisites(plan)
    for task, _, _ in plan.walk():
        graph[task.key] = graph[task.key] + [child.key for child in task.tasks]
    for _ in range(_MAX_CYCLES):
        try:
            TopologicalSorter(graph).prepare()
            return
        except CycleError as error:
            cycle = error.args[1]
        yield f"Tasks wait for each other: {' → '.join(cycle[:20])}. Remove one `after`."
        graph |= {key: [] for key in cycle}


def budget_problems(tasks: list[TaskSpec], available: Caps, holder: str) -> Iterator[str]:
    """Children's budgets must fit in that of the nearest task above that has one."""
    for unit in ("micros", "tokens"):
        yield from _overdrawn(tasks, unit, getattr(available, unit), holder)


def _overdrawn(tasks: list[TaskSpec], unit: str, available: int | None, holder: str) -> Iterator[str]:
    asked, stack = 0, list(tasks)
    while stack:
        task = stack.pop()
        if (cap := getattr(task.caps, unit)) is None:
            stack.extend(task.tasks)
        else:
            asked += cap
            yield from _overdrawn(task.tasks, unit, cap, f"task {task.key}")
    if available is not None and asked > max(available, 0):
        want, have = (Caps(amount) if unit == "micros" else Caps(None, amount) for amount in (asked, max(available, 0)))
        yield f"Task budgets add up to {want}, but {holder} can hand out only {have}. Lower or remove some."


def unverified(tasks: list[TaskSpec]) -> Iterator[str]:
    """The keys of the tasks that neither their own verifier nor a group's would check."""
    for task in tasks:
        if task.verifier is None or task.verifier.kind == "auto":
            yield from unverified(task.tasks) if task.tasks else [task.key]
