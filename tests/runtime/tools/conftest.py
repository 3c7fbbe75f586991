import pytest

from tests.support.files import NAMES
from tests.support.tools import outputs, use


@pytest.fixture
def do(remit, provider):
    """Makes calls to the file tools in one run, and returns their outputs."""

    async def do(*calls):
        return outputs(await use(remit, provider, *calls, tools=NAMES))

    return do
