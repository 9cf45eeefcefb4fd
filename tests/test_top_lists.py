import numpy as np
from hypothesis import given, strategies as st
from scipy.sparse import csr_matrix

from factorize.pipeline.listing import TopLists


def brute_force(column, windows, count):
    """The best token of each window, for the best windows; ties by token number."""
    ranked = sorted(np.flatnonzero(column), key=lambda token: (-column[token], token))
    firsts = {}
    for token in ranked:
        firsts.setdefault(windows[token], token)
    return list(firsts.values())[:count]


@given(st.lists(st.integers(1, 6), min_size=1, max_size=20), st.integers(1, 5), st.integers(1, 9), st.randoms())
def test_lists_are_exact_in_any_order_or_merged_and_windows_that_did_not_enter_do_not_matter(lengths, count, k, random):
    bounds, windows = np.cumsum([0, *lengths]), np.repeat(np.arange(len(lengths)), lengths)
    codes = np.array([[random.choice([0, 0, 1, 2, 3]) for _ in range(3)] for _ in windows], np.float32)

    def feed(order):
        lists = TopLists(3, count, k)
        parts = {
            w: (csr_matrix(codes[windows == w]), np.array([0, lengths[w]]), bounds[w], windows[windows == w] < 0)
            for w in order
        }
        return lists, [w for w in order if lists.add(*parts[w])[0]]

    lists, entered = feed(random.sample(range(len(lengths)), len(lengths)))
    merged = feed(range(0, len(lengths), 2))[0]
    merged.merge(feed(range(1, len(lengths), 2))[0])
    for result in (lists, feed(sorted(entered))[0], merged):
        tokens, activations = result.contexts()
        for factor in range(3):
            expected = brute_force(codes[:, factor], windows, count)
            assert tokens[factor].tolist() == expected + [-1] * (count - len(expected))
            assert activations[factor, : len(expected)].tolist() == codes[expected, factor].tolist()
        np.testing.assert_allclose(result.importance(), np.sort(codes, axis=0)[-k:].sum(axis=0) / k, rtol=1e-6)
