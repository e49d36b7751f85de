"""Errors that answer a statsmodels name with lmfast's way. None of these names works here."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Never, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_NO_ROWS = "A fit keeps no rows, so pass them: "
_ROBUST = "The covariance is chosen in the call that fits: "
_ABSENT = "It has no counterpart in lmfast."
_PRINT = "Use print(result), or result.table() for the numbers."
_ALWAYS_T = "Tests and intervals always use the t and F distributions."

OF_FIT = {
    "params": "Use fit.coef, in the order of fit.names, or fit.to_pandas()['coef'] for labels.",
    "bse": "Use fit.stderr.",
    "cov_params": "Use fit.vcov.",
    "normalized_cov_params": "Use fit.vcov / fit.sigma2, of a fit with classical errors.",
    "summary": "Use print(fit), or fit.to_pandas() for the numbers.",
    "summary2": "Use print(fit), or fit.to_pandas() for the numbers.",
    "rsquared": "Use fit.r2.",
    "rsquared_adj": "Use fit.adj_r2.",
    "llf": "Use fit.loglik.",
    "info_criteria": "Use fit.aic or fit.bic.",
    "ssr": "Use fit.rss.",
    "ess": "Use fit.ss_reg.",
    "centered_tss": "Use fit.tss, which is about the mean if fit.centered is true.",
    "uncentered_tss": "Use fit.tss, which is about zero if fit.centered is false.",
    "scale": "Use fit.sigma2.",
    "mse_resid": "Use fit.sigma2.",
    "mse_model": "Use fit.ss_reg / (fit.nobs - fit.df_resid - fit.centered).",
    "mse_total": "Use fit.tss / (fit.nobs - fit.centered).",
    "k_constant": "Use fit.centered.",
    "eigenvals": "For collinearity, use fit.condition_number or fit.vif().",
    "resid": _NO_ROWS + "fit.residuals(X, y), or fit.residuals(data) after a formula.",
    "wresid": _NO_ROWS + "fit.residuals(X, y) * np.sqrt(weights).",
    "resid_pearson": _NO_ROWS + "fit.residuals(X, y) * np.sqrt(weights / fit.sigma2).",
    "fittedvalues": _NO_ROWS + "fit.predict(X).",
    "get_prediction": "Use fit.predict_interval(X), with kind='confidence' for the mean.",
    "get_influence": _NO_ROWS + "fit.diagnostics(X, y) and fit.dfbetas(X, y).",
    "outlier_test": "The studentized residuals are in fit.diagnostics(X, y).",
    "t_test": "Use fit.contrast('a - b').",
    "t_test_pairwise": "Use fit.contrast(['g[T.b]', 'g[T.c] - g[T.b]', ...]).adjusted('holm').",
    "f_test": "Use fit.test('a = b, c = 1'), or lmfast.f_test(small, large) for two fits.",
    "wald_test": "Use fit.test('a = b, c = 1'). The chi-squared is its fvalue * df_num.",
    "wald_test_terms": "Use fit.anova(type=2), or fit.test(term) for one term.",
    "compare_f_test": "Use lmfast.f_test(small, large).",
    "compare_lr_test": "Use lmfast.f_test(small, large), or 2 * (large.loglik - small.loglik).",
    "compare_lm_test": "There is no score test. The F test is lmfast.f_test(small, large).",
    **{f"HC{i}_se": _ROBUST + f"lmfast.ols(..., cov='HC{i}').stderr." for i in range(4)},
    **{f"cov_HC{i}": _ROBUST + f"lmfast.ols(..., cov='HC{i}').vcov." for i in range(4)},
    "get_robustcov_results": _ROBUST + "lmfast.ols(..., cov='HC3').",
    "cov_type": _ROBUST + "lmfast.ols(..., cov='HC3'). print(fit) names it.",
    "cov_kwds": _ROBUST + "lmfast.ols(..., cov='cluster', clusters=g). print(fit) describes it.",
    "use_t": _ALWAYS_T,
    "fit": "This is already the fit: leave out .fit(), and pass options such as cov= to ols.",
    "fit_regularized": "Use lmfast.ridge, lmfast.lasso or lmfast.elastic_net.",
    "model": "There is no model object. Use fit.names, and fit.design_matrix(X) for exog.",
    "exog": _NO_ROWS + "fit.design_matrix(X).",
    "exog_names": "Use fit.names.",
    "endog": "A fit keeps no rows. Take the response from your data.",
    "remove_data": "A fit keeps no rows. fit.predictor() holds only what predictions need.",
    "load": "Use lmfast.load(file).",
    "plot_recursive_coefficient": "Plot fit.coef and fit.conf_int() of a rolling fit.",
    **dict.fromkeys(("conf_int_el", "el_test", "initialize"), _ABSENT),
}

OF_ESTIMATES = {
    "effect": "Use .coef.",
    "params": "Use .coef.",
    "sd": "Use .stderr.",
    "bse": "Use .stderr.",
    "tvalue": "Use .tvalues.",
    "statistic": "Use .tvalues.",
    "pvalue": "Use .pvalues.",
    "df_denom": "Use .df.",
    "c_names": "Use .names.",
    "summary": _PRINT,
    "summary_frame": "Use .to_pandas().",
}

OF_F_TEST = {
    "statistic": "Use .fvalue.",
    "df_denom": "Use .df_den.",
    "summary": _PRINT,
    "summary_frame": "Use .to_pandas().",
}

_OF_PACKAGE = {
    "OLS": "Use lmfast.ols(X, y): the predictors come first, and it returns the fit.",
    "WLS": "Use lmfast.ols(X, y, weights=w).",
    "wls": "Use lmfast.ols(formula, data=frame, weights=w).",
    "GLS": "For a diagonal covariance, use lmfast.ols(X, y, weights=1 / variances).",
    "GLSAR": "For errors that allow for autocorrelation, use lmfast.ols(X, y, cov='HAC').",
    "RollingOLS": "Use lmfast.rolling(X, y, window=60).",
    "RollingWLS": "Use lmfast.rolling(X, y, window=60, weights=w).",
    "RecursiveLS": "Use lmfast.rolling(X, y), whose window then holds all the rows so far.",
    "add_constant": "The intercept is added for you, unless you pass intercept=False.",
    "formula": "Pass the formula to lmfast.ols('y ~ a + b', data=frame).",
    "api": "Everything is in lmfast itself, such as lmfast.ols.",
    "anova_lm": "Use fit.anova(type=2), or lmfast.f_test(small, large).",
    "summary_col": "Use lmfast.compare({'a': fit_a, 'b': fit_b}).",
    "variance_inflation_factor": "Use fit.vif().",
    "qqplot": "Use fit.diagnostics(X, y).plot().",
    "load_pickle": "Use lmfast.load(file) for what result.save(file) wrote.",
    **dict.fromkeys(
        ("durbin_watson", "jarque_bera", "het_breuschpagan", "acorr_breusch_godfrey"),
        "Use fit.residual_tests(X, y).",
    ),
    **dict.fromkeys(
        ("GLM", "Logit", "Probit", "Poisson", "MixedLM", "QuantReg", "RLM"),
        "lmfast fits least squares only.",
    ),
}

_KEYWORDS = {
    "cov_type": "In place of cov_type, pass cov= to ols, as in cov='HC3'.",
    "cov_kwds": "In place of cov_kwds, pass clusters=, lags= or times= to ols, beside cov=.",
    "groups": "In place of groups, pass clusters= for clustered errors, or by= for a fit to each.",
    "maxlags": "In place of maxlags, pass lags= to ols, with cov='HAC'.",
    "use_t": _ALWAYS_T,
    "hasconst": "Pass intercept=False if X has a constant column, or is to have none.",
    "subset": "In place of subset, select the rows first, as in data=frame[mask].",
    "alpha": "In place of alpha, an interval takes level=1 - alpha, and a path takes penalties=.",
    "L1_wt": "In place of L1_wt, pass l1_ratio= to elastic_net.",
    "min_nobs": "In place of min_nobs, pass min_obs= to rolling.",
    "expanding": "For windows that grow at first, pass min_obs= to rolling, beside window=.",
    "typ": "In place of typ, pass type= to anova.",
    "robust": _ROBUST + "lmfast.ols(..., cov='HC3').",
    "cov_p": _ROBUST + "lmfast.ols(..., cov='HC3').",
    "exog": "In place of exog, pass the predictors first, as X.",
    "endog": "In place of endog, pass the response second, as y.",
}


class _Signpost:
    """Stands in the place of a statsmodels attribute, and raises an error that gives lmfast's.

    A ``__getattr__`` would slow every other attribute, and swallow the properties' own errors.
    """

    def __init__(self, name: str, way: str) -> None:
        self.name, self.way = name, way

    def __get__(self, instance: object, owner: type) -> Never:
        raise AttributeError(
            f"{owner.__name__} has no attribute {self.name!r}, which is statsmodels' name. "
            f"{self.way}"
        )


def _real(names: Iterable[str], owner: type) -> list[str]:
    return [name for name in names if not isinstance(vars(owner).get(name), _Signpost)]


class _Unlisted(type):
    """Keeps the signposts out of ``help``."""

    def __dir__(cls) -> list[str]:
        return _real(super().__dir__(), cls)


class Signposted(metaclass=_Unlisted):
    """A subclass passes ``ways``. They are set as it is made, so type checkers see none."""

    def __init_subclass__(cls, ways: Mapping[str, str] = {}) -> None:
        super().__init_subclass__()
        for name, way in ways.items():
            assert not hasattr(cls, name), name
            setattr(cls, name, _Signpost(name, way))

    def __dir__(self) -> list[str]:
        return _real(super().__dir__(), type(self))


def missing_from_package(name: str) -> Never:
    way = f", which is statsmodels' name. {_OF_PACKAGE[name]}" if name in _OF_PACKAGE else ""
    raise AttributeError(f"module 'lmfast' has no attribute {name!r}{way}")


def keyword_advice(keywords: Iterable[str]) -> str:
    """A sentence, and a space after it, for each that is statsmodels'."""
    return "".join(f"{_KEYWORDS[name]} " for name in keywords if name in _KEYWORDS)


def advises_on_keywords(method: Callable[P, T]) -> Callable[P, T]:
    """For a method that takes none of statsmodels' keywords."""

    @functools.wraps(method)
    def checked(*arguments: Any, **keywords: Any) -> T:
        for name in keywords:
            if name in _KEYWORDS:
                raise TypeError(
                    f"{method.__name__}() got an unexpected keyword argument {name!r}. "
                    f"{_KEYWORDS[name]}"
                )
        return method(*arguments, **keywords)

    return checked
