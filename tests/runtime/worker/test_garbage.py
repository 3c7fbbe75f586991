import gc

import pytest

from remit import Remit
from remit.runtime.worker import garbage
from tests.support.shell import sqlite_only


@sqlite_only
@pytest.mark.parametrize(("before", "while_open"), [(garbage._PYTHONS_OWN, garbage.THRESHOLD), (5000, 5000), (0, 0)])
async def test_the_threshold_is_raised_only_while_open_and_only_from_the_default(database_url, before, while_open):
    original = gc.get_threshold()
    gc.set_threshold(before)
    try:
        async with Remit():
            assert gc.get_threshold()[0] == while_open
        assert gc.get_threshold()[0] == before
    finally:
        gc.set_threshold(*original)
