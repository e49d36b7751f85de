"""The statistics of a sequence of models, and the rules that choose among them."""

import numpy as np
from numpy.linalg import norm

from crossing.reference.fit import f_pvalue, scores
from crossing.reference.span import ROUNDING

RULES = ("cp", "search_cp", "aic", "bic", "gcv", "adj_r2", "cv", "cv1se", "cp<=df", "f<1")
_NEED_NOISE = ("cp", "search_cp", "cp<=df", "f<1")


def is_nested(function, options):
    one_way = function == "stepwise" and options.get("direction") != "both"
    return one_way or function in ("cp_sweep", "pcr", "pls")


def statistics(full, models, function, options, search_df=None, variance=None):
    """By the names of a path's attributes. ``full`` is the fit on all the columns. After a search,
    ``search_df`` and ``variance`` come of a simulation, and so are taken as given."""
    coef, size, df, noise_df, penalty = (
        np.array(part) for part in list(zip(*models, strict=True))[:5]
    )
    n, lengths = full.nobs, norm(full.y - coef @ full.span.A.T, axis=1)
    rounding = max(ROUNDING, 1e-15 * full.span.condition) * norm(full.y)
    rss = np.where(lengths > rounding, lengths**2, 0)
    sigma2, sigma2_df, least_rss = _noise(full, models, rss, function, options)

    steps = np.diff(size if function == "pls" else df) * is_nested(function, options)
    steps = np.append(np.nan, np.where(steps > 0, steps, np.nan))
    step_fvalue = np.maximum(-np.diff(rss, prepend=np.nan), 0) / steps / sigma2
    fixed_order = 1 if function in ("cp_sweep", "pcr") else np.nan
    if search_df is None:
        search_df, variance = df, noise_df * sigma2

    def cp(spent):
        return np.where((sigma2 == 0) & (rss == 0), spent, rss / sigma2 - n + 2 * spent)

    return scores(full, rss, df) | {
        "coef": coef,
        "size": size,
        "df": df,
        "penalty": penalty,
        "rss": rss,
        "rss_bound": rss,
        "sigma2": sigma2,
        "cp": cp(df),
        "search_df": search_df,
        "search_cp": cp(search_df),
        "gcv": n * rss / (n - df) ** 2,
        "variance": variance,
        "bias2": rss - (n - 2 * search_df) * sigma2 - variance,
        "ss_omitted": rss - least_rss,
        "step_fvalue": step_fvalue,
        "step_pvalue": f_pvalue(step_fvalue, steps, sigma2_df) * fixed_order,
    }


def _noise(full, models, rss, function, options):
    """Cp's variance, its degrees of freedom, and the RSS of the model that it comes from."""
    if "sigma2" in options:
        return np.float64(options["sigma2"]), np.inf, full.rss
    sources = []
    if "sigma2_at" in options:
        sources = [i for i, model in enumerate(models) if model.size == options["sigma2_at"]]
    elif full.interpolates and function in ("cp_sweep", "pcr", "pls"):
        most = 0.75 * full.span.rank + full.rows.df_absorbed
        sources = [i for i, m in enumerate(models) if (m.effective_df or m.df) <= most]
    if not sources:
        return np.nan if full.interpolates else full.sigma2, full.df_resid, full.rss
    left = full.nobs - models[sources[-1]].df
    return rss[sources[-1]] / left, left, rss[sources[-1]]


def choices(path, rule, full):
    """The places that a rule may choose, from statistics that are known to be right: one, unless
    some tie to rounding. -1 stands for no model."""
    penalty, saturated = path["penalty"], full.interpolates
    order = np.argsort(path["size"] if np.isnan(penalty[0]) else -penalty, kind="stable")
    rows = full.rank if saturated else full.nobs
    exact = ((path["rss"] == 0) & (path["spent"] <= rows - 1))[order]
    if rule not in ("cv", "cv1se"):
        if exact.any():
            return {order[exact.argmax()]}
        if np.isnan(path["sigma2"]) if rule in _NEED_NOISE else saturated:
            return {-1}
    surely, perhaps = (_acceptable(path, rule, slack)[order] for slack in (-1e-8, 1e-8))
    if not surely.any():
        return {*order[perhaps], -1}
    return set(order[perhaps & (np.arange(len(order)) <= surely.argmax())])


def _acceptable(path, rule, slack):
    if rule == "cp<=df":
        return path["cp"] <= path["df"] + (slack * path["nobs"] if slack > 0 else 0)
    if rule == "f<1":
        fvalue = path["step_fvalue"]
        reached = ~np.logical_or.accumulate(fvalue < 1)
        return np.arange(len(fvalue)) == np.flatnonzero(reached & ~np.isnan(fvalue)).max(initial=0)
    values = path["cv_mse" if rule in ("cv", "cv1se") else rule] * (-1 if rule == "adj_r2" else 1)
    if rule == "search_cp":  # no model is paid for its degrees of freedom
        values = values - 2 * np.minimum(path["search_df"], 0)
    if rule in ("cp", "search_cp") and path["sigma2"] == 0:
        values = path["rss"]
    values = np.where(np.isnan(values), np.inf, values)
    best = values.argmin()
    limit = values[best] + (path["cv_se"][best] if rule == "cv1se" else 0)
    if slack > 0 and np.isfinite(limit):
        limit += slack * (abs(limit) + path["nobs"] * (rule in ("cp", "search_cp", "aic", "bic")))
    return (values <= limit) & (values < np.inf)
