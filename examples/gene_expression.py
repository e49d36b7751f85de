"""Tests a treatment in 20,000 simulated genes at once, adjusted for batch and age."""

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

import lmfast

rng = np.random.default_rng(0)
samples, genes, affected = 120, 20_000, 200
design = pd.DataFrame(
    {
        "treated": np.arange(samples) % 2,
        "second_batch": rng.random(samples) < 0.5,
        "age": rng.uniform(20, 80, samples),
    }
)
expression = 8 + rng.standard_normal((samples, genes))
expression += np.outer(design["second_batch"], rng.standard_normal(genes))
expression[:, :affected] += design[["treated"]].to_numpy()
expression[rng.random(expression.shape) < 0.01] = np.nan

# Each gene loses only the samples that it lacks.
fits = lmfast.ols(design, expression, missing="drop")
treatment = fits.contrast({"treated": 1})
print(treatment)

found = false_discovery_control(treatment.pvalues) < 0.05
print(f"\n{found.sum()} genes at a false discovery rate of 5%; {found[:affected].sum()} are real.")
