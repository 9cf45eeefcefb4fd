import numpy as np
import pytest

from factorize.dictionary.normalization import Normalization
from factorize.store.states import unpack


def states(seed=0):
    return (np.random.default_rng(seed).standard_normal((2000, 8)) * np.arange(1, 9) + 50).astype(np.float32)


def test_the_three_methods():
    center, standard, none = (
        Normalization.fit([states()], m).apply(states(), 0) for m in ("center", "standardize", "none")
    )
    assert np.abs(center.mean(axis=0)).max() < 1e-4 and np.mean(center**2) == pytest.approx(1, abs=1e-4)
    assert center.std(axis=0)[7] > 7 * center.std(axis=0)[0]
    np.testing.assert_allclose(standard.std(axis=0), 1, atol=1e-4)
    assert np.array_equal(none, states())


def test_huge_states_steer_nothing_and_are_found():
    spoiled = np.concatenate([states(), 100 * states(1)[:20]])
    clean, robust = Normalization.fit([states()], "center"), Normalization.fit([spoiled], "center")
    np.testing.assert_allclose([robust.mean, robust.scale], [clean.mean, clean.scale], rtol=1e-5)
    assert np.flatnonzero(robust.outliers(robust.apply(spoiled, 0), 0)).tolist() == list(range(2000, 2020))


def test_constant_states_divide_by_nothing():
    constant = np.ones((10, 4), np.float32)
    assert not Normalization.fit([constant], "standardize").apply(constant, 0).any()


def test_unpacking_agrees_with_numpy_on_every_finite_float16():
    halves = np.arange(65536).astype(np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)].reshape(4, -1)
    exponents = np.array([-30, -1, 0, 20], np.int8)
    assert np.array_equal(unpack(halves, exponents, None, 0), np.ldexp(halves.astype(np.float32), exponents[:, None]))
