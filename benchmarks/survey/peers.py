"""The quickest ways that we know to do some jobs in NumPy, whatever they cost in accuracy."""

import numpy as np
import scipy.special


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def fit(X, y):
    """By the normal equations, for one response or many."""
    A = with_ones(X)
    inverse, products = np.linalg.inv(A.T @ A), A.T @ y
    coef, df = inverse @ products, len(A) - A.shape[1]
    rss = np.einsum("i...,i...", y, y) - np.einsum("i...,i...", coef, products)
    stderr = np.sqrt(np.multiply.outer(inverse.diagonal(), rss / df))
    return 2 * scipy.special.stdtr(df, -abs(coef / stderr))


def influence(X, y):
    """The rows' weights in the coefficients, their leverages and their residuals."""
    A = with_ones(X)
    weights = A @ np.linalg.inv(A.T @ A)
    return weights, np.einsum("ij,ij->i", weights, A), y - A @ (weights.T @ y)


def hc3(X, y):
    weights, leverage, residuals = influence(X, y)
    return np.sqrt((residuals.T / (1 - leverage)) ** 2 @ weights**2)


def clustered(X, y, keys):
    weights, _, residuals = influence(X, y)
    sums = np.array([np.bincount(keys, scores) for scores in weights.T * residuals])
    return sums @ sums.T


def diagnostics(X, y):
    weights, leverage, residuals = influence(X, y)
    df = len(X) - weights.shape[1]
    standard = residuals / np.sqrt(residuals @ residuals / df * (1 - leverage))
    student = standard * np.sqrt((df - 1) / (df - standard**2))
    return student, standard**2 * leverage / (1 - leverage) / weights.shape[1]


def within(X, y, keys):
    A, counts = np.column_stack([X, y]), np.maximum(np.bincount(keys), 1)
    A -= np.array([np.bincount(keys, column) / counts for column in A.T]).T[keys]
    products = A.T @ A
    return np.linalg.inv(products[:-1, :-1]) @ products[:-1, -1]


def screen(X, y):
    X, y = X - X.mean(axis=0), y - y.mean(axis=0)
    lengths = np.multiply.outer(np.einsum("ij,ij->j", X, X), np.einsum("i...,i...", y, y))
    return (X.T @ y) ** 2 / lengths


def prediction_interval(X, coef, covariance):
    A = with_ones(X)
    return A @ coef, np.sqrt(1 + np.einsum("ij,ij->i", A @ covariance, A))
