"""From a `local:` name to a GGUF file on this machine. The network is used only the first time."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import httpx2
import huggingface_hub as hub
import platformdirs
from filelock import FileLock, Timeout
from huggingface_hub.utils.tqdm import disable_progress_bars

from remit.domain.errors import Invalid
from remit.domain.text import one_line

_REPO = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(:(?P<choice>[\w.-]+))?")
_USUAL_CHOICES = ("q4_k_m", "q8_0")
_FIRST_PART = re.compile(r"-00001-of-\d{5}\.gguf$")
_OTHER_PART = re.compile(r"-(?!00001)\d{5}-of-\d{5}\.gguf$|mmproj")


def find(name: str) -> Path:
    """`name` is a path ending in .gguf, `owner/repo`, or `owner/repo:quantisation`."""
    if not (named := _REPO.fullmatch(name)) or (name.lower().endswith(".gguf") and not named["choice"]):
        path = Path(name).expanduser().absolute()
        if not path.is_file():
            raise _refusal(name, "is neither a file nor a Hugging Face repository. Give owner/repo, or a .gguf path")
        return path
    # Outside Remit's home, so that every home on the machine shares it.
    target = platformdirs.user_cache_path("remit") / "models" / f"{name.replace('/', '--').replace(':', '--')}.gguf"
    if not target.exists():
        try:
            with _locked(target):
                if not target.exists():
                    _download(named["repo"], named["choice"], target)
        except OSError as error:
            raise _refusal(name, f"can't be stored in {target.parent} ({error}). Make room, and try again") from None
    # llama.cpp finds a split model's other parts by the name of the first.
    return target.readlink() if target.is_symlink() else target


def _refusal(name: str, problem: str) -> Invalid:
    return Invalid(f"local:{name} {problem}.", code="local_model")


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _locked(target: Path) -> AbstractContextManager[object]:
    target.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(target.with_suffix(".lock"))
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        _say("Waiting for another process, which is fetching the same model.")
        return lock.acquire()


def _download(repo: str, choice: str | None, target: Path) -> None:
    """`target` appears whole or not at all, so an interrupted download is simply done again."""
    from remit.providers.local import convert

    draft = target.with_suffix(".part")
    draft.unlink(missing_ok=True)
    with _explaining(repo):
        files = hub.list_repo_files(repo)
    if any(name.endswith(".gguf") for name in files):
        first = _choose(repo, choice, files)
        parts = [name for name in files if name == first or name.startswith(_FIRST_PART.sub("-0", first))]
        draft.symlink_to(_snapshot(repo, parts) / first)
    else:
        top = [name for name in files if "/" not in name]
        with _explaining(repo), disable_progress_bars():
            small = [name for name in top if name.endswith((".json", ".txt", ".jinja"))]
            folder = Path(hub.snapshot_download(repo, allow_patterns=small))
        shards = [name for name in top if name.endswith(".safetensors")]
        if choice or not (shards and convert.is_convertible(folder)):
            raise _refusal(repo, "has no GGUF file, and Remit converts only SmolLM models. Name a GGUF repository")
        folder = _snapshot(repo, shards)
        _say(f"Converting {repo}, once, to {target}")
        convert.convert(folder, draft)
        with draft.open("rb") as file:
            os.fsync(file.fileno())
    draft.replace(target)


def _choose(repo: str, choice: str | None, files: list[str]) -> str:
    models = sorted((name for name in files if name.endswith(".gguf") and not _OTHER_PART.search(name)), key=len)
    for wanted in [choice] if choice else _USUAL_CHOICES:
        if found := [name for name in models if re.search(rf"(?<![a-z0-9]){re.escape(wanted)}", name, re.I)]:
            return found[0]
    if len(models) == 1 and not choice:
        return models[0]
    raise _refusal(repo, f"offers {one_line(', '.join(models), 600)}. Choose one, as in local:{repo}:Q8_0")


def _snapshot(repo: str, names: list[str]) -> Path:
    with _explaining(repo):
        planned = [hub.hf_hub_download(repo, name, dry_run=True) for name in names]
        if size := sum(file.file_size or 0 for file in planned if file.will_download):
            _say(f"Downloading {repo} ({size / 1e9:.2f} GB), once, to {hub.constants.HF_HUB_CACHE}")
        paths = [hub.hf_hub_download(repo, file.filename) for file in planned]
    return Path(paths[0].removesuffix(names[0]))


@contextmanager
def _explaining(repo: str) -> Iterator[None]:
    try:
        yield
    except hub.errors.HfHubHTTPError as error:
        problem = f"was refused by Hugging Face ({error.response.status_code})"
        raise _refusal(repo, f"{problem}. Check the name, and set HF_TOKEN if the repository is gated") from None
    except (httpx2.HTTPError, hub.errors.LocalEntryNotFoundError, hub.errors.OfflineModeIsEnabled) as error:
        problem = f"can't be downloaded ({one_line(str(error), 200)})"
        raise _refusal(repo, f"{problem}. Check the connection and try again, or name a .gguf file") from None
