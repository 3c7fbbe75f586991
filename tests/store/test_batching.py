import asyncio

from remit.domain.errors import Unavailable
from remit.store.batching import Batches


async def test_waiting_writes_share_a_commit_and_a_bad_one_fails_alone():
    committed = []

    async def commit(writes):
        results = [10 // write for write in writes]
        committed.append(writes)
        return results

    batches = Batches(commit)
    assert await asyncio.gather(*map(batches.submit, [1, 2, 5])) == [10, 5, 2]
    assert committed == [[1, 2, 5]]

    first, bad, *rest = await asyncio.gather(*map(batches.submit, [1, 0, 2, 5]), return_exceptions=True)
    assert isinstance(bad, ZeroDivisionError)
    assert [first, *rest] == [10, 5, 2]


async def test_a_batch_that_may_have_committed_is_not_sent_again():
    tries = []

    async def commit(writes):
        tries.append(writes)
        raise Unavailable("The connection broke.")

    results = await asyncio.gather(*map(Batches(commit).submit, [1, 2]), return_exceptions=True)

    assert [type(result) for result in results] == [Unavailable, Unavailable]
    assert tries == [[1, 2]]
