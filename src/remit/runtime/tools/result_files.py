"""The images and PDFs in a tool's result."""

from dataclasses import replace
from functools import partial

from remit.domain.attachments import listing
from remit.domain.errors import RemitError
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import Output, on_thread
from remit.services.core import attachments, file_contents


async def stored(context: RunContext, output: Output) -> Output:
    """The result with its files kept and named in its text. The call has had its effect, so a bad file is no error."""
    contents: list[file_contents.Content] = []
    lines = [output.text] if output.text else []
    for file in output.files:
        name = file.name and context.masker.text(file.name)
        try:
            so_far = [*contents, file.model_copy(update={"name": name})]
            contents = await on_thread(context, partial(file_contents.inspect_all, so_far))
        except RemitError as error:
            lines.append(f"[A file was left out. {error.message}]")
    if files := attachments.of(contents):
        await context.call(attachments.store_leased, contents)
        lines += [] if context.run.harness == "builtin" else ["[You are told of these files, but not shown them.]"]
    text = file_contents.with_texts("\n".join([*lines, *(f"[{file}]" for file in files)]), contents)
    return replace(output, text=text.lstrip("\n"), extra={**(output.extra or {}), **listing(files)} or None)
