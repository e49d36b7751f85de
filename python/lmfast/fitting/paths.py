"""The public functions that make a path."""

from collections.abc import Iterable
from typing import Literal, Unpack

from lmfast.data.request import Data, DataOptions
from lmfast.fitting.path_making import make_path
from lmfast.methods import recipes
from lmfast.methods.rules import Rule
from lmfast.results.path import ModelPath


class PathOptions(DataOptions, total=False):
    """The keywords shared by all the functions that return a ``ModelPath``.

    Those functions also take the keywords of ``DataOptions``.

    Attributes:
        sigma2: The noise variance for Cp, if it is known. Default: the residual mean square of
            least squares on every column.
        sigma2_at: A size on the path. The noise variance is then the residual mean square of the
            model of that size. It cannot be combined with ``sigma2``.
        cv: How to cross-validate: a number of folds, each row's fold label (or the name of the
            labels' column), or ``"loo"`` for leave-one-out. Centring, scaling and any search are
            redone on each training set, except that ridge scales only once under ``"loo"``. By
            default there is no cross-validation.
        seed: The seed for dealing the rows into folds, and for the noise that ``search_df`` and
            ``select_and_test`` add. Default: 0.
    """

    sigma2: float | None
    sigma2_at: int | None
    cv: Data
    seed: int


def cp_sweep(
    X: Data,
    y: Data = None,
    *,
    max_size: int | None = None,
    by: Data = None,
    **options: Unpack[PathOptions],
) -> ModelPath:
    """Fit least squares on no predictors, the first term, the first two, and so on.

    Use it when the predictors have a natural order, as lags and powers do. The rows are read once
    for all the models. Each model has Mallows' (1973) ``Cp = rss / sigma2 - n + 2 df``. A column
    that is a linear combination of earlier ones adds nothing, so its model repeats the fit before
    it.

    Args:
        X: The predictors, as an array or a frame; or a formula, with ``data=``; or an iterable of
            chunks of rows; or the statistics from ``accumulate``.
        y: The response. Leave it out if ``X`` already holds or names it. With two dimensions, the
            result is a batch, which has a path for each column.
        max_size: The most columns in a model. Default: all.
        by: Each row's group, or the name of the groups' column. The result is then a batch, which
            has a path for each group.
        **options: ``cv`` and ``seed``, for cross-validation; ``sigma2`` or ``sigma2_at``, for the
            noise variance in Cp; and ``data``, ``intercept``, ``names``, ``terms``, ``weights``,
            ``freq``, ``absorb``, ``missing`` and ``threads``. ``PathOptions`` and ``DataOptions``
            describe them.

    Returns:
        A ``ModelPath`` of the nested models, smallest first. Its ``select()`` chooses one.

    Examples:
        >>> import lmfast
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        >>> path = lmfast.cp_sweep(X[["bmi", "s5", "bp", "age"]], y)
        >>> path.cp.round(1).tolist()
        [401.8, 114.3, 19.0, 3.7, 5.0]
        >>> path.select().terms
        ('bmi', 's5', 'bp')
    """
    return make_path("cp_sweep", recipes.CpSweep(max_size), X, y, options, by)


def pcr(
    X: Data,
    y: Data = None,
    *,
    max_size: int | None = None,
    scale: bool = True,
    **options: Unpack[PathOptions],
) -> ModelPath:
    """Fit principal component regression on 0, 1, 2, ... components.

    The response is regressed on the directions in which the predictors vary most (Massy 1965).
    There may be more columns than rows.

    Args:
        X: The predictors, as an array or a frame; or a formula, with ``data=``; or an iterable of
            chunks of rows; or the statistics from ``accumulate``.
        y: The response. Leave it out if ``X`` already holds or names it. With two dimensions, the
            result is a batch, which has a path for each column.
        max_size: The most components. Default: all. If the data have fewer, a ``RankWarning`` says
            so.
        scale: Whether to divide each column by its standard deviation, so that units do not matter.
            The coefficients are in the data's units either way.
        **options: ``cv`` and ``seed``, for cross-validation; ``sigma2`` or ``sigma2_at``, for the
            noise variance in Cp; and ``data``, ``intercept``, ``names``, ``terms``, ``weights``,
            ``freq``, ``absorb``, ``missing`` and ``threads``. ``PathOptions`` and ``DataOptions``
            describe them.

    Returns:
        A ``ModelPath`` with a model for each number of components. It also has the components'
        ``x_weights``, ``x_loadings`` and ``x_explained``, and ``transform`` for their scores.

    Examples:
        >>> import lmfast
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        >>> path = lmfast.pcr(X, y)
        >>> path.r2[:5].round(2).tolist()
        [0.0, 0.31, 0.35, 0.37, 0.5]
        >>> print(path.select().size)
        7
    """
    return make_path("pcr", recipes.Pcr(max_size, scale), X, y, options)


