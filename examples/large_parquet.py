"""Fits a Parquet data set that is larger than the memory this process may use (on Linux)."""

import resource
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import lmfast

ALLOWED, FILES, ROWS, COLUMNS = 200 * 10**6, 100, 100_000, 10
pa.set_memory_pool(pa.system_memory_pool())  # Arrow's own pool reserves far more than it uses


def summarise(files: list[Path]) -> lmfast.SufficientStats:
    readers = (pq.ParquetFile(file, pre_buffer=False) for file in files)
    batches = (batch for reader in readers for batch in reader.iter_batches(use_threads=False))
    return lmfast.accumulate("y ~ .", data=batches)


def limit_growth(allowed: int) -> None:
    """The limit counts address space, of which loaded libraries have reserved plenty already."""
    reserved = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (reserved + allowed, reserved + allowed))


with tempfile.TemporaryDirectory() as folder:
    rng = np.random.default_rng(0)
    files = [Path(folder, f"{i}.parquet") for i in range(FILES)]
    for file in files:
        columns = {f"x{j}": rng.standard_normal(ROWS) for j in range(COLUMNS)}
        columns["y"] = 2 * columns["x0"] - columns["x3"] + rng.standard_normal(ROWS)
        pq.write_table(pa.table(columns), file, use_dictionary=False)
    size = sum(file.stat().st_size for file in files)
    print(f"{size / 1e6:.0f} MB on disk; the process may grow by {ALLOWED / 1e6:.0f} MB.\n")

    stats = summarise(files[:1])  # loads the libraries
    limit_growth(ALLOWED)
    stats += summarise(files[1:])

# The rows have been read once. Every question from here on takes no time.
print(lmfast.best_subsets(stats).select("bic").refit())
print(f"\nPeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB.")
