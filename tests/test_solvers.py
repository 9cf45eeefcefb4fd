import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings, strategies as st
from scipy.optimize import nnls
from scipy.sparse import csr_matrix
from sklearn.decomposition import sparse_encode as sklearn_encode
from threadpoolctl import threadpool_info

from factorize import FactorizeError, FactorizeWarning, sparse_encode
from factorize.solvers import active_set, choice as solvers
from factorize.solvers.fista import FistaSolver
from factorize.solvers.kernels import products
from factorize.solvers.kernels.slices import sparse_times_dense
from factorize.solvers.pivoting import solve_row
from factorize.solvers.problem import violation
from factorize.solvers.refit import refit
from factorize.threads import map_blocks

OURS = ["active-set", "gram-free", "fista"]


@pytest.fixture
def solver(request):
    """A solver's name. `gram-free` is the form that `active-set` takes for a large dictionary."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "gram-free":
            patch.setattr(active_set, "MOST_GRAM_FACTORS", 0)
        yield request.param.replace("gram-free", "active-set")


def problem(rows=300, factors=150, width=40, seed=0, shared=0.3):
    rng = np.random.default_rng(seed)
    atoms = rng.standard_normal((factors, width)) + shared * rng.standard_normal(width)
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    return rng.standard_normal((rows, width)).astype(np.float32), atoms.astype(np.float32)


def oracle(states, atoms, penalty):
    return sklearn_encode(
        states.astype(float), atoms.astype(float), algorithm="lasso_cd", alpha=penalty, positive=True, max_iter=20000
    )


def test_violation_by_hand():
    # g = state - code - 1 is (1, 0.5, -3) and then (-0.25, -1, -1).
    states, codes = np.array([[3, 1.5, -2], [1.75, 0, 0]]), csr_matrix([[1.0, 0, 0], [1, 0, 0]])
    assert violation(states, np.eye(3), codes, 1.0) == pytest.approx([1, 0.25])


@pytest.mark.parametrize("solver", [*OURS, "spams"], indirect=True)
@pytest.mark.parametrize("penalty", [0.3, 1.2])
def test_every_solver_agrees_with_scikit_learn(solver, penalty):
    if solver == "spams":
        pytest.importorskip("spams")
    states, atoms = problem()
    result = sparse_encode(states, atoms, penalty, solver, tol=1e-4)
    assert result.codes.has_canonical_format and (result.codes.data > 0).all()
    np.testing.assert_allclose(result.codes.toarray(), oracle(states, atoms, penalty), atol=3e-3)


@pytest.mark.parametrize("solver", OURS, indirect=True)
def test_our_solvers_agree_with_spams_called_directly(solver):
    spams = pytest.importorskip("spams")
    states, atoms = problem()
    theirs = spams.lasso(states.T, D=atoms.T, lambda1=0.8, pos=True, mode=2).T.toarray()
    np.testing.assert_allclose(sparse_encode(states, atoms, 0.8, solver, 1e-4).codes.toarray(), theirs, atol=3e-3)


@pytest.mark.parametrize("solver", OURS, indirect=True)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.integers(1, 140), st.integers(1, 70), st.sampled_from([0.02, 0.3, 2.0]), st.sampled_from([1e-3, 1.0, 1e4]),
    st.sampled_from([0, 3]),
)  # fmt: skip
def test_the_reported_violation_is_true_and_within_tolerance(solver, factors, width, penalty, scale, shared):
    states, atoms = problem(5, factors, width, seed=factors, shared=shared)
    result = sparse_encode(states * scale, atoms, penalty * scale, solver)
    true = violation(states * scale, atoms, result.codes, penalty * scale)
    assert true.max() <= 1e-2
    np.testing.assert_allclose(result.violation, true, atol=5e-4)


@pytest.mark.parametrize("solver", OURS[:2], indirect=True)
@pytest.mark.parametrize("tol", [1e-2, 1e-5])
def test_the_compiled_loops_need_no_fallback_even_below_their_products_precision(monkeypatch, solver, tol):
    monkeypatch.setattr(active_set, "finish_misses", lambda result, *_: result)
    states, atoms = problem(factors=700, width=100)
    result = sparse_encode(states, atoms, 0.8, solver, tol)
    assert violation(states, atoms, result.codes, 0.8).max() <= tol + 3e-6


@pytest.mark.parametrize(("width", "shared", "penalty"), [(24, 0, 1.0), (64, 0.3, 2.0), (200, 1, 2.5)])
def test_a_large_dictionary_keeps_its_certificates_where_it_leaves_out_an_update(monkeypatch, width, shared, penalty):
    monkeypatch.setattr(active_set, "finish_misses", lambda result, *_: result)
    states, atoms = problem(3000, 4200, width, shared=shared)  # enough states for a Gram matrix
    result = sparse_encode(states, atoms, penalty)
    assert result.violation.max() <= 1e-2
    np.testing.assert_allclose(violation(states, atoms, result.codes, penalty), result.violation, atol=2e-5)


def test_rough_codes_are_nearly_the_best_for_atoms_that_are_nearly_orthogonal():
    states, atoms = problem(300, 1100, 256, shared=0)
    residual, exact = np.empty_like(states), sparse_encode(states, atoms, 2.2).codes
    rough = active_set.RoughSolver(atoms).solve(states, 2.2, 1e-2, residual)
    np.testing.assert_allclose(residual, states - rough.codes @ atoms, atol=1e-5)
    assert np.isnan(rough.violation).all() and abs(rough.codes - exact).sum() < 0.1 * exact.sum()


@pytest.mark.parametrize("solver", OURS[:2], indirect=True)
@pytest.mark.parametrize("scale", [1e-36, 1e-24, 1e24, 1e35])
def test_states_at_the_ends_of_float32_get_right_codes(solver, scale):
    states, atoms = problem(5)
    result = sparse_encode(states * np.float32(scale), atoms, 0.5 * scale, solver)
    assert violation(states, atoms, result.codes.astype(float) / scale, 0.5).max() <= 1e-2


def test_without_a_gram_matrix_the_roughest_products_still_end_in_few_rounds(monkeypatch):
    monkeypatch.setattr(active_set, "MOST_GRAM_FACTORS", 0)
    monkeypatch.setattr(active_set, "finish_misses", lambda result, *_: result)
    states, atoms = problem(10, 1000, 2048, shared=0)
    solver = active_set.ActiveSetSolver(atoms)
    solver._products.error = 0.01
    assert violation(states, atoms, solver.solve(states, 1.5, 1e-2).codes, 1.5).max() <= 1e-2
    assert solver.products <= 4 * len(states)


@pytest.mark.parametrize("solver", OURS, indirect=True)
def test_zero_repeated_and_unscaled_atoms_and_extreme_states(solver):
    states, atoms = problem(20)
    atoms[0], atoms[1], atoms[3] = 0, atoms[2], 5 * atoms[3]
    states[0], states[1] = 0, 100 * states[1]
    result = sparse_encode(states, atoms, 0.5, solver)
    assert violation(states, atoms, result.codes, 0.5).max() <= 1e-2
    assert result.codes[0].nnz == 0 and result.codes[:, 0].nnz == 0


@pytest.mark.parametrize("solver", OURS, indirect=True)
def test_the_residual_also_of_an_empty_code_and_no_rows(solver):
    states, atoms = problem()
    states[1::3] /= 100
    prepared, residual = solvers.make_solver(atoms, solver), np.empty_like(states)
    codes = prepared.solve(states, 0.5, 1e-2, residual).codes
    np.testing.assert_allclose(residual, states - codes @ atoms, atol=1e-5)
    assert codes[1::3].nnz == 0
    assert prepared.solve(states[:0], 0.5, 1e-2).codes.shape == (0, 150)


@pytest.mark.parametrize(("kind", "most_error"), [(products.FloatProducts, 1e-5), (products.IntegerProducts, 1e-3)])
def test_rough_products_keep_their_error_bound_and_give_certified_codes(monkeypatch, kind, most_error):
    states, atoms = problem(50, 320, 128)
    states[0], states[1], states[2], atoms[0] = 0, 1e6 * states[1], np.eye(128)[5], np.eye(128)[5]
    states[3] = atoms[64] = np.repeat([(1 + 0.999 / 256) / 8, 0], [63, 65])  # every rounding errs the same way
    rough = kind(atoms)
    errors = np.abs(rough(states, 64) - states.astype(float) @ atoms[64:].T).max(axis=1)
    assert (errors <= rough.error * np.linalg.norm(states, axis=1)).all() and rough.error < most_error
    gram = products.rounded_gram(atoms, rough, 2)[:, :320]
    np.testing.assert_allclose(gram / 32000, atoms @ atoms.T, atol=rough.gram_error + 1 / 32000)
    monkeypatch.setattr(active_set, "prepare_products", lambda atoms, *_: kind(atoms))
    assert violation(states[2:], atoms, sparse_encode(states[2:], atoms, 0.7).codes, 0.7).max() <= 1e-2


@pytest.mark.parametrize(("noise", "failing"), [(0, 0), (0.02, 1)])
def test_codes_are_checked_together_and_those_that_fail_are_solved_again(monkeypatch, noise, failing):
    class Noisy(products.FloatProducts):
        def __call__(self, rows, first=0):
            exact = super().__call__(rows, first)
            return exact + np.float32(noise) * np.sin(1000 * exact)

    def check_together(tables, block, doubted, rows, penalty):
        check(tables, block, doubted, rows, penalty)
        checked.extend(block.violation[rows])

    states, atoms = problem(factors=700, width=100)
    solver, residual = active_set.ActiveSetSolver(atoms), np.empty_like(states)
    solver.solve(states[:1], 1.0, 1e-2)  # the Gram matrix is made from sound products
    noisy, check, checked = Noisy(solver._tables.atoms), active_set.check_together, []
    noisy.error += noise / np.linalg.norm(states, axis=1).min()
    monkeypatch.setattr(solver, "_products", noisy)
    monkeypatch.setattr(active_set, "check_together", check_together)
    monkeypatch.setattr(active_set, "finish_misses", lambda result, *_: result)
    found = solver.solve(states, 1.0, 1e-2, residual)
    assert len(checked) == len(states) and np.mean(np.array(checked) > 1e-2) == pytest.approx(failing, abs=0.05)
    np.testing.assert_allclose(found.violation, violation(states, atoms, found.codes, 1.0), atol=1e-5)
    np.testing.assert_allclose(residual, states - found.codes @ atoms, atol=1e-5)
    assert found.violation.max() <= 1e-2


@given(st.integers(0, 40), st.integers(1, 50), st.sampled_from([1, 63, 64, 130]))
def test_a_product_by_slices_is_scipys(rows, inner, width):
    rng = np.random.default_rng(rows)
    sparse = csr_matrix(rng.standard_normal((rows, inner), np.float32).clip(min=0))
    dense = rng.standard_normal((inner, width), np.float32)
    np.testing.assert_allclose(sparse_times_dense(sparse, dense), sparse @ dense, atol=1e-5)


def test_any_thread_can_hold_blas_to_one_and_gives_it_back():
    def limits(_=None):
        return [library["num_threads"] for library in threadpool_info() if "numpy" in library["filepath"]]

    before = limits()
    assert map_blocks(limits, 1, 1, 1) == [[1]]
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(map_blocks, limits, 1, 1, 1).result() == [[1]]
    assert limits() == before


def test_threads_and_concurrent_callers_change_nothing():
    states, atoms = problem(1100)
    alone, before = sparse_encode(states, atoms, 0.5, threads=1).codes, torch.get_num_threads()
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda threads: sparse_encode(states, atoms, 0.5, threads=threads), [2, 3, 4]))
    assert all((result.codes != alone).nnz == 0 for result in results)
    assert torch.get_num_threads() == before


def test_a_miss_is_never_silent():
    states, atoms = problem(3)
    with pytest.warns(FactorizeWarning, match="3 of 3 codes missed"):
        assert sparse_encode(states, atoms, 0.5, tol=1e-12).violation.min() > 1e-12


def test_pivoting_is_exact_from_a_dependent_support():
    states, atoms = (part.astype(float) for part in problem(4, 60, 10))
    codes = np.array([solve_row(state, atoms, np.ones(60), 1e-3, 1e-8) for state in states])
    assert violation(states, atoms, csr_matrix(codes), 1e-3).max() < 1e-6


@pytest.mark.parametrize("factors", [600, 601, 4800])  # they fall into groups of different sizes
def test_fista_takes_few_full_products(factors):
    states, atoms = problem(100, factors, 256, shared=0.1)
    solver = FistaSolver(torch.from_numpy(atoms))
    found = solver.solve(states, 2.0, 1e-2)
    assert violation(states, atoms, found.codes, 2.0).max() <= 1e-2 and found.codes.nnz > 100 * 10
    assert 2 <= solver.products / 100 <= 4


def test_fista_needs_no_fallback_when_supports_outgrow_its_first_working_sets(monkeypatch):
    monkeypatch.delattr(FistaSolver, "_finished_on_host")
    states, atoms = problem(20, 900, 300, shared=0)
    codes = sparse_encode(states, atoms, 0.3, "fista", 1e-3).codes
    assert violation(states, atoms, codes, 0.3).max() <= 1e-3 and codes.nnz > 20 * 150


def test_fista_halves_its_batch_when_memory_runs_out(monkeypatch):
    states, atoms = problem()
    code_batch = FistaSolver.code_batch

    def cramped(self, batch, *rest):
        if len(batch) > 50:
            raise torch.OutOfMemoryError
        return code_batch(self, batch, *rest)

    monkeypatch.setattr(FistaSolver, "code_batch", cramped)
    assert violation(states, atoms, sparse_encode(states, atoms, 0.5, "fista").codes, 0.5).max() <= 1e-2


ROUGH_SETTINGS = """
import sys, torch, factorize, numpy as np
from torch import backends
from factorize.solvers.fista import FistaSolver

