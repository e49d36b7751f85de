"""The core's singular value decomposition and products, against LAPACK's and NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lmfast.core.products import product
from lmfast.methods.svd import row_triangle, scaled_svd


def with_values(rng, values, p):
    left, right = (np.linalg.qr(rng.normal(size=(k, len(values))))[0] for k in (len(values), p))
    return left * values @ right.T


MATRICES = {
    "normal": lambda rng, n, p: rng.normal(size=(n, p)),
    "ill conditioned": lambda rng, n, p: with_values(rng, np.geomspace(1, 1e-12, n), p),
    "orthogonal": lambda rng, n, p: with_values(rng, np.ones(n), p),
    "nearly tied": lambda rng, n, p: with_values(rng, 1 + 1e-14 * np.arange(n), p),
    "two clusters": lambda rng, n, p: with_values(rng, np.arange(n) % 2 + 1e-9 * rng.random(n), p),
    "diagonal": lambda rng, n, p: np.eye(n, p) * (1 + np.arange(p) % 3),
    "bidiagonal": lambda rng, n, p: np.eye(n, p) * abs(np.arange(p) % 21 - 10) + np.eye(n, p, -1),
    "rank one": lambda rng, n, p: np.ones((n, p)),
    "vanishing rows": lambda rng, n, p: (rng.normal(size=(p, n)) * np.geomspace(1, 1e-300, n)).T,
}


@pytest.mark.parametrize("kind", MATRICES)
@pytest.mark.parametrize(("n", "p"), [(1, 1), (2, 5), (9, 9), (34, 40), (150, 150), (70, 1000)])
def test_it_is_backward_stable(rng, kind, n, p):
    A, scales = MATRICES[kind](rng, n, p), 2.0 ** rng.integers(-170, 170, p)
    svd, expected = scaled_svd(A / scales, scales, None), np.linalg.svd(A, compute_uv=False)
    tolerance = 5e-14 * expected[0]
    assert_allclose(svd.singular, expected, rtol=0, atol=tolerance)
    assert_allclose(svd.left.T @ svd.left, np.eye(n), rtol=0, atol=5e-14)
    svd = svd.first(np.count_nonzero(expected > tolerance / 4))
    right = svd.right_vectors(A / scales, scales, None)
    assert_allclose(svd.left * svd.singular @ right.T, A, rtol=0, atol=tolerance)
    assert_allclose(right.T @ right, np.eye(right.shape[1]), rtol=0, atol=1e-12)


@pytest.mark.parametrize("unit", [0, 1e-300, 1e300])
def test_it_takes_any_units(rng, unit):
    A = rng.normal(size=(12, 15))
    found = scaled_svd(A * unit, np.ones(15), None).singular
    assert_allclose(found, np.linalg.svd(A, compute_uv=False) * unit, rtol=1e-13)


def test_its_bits_do_not_depend_on_the_threads(rng):
    A, ones = with_values(rng, np.geomspace(1, 1e-3, 450), 600), np.ones(600)
    one, three = (scaled_svd(A, ones, threads) for threads in (1, 3))
    assert_array_equal(one.left, three.left)
    assert_array_equal(one.right_vectors(A, ones, 1), three.right_vectors(A, ones, 3))


@pytest.mark.parametrize("powers", [0, 300, 900])
def test_the_triangle_of_rows_in_pieces(rng, powers):
    A, scales = rng.normal(size=(30, 4000)) + 5, 2.0 ** rng.integers(-powers, powers + 1, 3999)
    A[:, 7], stored = 0, np.asfortranarray(A / np.append(scales, 1))
    scales[7] = 0
    triangle = row_triangle([stored[:9], stored[9:9], stored[9:29], stored[29:]], scales, None)
    assert_allclose(abs(triangle), abs(np.linalg.qr(A[:, :-1].T, mode="r")), rtol=1e-11)


@pytest.mark.parametrize("a_shape", [(700,), (3, 700), (2, 90, 700)])
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_products_in_any_layout(rng, a_shape, orders):
    a, b = rng.normal(size=a_shape).copy(orders[0]), rng.normal(size=(703, 810)).copy(orders[1])
    for right in b[:700, :801], b[3:, ::2], b[:2:-1]:
        assert_allclose(product(a, right, 2), a @ right, rtol=0, atol=1e-11)
