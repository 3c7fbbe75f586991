"""A program that knows nothing of Remit: 20 threads call a model, streaming and not, until each is refused."""

import os
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai

gpt, claude = openai.OpenAI(), anthropic.Anthropic()
hello = [{"role": "user", "content": "Hello."}]
seen = [dict(os.environ)]
CALLS = (
    lambda stream: gpt.chat.completions.create(model="scripted", messages=hello, stream=stream),
    lambda stream: gpt.responses.create(model="scripted", input=hello, stream=stream),
    lambda stream: claude.messages.create(model="scripted", messages=hello, max_tokens=8000, stream=stream),
)


def spend(number):
    try:
        while True:
            seen.append(list(CALLS[number % 3](number % 2 == 0)))
    except (openai.APIStatusError, anthropic.APIStatusError) as error:
        return error.status_code


# The SDKs import each API on first use, and the others could spend all the money meanwhile.
seen += [list(call(stream)) for call in CALLS for stream in (True, False)]
with ThreadPoolExecutor(20) as threads:
    statuses = set(threads.map(spend, range(20)))
print(seen)
print(statuses)