def pls(
    X: Data,
    y: Data = None,
    *,
    max_size: int | None = None,
    scale: bool = True,
    df_method: Literal["effective", "nominal"] | None = None,
    joint: bool = False,
    **options: Unpack[PathOptions],
) -> ModelPath:
    """Fit partial least squares on 0, 1, 2, ... components.

    The response is regressed on the directions in the predictors that covary most with it (Wold,
    Sjöström and Eriksson 2001). There may be more columns than rows.

    Args:
        X: The predictors, as an array or a frame; or a formula, with ``data=``; or an iterable of
            chunks of rows; or the statistics from ``accumulate``.
        y: The response. Leave it out if ``X`` already holds or names it. With two dimensions, the
            result is a batch, which has a path for each column.
        max_size: The most components. Default: all. If the data have fewer, a ``RankWarning`` says
            so.
        scale: Whether to divide each column by its standard deviation, so that units do not matter.
            The coefficients are in the data's units either way.
        df_method: How to count degrees of freedom. ``"effective"`` allows for the components'
            dependence on y (Krämer and Sugiyama 2011). ``"nominal"`` counts one for each component.
            Default: ``"effective"``, or with ``joint``, ``"nominal"``.
        joint: For a 2-D ``y``, whether the responses share their components (PLS2). ``select`` then
            gives them all one size. The responses are not scaled, so those that vary most count
            most.
        **options: ``cv`` and ``seed``, for cross-validation; ``sigma2`` or ``sigma2_at``, for the
            noise variance in Cp; and ``data``, ``intercept``, ``names``, ``terms``, ``weights``,
            ``freq``, ``absorb``, ``missing`` and ``threads``. ``PathOptions`` and ``DataOptions``
            describe them.

    Returns:
        A ``ModelPath`` with a model for each number of components. It also has the components'
        ``x_weights``, ``x_loadings``, ``x_explained`` and ``vip``, and ``transform`` for their
        scores.

    Examples:
        >>> import lmfast
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        >>> path = lmfast.pls(X, y, max_size=4, cv=10)
        >>> path.cv_rmse.round(1).tolist()
        [77.2, 59.7, 54.7, 54.6, 54.7]
        >>> path.select().transform(X).shape
        (442, 3)
    """
    return make_path("pls", recipes.Pls(max_size, scale, df_method, joint), X, y, options)


def ridge(
    X: Data,
    y: Data = None,
    *,
    penalties: Data = None,
    scale: bool = True,
    **options: Unpack[PathOptions],
) -> ModelPath:
    """Fit ridge regression, which minimises ``rss + penalty |b|²``, at many penalties.

    Here ``b`` holds the slopes, and the intercept is not penalised (Hoerl and Kennard 1970). A
    penalty is the ``alpha`` of scikit-learn's ``Ridge``. A model's ``df`` is the trace of its hat
    matrix.

    Args:
        X: The predictors, as an array or a frame; or a formula, with ``data=``; or an iterable of
            chunks of rows; or the statistics from ``accumulate``.
        y: The response. Leave it out if ``X`` already holds or names it. With two dimensions, the
            result is a batch, which has a path for each column. The responses share the list of
            penalties, and each chooses its own.
        penalties: The penalties, which are kept in the order given. Default: 100, from nearly no
            fit to nearly least squares.
        scale: Whether to penalise the slopes of the columns divided by their standard deviations,
            so that units do not matter. The coefficients are in the data's units either way.
        **options: ``cv`` and ``seed``, for cross-validation; ``sigma2`` or ``sigma2_at``, for the
            noise variance in Cp; and ``data``, ``intercept``, ``names``, ``terms``, ``weights``,
            ``freq``, ``absorb``, ``missing`` and ``threads``. ``PathOptions`` and ``DataOptions``
            describe them.

    Returns:
        A ``ModelPath`` with a model for each penalty. Its ``select()`` chooses one.

    Examples:
        >>> import lmfast
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        >>> path = lmfast.ridge(X, y, penalties=[1000, 100, 10, 1])
        >>> path.df.round(1).tolist()
        [3.5, 7.6, 9.8, 10.7]
        >>> print(path.select().penalty)
        10.0
    """
    return make_path("ridge", recipes.Ridge(penalties, scale), X, y, options)


