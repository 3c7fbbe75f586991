from collections import deque

import pytest

from remit.providers import catalog
from remit.providers.dialects import DIALECTS
from remit.runtime.core.input_bound import Measured
from remit.runtime.gateway.request_bounds import Answered, extended
from remit.settings import Settings


@pytest.mark.parametrize("spec", ["openai:gpt-5.5", "openai-chat:gpt-5.5", "anthropic:claude-opus-4-7"])
def test_what_the_gateway_added_to_a_request_does_not_hide_that_the_next_extends_it(spec):
    model = catalog.resolve(spec, Settings.load())
    wire, said, measured = DIALECTS[model.provider.dialect], {"role": "user", "content": "Hi"}, Measured(100, 25)
    wire.cap(first := {"model": model.name, wire.history: [said]}, model, 1000)

    following = {"model": model.name, wire.history: [said, said]}
    assert extended(following, wire.history, deque([Answered(first, measured)])) is measured
