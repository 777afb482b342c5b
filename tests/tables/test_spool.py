import pytest

from antmoot.tables.spool import MEMORY_BYTES, PAGE_BYTES, Spool


@pytest.mark.parametrize("length", [10, PAGE_BYTES // 3, PAGE_BYTES, MEMORY_BYTES])
@pytest.mark.parametrize("count", [0, 1, 7])
def test_spool_supports_interleaved_readers(length, count):
    items = [str(n) * length for n in range(count)]
    spool = Spool(items)
    assert len(spool) == count
    assert list(zip(spool, spool, strict=True)) == [(item, item) for item in items]


def test_spool_snapshots_mutable_items():
    def generate_growing_list():
        cells = []
        for n in range(3):
            cells.append(n)
            yield cells

    assert list(Spool(generate_growing_list())) == [[0], [0, 1], [0, 1, 2]]