def lasso(
    X: Data,
    y: Data = None,
    *,
    penalties: Data = None,
    scale: bool = True,
    **options: Unpack[PathOptions],
) -> ModelPath:
    """Fit the lasso, which minimises ``rss / (2n) + penalty |b|₁``, exactly at many penalties.

    Here ``b`` holds the slopes, some of which become exactly 0 (Tibshirani 1996). The intercept is
    not penalised. With weights, ``n`` is their sum. A penalty is the ``alpha`` of scikit-learn's
    ``Lasso``.

    Args:
        X: The predictors, as an array or a frame; or a formula, with ``data=``; or an iterable of
            chunks of rows; or the statistics from ``accumulate``.
        y: The response, with one dimension. Leave it out if ``X`` already holds or names it.
        penalties: The penalties, which are kept in the order given. Default: every knot, which is a
            penalty at which a predictor enters or leaves. With thousands of columns, a list is far
            quicker.
        scale: Whether to penalise the slopes of the columns divided by their standard deviations,
            so that units do not matter. The coefficients are in the data's units either way.
        **options: ``cv`` and ``seed``, for cross-validation; ``sigma2`` or ``sigma2_at``, for the
            noise variance in Cp; and ``data``, ``intercept``, ``names``, ``weights``, ``freq``,
            ``absorb``, ``missing`` and ``threads``. ``PathOptions`` and ``DataOptions`` describe
            them.

    Returns:
        A ``ModelPath`` with a model for each penalty. Its ``select()`` chooses one.

    Examples:
        >>> import lmfast
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        >>> model = lmfast.lasso(X, y, cv=10).select("cv1se")
        >>> model.terms
        ('bmi', 'bp', 's3', 's5')
        >>> print(f"{model.penalty:.2f}")
        6.19
    """
    return make_path("lasso", recipes.Lasso(penalties, scale), X, y, options)


def elastic_net(
    X: Data,
    y: Data = None,
    *,
    l1_ratio: float = 0.5,
    penalties: Data = None,
    scale: bool = True,
    **options: Unpack[PathOptions],
) -> ModelPath:
    """Fit the elastic net, which mixes the penalties of ridge and the lasso, at many penalties.

    It minimises ``rss / (2n) + penalty (r |b|₁ + (1 - r) |b|² / 2)`` over the slopes ``b`` (Zou and
    Hastie 2005). That is scikit-learn's ``ElasticNet``, solved exactly. With weights, ``n`` is
    their sum. A model's ``df`` is the trace of the hat matrix of ridge on the columns that it uses.

    Args:
        X: The predictors, as an array or a frame; or a formula, with ``data=``; or an iterable of
            chunks of rows; or the statistics from ``accumulate``.
        y: The response, with one dimension. Leave it out if ``X`` already holds or names it.
        l1_ratio: The ``r`` of the formula, from 1e-6, which is nearly ridge, to 1, which is the
            lasso.
        penalties: The penalties, which are kept in the order given. Default: 100, evenly spaced in
            the logarithm, from the least that leaves every slope 0 down to a thousandth of that; or
            to a hundredth, if the columns leave no residual degrees of freedom.
        scale: Whether to penalise the slopes of the columns divided by their standard deviations,
            so that units do not matter. The coefficients are in the data's units either way.
        **options: ``cv`` and ``seed``, for cross-validation; ``sigma2`` or ``sigma2_at``, for the
            noise variance in Cp; and ``data``, ``intercept``, ``names``, ``weights``, ``freq``,
            ``absorb``, ``missing`` and ``threads``. ``PathOptions`` and ``DataOptions`` describe
            them.

    Returns:
        A ``ModelPath`` with a model for each penalty. Its ``select()`` chooses one.

    Examples:
        >>> import lmfast
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        >>> path = lmfast.elastic_net(X, y, l1_ratio=0.9, penalties=[40, 10, 1])
        >>> path.size.tolist()
        [2, 6, 9]
        >>> path[0].terms
        ('bmi', 's5')
    """
    return make_path("elastic_net", recipes.ElasticNet(penalties, scale, l1_ratio), X, y, options)


