import asyncio

from antmoot.batch.slots import SlotPool


async def start_calls(pool, merge_keys):
    tasks = [asyncio.create_task(pool.acquire_slot(key)) for key in merge_keys]
    await asyncio.sleep(0)
    return tasks


async def release_slots(pool, count):
    for _ in range(count):
        pool.release_slot()
    await asyncio.sleep(0)


async def test_calls_with_one_key_are_admitted_together():
    pool = SlotPool(2)
    tasks = await start_calls(pool, [1, 1, 1, 2, 2, None, None])
    done_counts = []
    for count in (0, 1, 1, 2):
        await release_slots(pool, count)
        done_counts.append(sum(task.done() for task in tasks))
    assert done_counts == [3, 3, 5, 6]
    await release_slots(pool, 1)
    await tasks[-1]


async def test_cancelled_calls_keep_no_slot():
    pool = SlotPool(1)
    _, waiting, granted, last = await start_calls(pool, [None] * 4)
    waiting.cancel()
    pool.release_slot()
    granted.cancel()
    await asyncio.wait_for(last, 5)
    assert waiting.cancelled() and granted.cancelled()
