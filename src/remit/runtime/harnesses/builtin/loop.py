"""The agent loop. A turn takes two commits: results with the next hold, then the reply with its settlement."""

import orjson

from remit.domain.attachments import listed_in
from remit.domain.errors import Invalid
from remit.domain.states import StepType
from remit.domain.text import one_line
from remit.providers import catalog, vision
from remit.providers.catalog import Model
from remit.providers.dialects import dialect_for
from remit.providers.types import ProviderError, Reply, ToolSchema
from remit.runtime.core import availability
from remit.runtime.core.availability import Availability
from remit.runtime.core.context import RunContext, RunReleased
from remit.runtime.core.meter import Call
from remit.runtime.core.reply_steps import steps_of
from remit.runtime.core.tool import Tool
from remit.runtime.harnesses.brief import Brief, brief_for
from remit.runtime.harnesses.builtin import affording, local_window, thread, typed_output
from remit.runtime.harnesses.builtin.caller import Caller
from remit.runtime.harnesses.builtin.output_cap import OutputCap
from remit.runtime.harnesses.builtin.request import RequestBuilder
from remit.runtime.harnesses.builtin.shown_files import WITHOUT_FILES
from remit.runtime.tools.executor import ToolExecutor
from remit.runtime.tools.for_run import tools_for_run
from remit.services.core.steps import new_note, new_step
from remit.services.execution import provider_waits

WARN_AFTER_STALE_TURNS, STOP_AFTER_STALE_TURNS = 3, 6
_LOOP_WARNING = (
    "Your last turns only repeated earlier calls with the same results, or could not be used. "
    "Do something else, or give your final answer. Otherwise this run will be stopped."
)


async def run(context: RunContext) -> None:
    model = await local_window.prepared(context, catalog.resolve(context.run.model, context.settings))
    tools, brief = await tools_for_run(context), await brief_for(context, model.context_window)
    await _Loop(context, model, tools, brief).run()