def settings():
    try:
        older = torch.get_float32_matmul_precision()
    except RuntimeError:
        older = None
    return older, backends.cuda.matmul.fp32_precision, backends.mkldnn.matmul.fp32_precision

seen, code_batch = [], FistaSolver.code_batch
FistaSolver.code_batch = lambda *given: seen.append((settings(), given[1] @ given[1].T)) or code_batch(*given)
for choice in sys.argv[1:]:
    exec(choice)
    before = settings()
    with torch.autocast("cpu"):
        factorize.sparse_encode(np.eye(4, dtype="f4"), np.eye(4), 0.5, "fista")
    (older, *newer), product = seen.pop()
    assert older == "highest" and set(newer) <= {"ieee", "none"} and product.dtype == torch.float32, (choice, newer)
    assert settings() == before, choice
    if "backends.fp32_precision" in choice:  # the switches under it must still follow it
        backends.fp32_precision = "none"
        assert settings() == ("highest", "none", "none")
"""


def test_fista_takes_true_float32_products_and_leaves_the_callers_settings(tmp_path):
    choices = [
        "backends.fp32_precision = 'tf32'",
        "backends.cuda.matmul.fp32_precision = 'tf32'",
        "backends.cuda.matmul.allow_tf32 = True",
        "torch.set_float32_matmul_precision('medium')",
    ]
    subprocess.run([sys.executable, "-c", ROUGH_SETTINGS, *choices], check=True)


def test_refit_is_non_negative_least_squares_on_the_support():
    states, atoms = problem(40)
    codes = sparse_encode(states, atoms, 0.4).codes
    expected = np.zeros(codes.shape)
    for row, code in enumerate(codes):
        expected[row, code.indices] = nnls(atoms[code.indices].T, states[row])[0]
    np.testing.assert_allclose(refit(states, atoms, codes).toarray(), expected, atol=5e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"states": np.ones((2, 3))}, r"\(2, 3\).*\(150, 40\)"),
        ({"states": np.full((2, 40), np.nan)}, "Row 0 of states holds NaN"),
        ({"states": np.ones(40)}, "one vector per row"),
        ({"penalty": 0}, "penalty must be a positive"),
        ({"solver": "lars"}, "no solver 'lars'"),
    ],
)
def test_bad_arguments_are_named(change, message):
    states, atoms = problem()
    with pytest.raises(FactorizeError, match=message):
        sparse_encode(**{"states": states, "atoms": atoms, "penalty": 1.0, **change})


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "spams", None)
    with pytest.raises(FactorizeError, match="pip install spams-bin"):
        sparse_encode(*problem(), 1.0, "spams")


def test_a_large_dictionary_gets_a_gram_matrix_only_for_many_states_and_never_past_a_limit(monkeypatch):
    made, rounded_gram = [], active_set.rounded_gram
    monkeypatch.setattr(active_set, "rounded_gram", lambda *given: made.append(1) or rounded_gram(*given))
    states, atoms = problem(2900, 4200, 256, shared=0.1)
    solver = solvers.make_solver(atoms)
    few = solver.solve(states[:50], 2.4, 1e-2).codes
    assert not made and solver.products / 50 <= 4 and few.nnz > 50 * 10
    solver.solve(states, 2.4, 1e-2)
    assert made == [1] and (solver.solve(states[:50], 2.4, 1e-2).codes != few).nnz == 0
    monkeypatch.setattr(active_set, "MOST_GRAM_FACTORS", 4199)
    assert violation(states, atoms, sparse_encode(states, atoms, 2.4).codes, 2.4).max() <= 1e-2 and made == [1]


def test_spams_is_refused_where_its_gram_matrix_is_too_large(monkeypatch):
    monkeypatch.setattr(solvers, "MOST_SPAMS_FACTORS", 100)
    with pytest.raises(FactorizeError, match="up to 100 factors"):
        solvers.make_solver(problem()[1], "spams")