def stepwise(
    X: Data,
    y: Data = None,
    *,
    direction: Literal["forward", "backward", "both"] = "forward",
    start: Iterable[str | int] | None = None,
    force: Iterable[str | int] = (),
    max_size: int | None = None,
    rule: Rule | None = None,
    **options: Unpack[PathOptions],
) -> ModelPath:
    """Select predictors by adding or removing one term at a time.

    A term is a predictor, or a set of columns such as a factor's. It enters whole, and an
    interaction enters only with its main effects. After a search, ``cp`` and the p-values of a
    refit are optimistic. The path's ``search_cp`` and ``select_and_test`` allow for the search.

    Args:
        X: The predictors, as an array or a frame; or a formula, with ``data=``; or an iterable of
            chunks of rows; or the statistics from ``accumulate``.
        y: The response, with one dimension. Leave it out if ``X`` already holds or names it.
        direction: ``"forward"`` only adds terms, and ``"backward"`` only removes them. ``"both"``
            does either for as long as ``rule`` improves.
        start: The terms of the first model, named as for ``force``, or ``"."`` for all. Forced
            terms join them, and the rest may leave. Default: none, or going backward, all.
        force: Terms that are in every model, given by their names or by their columns.
        max_size: The most columns in a model, forced ones included.
        rule: The rule that ``select`` uses, which also compares terms of different sizes at each
            step. Default: ``"search_cp"``, whose steps go by Cp; or for ``"both"``, ``"cp"``.
        **options: ``cv`` and ``seed``, for cross-validation; ``sigma2`` or ``sigma2_at``, for the
            noise variance in Cp; and ``data``, ``intercept``, ``names``, ``terms``, ``weights``,
            ``freq``, ``absorb``, ``missing`` and ``threads``. ``PathOptions`` and ``DataOptions``
            describe them.

    Returns:
        A ``ModelPath``. Going forward or backward, it has the whole nested sequence of models,
        smallest first. For ``"both"``, it has the models in the order that they were visited.

    Examples:
        >>> import lmfast
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        >>> lmfast.stepwise(X, y, max_size=3).terms
        ((), ('bmi',), ('bmi', 's5'), ('bmi', 'bp', 's5'))
        >>> lmfast.stepwise(X, y, direction="both", rule="bic").select().terms
        ('sex', 'bmi', 'bp', 's1', 's2', 's5')
    """
    recipe = recipes.Stepwise(max_size, force, direction, start, rule)
    return make_path("stepwise", recipe, X, y, options)


def best_subsets(
    X: Data,
    y: Data = None,
    *,
    min_size: int = 0,
    max_size: int | None = None,
    keep: int = 1,
    force: Iterable[str | int] = (),
    best_by: Literal["cp", "aic", "bic"] | None = None,
    time_limit: float | None = None,
    **options: Unpack[PathOptions],
) -> ModelPath:
    """Find the subsets of the predictors that have the least RSS at each size.

    The search is exact, by branch and bound (Furnival and Wilson 1974). Its time can double with
    each column. Ties go to the earlier terms.

    A term is a predictor, or a set of columns such as a factor's. It enters whole, and an
    interaction enters only with its main effects. After a search, ``cp`` and the p-values of a
    refit are optimistic. The path's ``search_cp`` and ``select_and_test`` allow for the search.

    Args:
        X: The predictors, as an array or a frame; or a formula, with ``data=``; or an iterable of
            chunks of rows; or the statistics from ``accumulate``.
        y: The response, with one dimension. Leave it out if ``X`` already holds or names it.
        min_size: The fewest columns in a model. Smaller sizes are not searched.
        max_size: The most columns in a model, forced ones included.
        keep: How many subsets to give at each size, best first.
        force: Terms that are in every model, given by their names or by their columns.
        best_by: A rule by which to give only the ``keep`` best subsets of any size. This is far
            quicker than finding the best of each size.
        time_limit: The limit in seconds for the whole call. A search that it stops gives a
            ``SelectionWarning``, sets ``optimal`` false and has proven lower bounds in
            ``rss_bound``.
        **options: ``cv`` and ``seed``, for cross-validation; ``sigma2`` or ``sigma2_at``, for the
            noise variance in Cp; and ``data``, ``intercept``, ``names``, ``terms``, ``weights``,
            ``freq``, ``absorb``, ``missing`` and ``threads``. ``PathOptions`` and ``DataOptions``
            describe them.

    Returns:
        A ``ModelPath`` of the subsets. Its ``select()`` chooses one: by cross-validation if ``cv``
        was given, else by ``best_by`` if that was, else by ``search_cp``.

    Examples:
        >>> import lmfast
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
        >>> path = lmfast.best_subsets(X, y)
        >>> path.at(3).terms
        ('bmi', 'bp', 's5')
        >>> path.select("bic").formula
        'target ~ sex + bmi + bp + s3 + s5'
    """
    recipe = recipes.BestSubsets(max_size, force, min_size, keep, best_by, time_limit)
    return make_path("best_subsets", recipe, X, y, options)
