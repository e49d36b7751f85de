"""An A/B test with a small, noisy arm, on Parquet files that are never in memory at once.

Run it with --rows 100000000 for the full size.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

import lmfast

ROWS_IN_A_FILE, USERS = 1_000_000, 200_000
FORMULA = "spend + visits + minutes ~ treated + before"


def write_file(path: Path, rows: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    user, before = rng.integers(USERS, size=rows), rng.standard_normal(rows, np.float32)
    treated = user % 23 == 0
    columns = {"user": user, "segment": user % 4, "treated": treated, "before": before}
    for metric, effect in ("spend", 0.05), ("visits", 0.0), ("minutes", -0.02):
        noise = rng.standard_normal(rows, np.float32) * (1 + 3 * treated) + np.sin(user) / 4
        columns[metric] = (effect * treated + before / 2 + noise).astype(np.float32)
    pyarrow.parquet.write_table(pa.table(columns), path, use_dictionary=False)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=2_000_000)
total = parser.parse_args().rows

with tempfile.TemporaryDirectory() as folder:
    for first in range(0, total, ROWS_IN_A_FILE):
        write_file(Path(folder, f"{first}.parquet"), min(ROWS_IN_A_FILE, total - first), first)
    data, start = pyarrow.dataset.dataset(folder), time.perf_counter()
    plain = lmfast.ols(FORMULA, data=data, by="segment", cov="HC1")
    clustered = lmfast.ols(FORMULA, data=data, by="segment", cov="cluster", clusters="user")
    sweeps = lmfast.cp_sweep(FORMULA, data=data, by="segment", cv=5)

print("segment  metric     effect  HC1 error  clustered  5-fold error")
for i, (segment, metric) in enumerate(plain.keys):
    print(
        f"{segment:7}  {metric:8}  {plain.coef[i, 1]:7.4f}  {plain.stderr[i, 1]:9.4f}  "
        f"{clustered.stderr[i, 1]:9.4f}  {sweeps.cv_mse[i, -1]:12.4f}"
    )
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
print(f"\n{total:,} rows in {time.perf_counter() - start:.0f} s, with {peak:.0f} MB at the peak.")
