"""Which models take images and PDFs, how many tokens those can be, and how their bytes get into a request."""

import math
import re
import secrets
from collections.abc import Iterable, Mapping

from remit.domain.attachments import Attachment
from remit.domain.errors import Invalid
from remit.providers.catalog import Model
from remit.providers.types import ProviderError, Usage

_TEXT_ONLY = re.compile(
    r"(^|[/:])(gpt-3\.5|gpt-4(-32k)?(-\d{4})?(-preview)?(:|$)|o[13]-mini|o1-preview|gpt-oss|deepseek-(chat|reasoner|r1))"
)
# The most tokens that a picture can be, from each maker's rule. OpenAI's are for the "high" detail that is asked for.
MOST_IMAGE_TOKENS = 50_000  # gpt-4o-mini: 2,833, and 5,667 for each of 8 tiles
_MOST_BY_NAME = {
    re.compile(r"4o-mini"): MOST_IMAGE_TOKENS,
    re.compile(r"claude"): 5000,  # 4,784 patches
    re.compile(r"(^|[/:])(gpt-[4-9]|o\d)"): 4000,  # 2,500 patches at 1.2 tokens, or 1,536 at 2.46
}
# Others tile a small picture, and cut a large one into patches of 28 pixels.
_MOST_TILED, _PATCH_PIXELS, _MOST_PATCHES = 6500, 28, 16_500
_CHEAP_MICROS = 500  # for 1,000 tokens
_USUAL_IMAGE_TOKENS = 1600
_BYTES_PER_TOKEN = 3
# It is never sent, so no text in a request can hold it.
_MARK = secrets.token_hex(12)
_PLACEHOLDER = re.compile(rf"{_MARK}([0-9a-f]{{64}})".encode())


def takes(model: Model, file: Attachment) -> bool:
    """A model that isn't known to be unable gets the file: a provider's refusal costs nothing."""
    images = model.images
    if images is None:
        images = model.provider.id != "local" and not _TEXT_ONLY.search(model.name)
    if not file.is_pdf:
        return images
    is_self_hosted = model.provider.local and bool(model.base_url)  # Ollama, llama.cpp and vLLM take no PDFs
    return images and not is_self_hosted if model.pdfs is None else model.pdfs


def may_be_about_files(error: ProviderError) -> bool:
    """Providers have no common way to say that a model is blind, or that a file can't be read."""
    return error.status in (400, 404, 415, 422) or "image input is not supported" in error.message  # llama.cpp's 500


def require_taken(model: Model, files: Iterable[Attachment]) -> None:
    for file in files:
        if not takes(model, file):
            kind, key = ("PDFs", "pdfs") if file.is_pdf else ("images", "images")
            raise Invalid(
                f"{model.spec} can't take {kind}, so it can't be shown {file.name}. Choose a model that can. "
                f'If this one can, set {key} = true under [models."{model.spec}"] in config.toml.',
                code="unsupported_file",
            )


def most_tokens(model: Model, file: Attachment) -> int:
    """For the hold. Each page of a PDF is billed as a picture and as text."""
    return _most_for_a_picture(model, file) * (file.pages or 1) + (file.text_bytes or 0)


def _most_for_a_picture(model: Model, file: Attachment) -> int:
    if model.image_tokens:
        return model.image_tokens
    if most := next((most for name, most in _MOST_BY_NAME.items() if name.search(model.name)), None):
        return most
    price = model.price()
    is_cheap = not price or price.cost(Usage(fresh=1000)) < _CHEAP_MICROS
    if is_cheap and not model.provider.local and "gemini" not in model.name:
        return MOST_IMAGE_TOKENS  # it may be gpt-4o-mini, under the name of a deployment
    patches = math.ceil((file.width or 0) / _PATCH_PIXELS) * math.ceil((file.height or 0) / _PATCH_PIXELS)
    return min(max(_MOST_TILED, patches + 100), _MOST_PATCHES)


def usual_tokens(file: Attachment) -> int:
    """For the context window, where a guess that is too low costs only a refusal."""
    return _USUAL_IMAGE_TOKENS * (file.pages or 1) + (file.text_bytes or 0) // _BYTES_PER_TOKEN


def placeholder(file: Attachment) -> str:
    """What dialects write for a file's base64. So a history stays small, and only the files still in it are loaded."""
    return _MARK + file.sha256


def data_url(file: Attachment) -> str:
    return f"data:{file.type};base64,{placeholder(file)}"


def filled(body: bytes, encoded: Mapping[str, bytes]) -> bytes:
    return _PLACEHOLDER.sub(lambda found: encoded[found[1].decode()], body)
