"""Fits a Parquet data set that is larger than the memory this process may use (on Linux)."""

import resource
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import lmfast

ALLOWED, FILES, ROWS, COLUMNS = 700 * 10**6, 100, 100_000, 10
pa.set_memory_pool(pa.system_memory_pool())  # Arrow's own pool reserves far more than it uses

with tempfile.TemporaryDirectory() as folder:
    rng = np.random.default_rng(0)
    for i in range(FILES):
        columns = {f"x{j}": rng.standard_normal(ROWS) for j in range(COLUMNS)}
        columns["y"] = 2 * columns["x0"] - columns["x3"] + rng.standard_normal(ROWS)
        pq.write_table(pa.table(columns), f"{folder}/{i}.parquet", use_dictionary=False)
    files = sorted(Path(folder).iterdir())
    print(
        f"{sum(file.stat().st_size for file in files) / 1e6:.0f} MB on disk; "
        f"{ALLOWED / 1e6:.0f} MB allowed.\n"
    )
    resource.setrlimit(resource.RLIMIT_DATA, (ALLOWED, ALLOWED))

    batches = (
        batch for file in files for batch in pq.ParquetFile(file).iter_batches(use_threads=False)
    )
    stats = lmfast.accumulate("y ~ .", data=batches)

# The rows have been read once. Every question from here on takes no time.
print(lmfast.best_subsets(stats).select("bic").refit())
print(f"\nPeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB.")