class _Loop:
    def __init__(self, context: RunContext, model: Model, tools: dict[str, Tool], brief: Brief) -> None:
        self.context, self.transcript, self.meter = context, context.transcript, context.runtime.meter
        self.first_model, self.brief = model, brief
        run = context.run
        is_new = run.tool_schemas is None
        offered = [tool.schema for tool in tools.values()] if is_new else run.tool_schemas
        # Sorted as JSONB would not keep them, so that a resumed run sends the same bytes.
        frozen = orjson.loads(orjson.dumps(offered, option=orjson.OPT_SORT_KEYS))
        self.to_freeze = frozen if is_new else None
        self.schemas = schemas = [ToolSchema(**schema) for schema in frozen]
        self.calls = ToolExecutor(
            context, {schema.name: tools[schema.name] for schema in schemas if schema.name in tools}
        )
        self._use(model)

    def _use(self, model: Model) -> None:
        """Each model is sent the history in its own dialect, within its own window."""
        run, brief = self.context.run, self.brief
        self.model, self.dialect = model, dialect_for(model)
        self.caller, self.cap = Caller(self.context, model, self.dialect), OutputCap(model)
        self.request = RequestBuilder(
            self.dialect,
            model,
            brief.system(run.system_prompt),
            brief.prompt(run.prompt),
            self.schemas,
            listed_in(run.config),
        )
        # A resumed run makes its pending calls first, and they must know how much of a result the model was shown.
        self.transcript.page_chars = min(self.transcript.page_chars, self.request.page_chars)

    async def run(self) -> None:
        await thread.recall(self.context, self.request)
        while True:
            if self.transcript.answer is not None:
                if await self.context.finish(self.transcript.answer):
                    return
                await self.context.check_in()
            elif self.transcript.pending:
                await self.calls.run_next()
            elif not await typed_output.conclude(self.context):
                await self._check_bounds()
                if await self._prepare():
                    await self._take_turn()

    async def _check_bounds(self) -> None:
        context, transcript = self.context, self.transcript
        await context.yield_if_stopping()
        if transcript.turns >= context.run.max_steps:
            await context.fail(f"It reached max_steps ({context.run.max_steps}) without an answer. Raise --max-steps.")
        if transcript.stale_turns >= STOP_AFTER_STALE_TURNS:
            await context.fail(f"It was stopped in a loop: {transcript.stale_turns} turns brought nothing new.")
        if transcript.stale_turns >= WARN_AFTER_STALE_TURNS and not transcript.warned:
            context.add(new_note(_LOOP_WARNING, loop_warning=True))

    async def _prepare(self) -> bool:
        """Choose a model, and build its request. False if another must be chosen."""
        context, transcript = self.context, self.transcript
        if (context.troubled or self.model is not self.first_model) and not await self._choose_model():
            return False
        self.request.catch_up(transcript.steps)
        while self.request.is_near_window() and self._shorten():
            pass
        self.cap.catch_up(transcript.steps, self.request.window_left())
        if problem := self.cap.problem or local_window.misfit(self.model, self.request):
            # Another attempt would pay for the same cut replies.
            await self._give_up(self.model, problem, for_good=bool(self.cap.problem))
            return False
        transcript.page_chars = self.request.page_chars
        await self.caller.load(self.request.files.files)
        return True

    async def _give_up(self, model: Model, problem: str, *, for_good: bool = False) -> None:
        """What a fallback can't do, the first model still may."""
        if model.spec == self.first_model.spec:
            await self.context.fail(problem, for_good=for_good)
        said, extra = f"{model.spec} is no longer used. {problem}", {availability.PASSED_OVER: model.spec}
        self.context.add(new_step(StepType.ERROR, content=said, is_error=True, extra=extra))

    async def _choose_model(self) -> bool:
        context, model = self.context, self.first_model
        if availability.is_in_doubt(context, model):
            model = await availability.ready(context, [model, *availability.fallbacks(context)])
            try:  # an embedded one may have to be started again, and a server that was down has yet to tell its window
                model = await local_window.prepared(context, catalog.resolve(model.spec, context.settings))
            except Invalid as error:
                await self._give_up(model, context.masker.text(error.message))
                return False
        if model != self.model:
            self._use(model)
            await thread.recall(context, self.request)
        if model.spec == self.first_model.spec:
            self.first_model = self.model
        return True

    def _shorten(self) -> bool:
        if note := self.request.shorten(self.transcript.steps):
            self.context.add(note)
            self.request.catch_up(self.transcript.steps)
        return note is not None

    async def _take_turn(self) -> None:
        context, request = self.context, self.request
        await self.meter.tiers.refresh()
        ask = self.cap.ask(request.input_bound(), self.meter.tiers.to_hold(self.model))
        write, self.to_freeze = context.next_write(tool_schemas=self.to_freeze), None
        hold = await affording.hold(context, write, ask, request, self.caller)
        if hold is None:
            return
        call, last_turn = Call(self.model, hold), self.transcript.turns + 1 >= context.run.max_steps
        try:
            reply = await self.caller.send(request, hold.output_tokens, last_turn)
        except ProviderError as error:
            await self._recover(call, error)
        else:
            await self._record(call, reply)

    async def _record(self, call: Call, reply: Reply) -> None:
        context, transcript = self.context, self.transcript
        steps = steps_of(reply, transcript.turns + 1, call.bill(reply.usage), context.masker, transcript.call_ids)
        self.meter.tiers.note(call.model, reply.usage)
        is_usable = steps[-1]["step_type"] != StepType.THOUGHT
        advice = self.cap.mark_cut(steps[0], call.hold.output_tokens) if reply.stop == "length" else None
        if reply.stop == "interrupted":
            advice = f"Your reply was interrupted ({context.masker.text(reply.reason)}), and not used. Give it again."
        context.add(*typed_output.without_answer(context, steps))
        if advice or (not is_usable and reply.stop == "end"):
            context.add(new_note(advice or "Your reply was empty."))
        # A run with no goal, thread or files has nothing else to tell, so its last commit also ends it.
        has_more = context.run.goal_id or context.run.thread or context.files
        answer, started = None if has_more else transcript.answer, self.calls.to_mark()
        outcome = await self.meter.settle(context.next_write(settle=call.hold, started=started, answer=answer))
        if transcript.answer is not None and outcome.attention and not outcome.lost:
            return  # finishing looks at the mail, and needn't wait out a pause
        if await context.handle_outcome(outcome):
            self.calls.marked = started
            if answer is not None:
                raise RunReleased
        if reply.stop == "refusal":
            said = f"{self.model.spec} refused to go on ({reply.reason}). {reply.message.text}"
            await context.fail(one_line(context.masker.text(said), 2000))

    async def _recover(self, call: Call, error: ProviderError) -> None:
        context = self.context
        message, trouble = context.masker.text(error.message)[:2000], availability.trouble_in(error, context.masker)
        step = call.failure(error, message)
        step["extra"] = {"status": error.status}
        has_lower_cap = self.cap.mark_refused(step, error, call.hold.output_tokens)
        if (
            not has_lower_cap
            and error.kind != "overflow"
            and self.request.files.spare
            and vision.may_be_about_files(error)
        ):
            step["extra"][WITHOUT_FILES], trouble = True, None
        if trouble:
            step["extra"]["retryable"] = trouble.status.value
        outcome = await self.meter.settle(context.write([step], call.hold))
        failures = availability.failures_in(context.transcript.steps)
        # Before the run looks at its news, which may well be of this very trouble.
        goes_on = trouble and await Availability.of(context).report(self.model, trouble, failures)
        await context.handle_outcome(outcome)
        if goes_on or has_lower_cap or WITHOUT_FILES in step["extra"] or (error.kind == "overflow" and self._shorten()):
            return
        if error.kind == "denied":
            await context.call(provider_waits.refuse, message)
            raise RunReleased
        await self._give_up(self.model, availability.given_up(message) if trouble else message)
