"""The kernels of the join give what a dict does, compiled and in NumPy alike."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streampr.kernels import plain_ids

native = pytest.importorskip("streampr.kernels.native")
TWINS = plain_ids, native
NUMBERS = st.integers(0, 10**21).map(lambda n: str(n).encode())
TEXTS = st.binary(max_size=40) | NUMBERS | st.text("0123456789/:", max_size=21).map(str.encode)


def hashed(module, texts):
    offsets = np.cumsum([0, *map(len, texts)], dtype=np.int32)
    high, low = np.empty(len(texts), np.uint64), np.empty(len(texts), np.uint32)
    module.hash_ids(offsets, np.frombuffer(b"".join(texts), np.uint8), high, low)
    return list(zip(high.tolist(), low.tolist(), strict=True))


@given(st.lists(TEXTS, unique=True))
def test_each_text_has_a_fingerprint_of_its_own(texts):
    prints = hashed(native, texts)
    assert prints == hashed(plain_ids, texts)
    assert len(set(prints)) == len(texts)


@given(st.integers(0, 10**19 - 1))
def test_a_number_has_one_fingerprint_however_it_is_stored(number):
    [high] = plain_ids.mixed(np.array([number], np.uint64), 0)
    assert hashed(native, [str(number).encode()]) == [(high, 0)]


@pytest.mark.parametrize("spelt", ["txn-{}", "{:032x}", "{0:08}{0:08}", "{:<20}-order"])
def test_parts_of_fingerprints_collide_as_often_as_chance_has_them(spelt):
    count = 100_000
    prints = np.array(hashed(native, [spelt.format(n).encode() for n in range(count)]), np.uint64)
    expected = count**2 / 2 / 2**24  # About 300, give or take 17.
    for part in (prints[:, 0] >> 40, prints[:, 0] % 2**24, prints[:, 1] % 2**24):
        assert count - len(np.unique(part)) == pytest.approx(expected, rel=0.25)


@pytest.mark.parametrize(("maker", "finder"), list(product(TWINS, TWINS)))
@pytest.mark.parametrize(
    ("count", "spare", "highs"),
    [(0, 1, 9), (1, 1, 9), (255, 1, 999), (256, 1, 3), (300, 300, 1), (70_000, 35_000, 10**5)],
)
def test_a_table_gives_the_first_place_of_each_id(maker, finder, count, spare, highs):
    rng, size = np.random.default_rng(count), 2 * count + 50
    high = rng.choice(~rng.integers(2**64, size=highs, dtype=np.uint64), size)
    low = rng.integers(max(2, count // highs), size=size, dtype=np.uint32)
    ids, firsts = list(zip(high.tolist(), low.tolist(), strict=True)), {}
    expected = [firsts.setdefault(id, at) != at for at, id in enumerate(ids[:count])]
    table = np.ones(count + spare, np.uint32), high[:count], low[:count]
    is_repeat, places = np.empty(count, bool), np.empty(size, np.intp)
    maker.index_ids(*table, is_repeat)
    finder.find_ids(*table, high, low, places)
    assert is_repeat.tolist() == expected
    assert places.tolist() == [firsts.get(id, -1) for id in ids]


HIGH, LOW = np.ones(2, np.uint64), np.ones(2, np.uint32)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("hash_ids", (np.int32([0, 1, 4]), b"abc", HIGH, LOW)),
        ("hash_ids", (np.int32([0, 2, 1]), b"abc", HIGH, LOW)),
        ("hash_ids", (np.int32([-1, 1, 2]), b"abc", HIGH, LOW)),
        ("hash_ids", (np.int32([0, 1]), b"abc", HIGH, LOW)),
        ("index_ids", (np.zeros(2, np.uint32), HIGH, LOW, np.ones(2, bool))),
        ("index_ids", (np.zeros(3, np.uint32), HIGH, LOW, np.ones(1, bool))),
        ("find_ids", (np.zeros(3, np.uint32), HIGH, LOW[:1], HIGH, LOW, np.ones(2, np.intp))),
        ("find_ids", (np.zeros(3, np.uint32), HIGH, LOW, HIGH, LOW, np.ones(1, np.intp))),
    ],
)
def test_arrays_that_do_not_fit_are_refused(name, arguments):
    with pytest.raises(ValueError, match="do not fit"):
        getattr(native, name)(*arguments)
