"""Reading a file, and the list of all file tools."""

from pathlib import Path

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from remit.domain.attachments import File
from remit.domain.errors import Invalid
from remit.domain.specs import Spec
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import Output, builtin
from remit.runtime.sandbox.paths import Workspace
from remit.runtime.tools import disk, edits, lines, project, search, seen
from remit.services.core import file_contents

_MAX_LINE_CHARS = 500_000  # well within what a step stores


def text_of(path: Path, name: str) -> str:
    return disk.decode(disk.read(path, name), name, "replace")


class Read(Spec):
    path: str
    line: int | None = Field(None, description="First line.")
    limit: int | None = Field(None, description="How many lines.")
    offset: SkipJsonSchema[int | None] = None  # in characters, for runs whose schemas release 0.1.0 froze


@builtin(read_only=True, idempotent=True)
def read_file(context: RunContext, wanted: Read) -> Output:
    """Read a text file, image or PDF. Each line starts with its number and |, which are not in the file."""
    workspace = Workspace(context)
    path = project.existing(workspace, wanted.path)
    data = disk.read(path, wanted.path)
    if file_contents.is_image_or_pdf(data):
        return Output("", files=file_contents.inspect_all([File(data, name=path.name)]))
    text = context.masker.text(disk.decode(data, wanted.path, "replace"))
    every, start = lines.split(text), _start(context, wanted, text)
    if start and start >= len(every):
        raise Invalid(f"{wanted.path} ends at line {len(every)}.")
    page, room = list[str](), context.transcript.page_chars
    for number, line in enumerate(every[start : start + (wanted.limit or len(every))], start + 1):
        room -= len(entry := f"{number}|{line}") + 1
        if room < 0 and page:  # a line that is longer than a page comes alone, and is read on with read_output
            break
        page.append(entry)
    end = whole_to = start + len(page)
    if page and len(page[0]) > _MAX_LINE_CHARS:
        page, whole_to = [page[0][:_MAX_LINE_CHARS], f"[The line is cut at {_MAX_LINE_CHARS:,} characters.]"], start
    if not disk.is_utf8(data):
        page.append("[The file is not UTF-8: each \ufffd stands for a character that could not be read.]")
    if start or end < len(every):
        left = f"{len(every) - end} more: read on with line={end + 1}" if end < len(every) else "The file ends here."
        page.append(f"[Lines {start + 1}-{end} of {len(every)}. {left}]")
    extra = seen.version(workspace.name(path), data) | {"lines": [start, whole_to], "of": len(every)}
    return Output("\n".join(page) or "[The file is empty.]", extra=extra)


def _start(context: RunContext, wanted: Read, text: str) -> int:
    if min(wanted.line or 0, wanted.limit or 0) < 0:
        raise Invalid("line and limit can't be negative. The first line is 1.")
    if not wanted.offset:
        return max((wanted.line or 1) - 1, 0)
    frozen = (each["parameters"] for each in context.run.tool_schemas or () if each["name"] == "read_file")
    if not any("offset" in schema["properties"] for schema in frozen):
        raise Invalid("read_file has no offset. Give the first line to read as `line`.")
    return text.count("\n", 0, wanted.offset)


TOOLS = (
    read_file,
    search.list_files,
    search.search_files,
    edits.write_file,
    edits.edit_file,
    edits.move_file,
    edits.delete_file,
)
