import numpy as np

from lanseg.data.check.duplicates import nearest_within


def test_the_tree_finds_what_comparing_every_pair_finds():
    random = np.random.default_rng(0)
    known = random.uniform(0, 255, (400, 144))
    queries = known[::2] + random.normal(size=(200, 144)) * random.uniform(0, 4, (200, 1))
    gaps = np.sqrt(((queries[:, None] - known) ** 2).mean(axis=2))
    expected = np.where(gaps.min(axis=1) < 2, gaps.argmin(axis=1), -1)
    assert 50 < (expected >= 0).sum() < 150
    assert np.array_equal(nearest_within(known, queries, 2), expected)
