"""The names of the rules by which a model is chosen."""

from typing import Literal, TypeAlias, get_args

Rule: TypeAlias = Literal[
    "cp", "search_cp", "aic", "bic", "gcv", "adj_r2", "cv", "cv1se", "cp<=df", "f<1"
]

RULES: tuple[Rule, ...] = get_args(Rule)
NEED_FOLDS: tuple[Rule, ...] = "cv", "cv1se"
NEED_NOISE: tuple[Rule, ...] = "cp", "search_cp", "cp<=df", "f<1"
NEED_RESIDUALS: tuple[Rule, ...] = "aic", "bic", "gcv", "adj_r2"

# The attribute of a path by which each rule ranks models. "f<1" has none, and is Cp's kin.
STATISTICS: dict[str, str] = {
    **{rule: rule for rule in ("cp", "search_cp", *NEED_RESIDUALS)},
    "cv": "cv_mse",
    "cv1se": "cv_mse",
    "cp<=df": "cp",
    "f<1": "cp",
}


def untrusted(rule: str) -> ValueError:
    return ValueError(
        f"The rule {rule!r} cannot be trusted here: "
        "the full model is saturated, and so leaves no estimate of the noise. "
        "Pass cv= to cross-validate a whole path, or give sigma2= and choose by Cp."
    )
