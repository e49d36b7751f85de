"""For each function, the checks of its result against the reference. Each takes a trial."""

from crossing.checks import assumptions, batches, calibration, fits, honesty, others, paths

_COMMON = [others.counts_and_keys, others.printouts, batches.smaller_batches]
_FIT = [
    fits.coefficients,
    fits.sums_of_squares,
    fits.fit_tables,
    fits.contrasts,
    fits.tests_of_terms,
    fits.analyses_of_variance,
    fits.predictions,
    fits.intervals,
    fits.absorbed_effects,
    assumptions.inflation,
    assumptions.design_matrix,
    assumptions.residual_tests,
    batches.adjusted_pvalues,
    batches.moderation,
]
_PATH = [
    paths.path_statistics,
    paths.path_tables,
    paths.rules,
    paths.chosen_models,
    paths.refits,
    paths.comparison,
    paths.cross_validation,
    calibration.held_out,
    others.sklearn_estimator,
    honesty.charges,
    honesty.averages,
    honesty.tests_after_selection,
]

CHECKS = {
    "cp_sweep": [*_COMMON, *_PATH],
    "stepwise": [*_COMMON, *_PATH],
    "best_subsets": [*_COMMON, *_PATH],
    "ridge": [*_COMMON, *_PATH, paths.penalties],
    "lasso": [*_COMMON, *_PATH, paths.penalties],
    "elastic_net": [*_COMMON, *_PATH, paths.penalties],
    "pcr": [*_COMMON, *_PATH, paths.components, calibration.distances],
    "pls": [*_COMMON, *_PATH, paths.components, calibration.distances],
    "ols": [*_COMMON, *_FIT, fits.diagnostics, fits.nested_fits, others.sklearn_estimator],
    "rolling": [*_COMMON, *_FIT, fits.diagnostics, fits.last_residuals, fits.forecasts],
    "accumulate": [*_COMMON, others.moments],
    "screen": [
        others.printouts,
        others.screened_columns,
        others.screened_hits,
        batches.adjusted_pvalues,
    ],
    "estimator_mse": [others.printouts, others.risks],
}
