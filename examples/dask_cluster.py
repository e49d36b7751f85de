"""A model for each region, on a Dask cluster. Rows stay on the workers; only factors travel."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.distributed import Client, LocalCluster

import lmfast


def partition(seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    region, price = rng.integers(4, size=200_000), rng.uniform(1, 9, 200_000)
    sales = np.exp(5 - (1 + region / 2) * np.log(price) + rng.standard_normal(len(price)))
    return pd.DataFrame({"region": region, "price": price, "sales": sales})


if __name__ == "__main__":
    # For a cluster that is already running, use Client("tcp://...") alone.
    with (
        LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster),
    ):
        frame = dd.from_map(partition, range(20))
        print(lmfast.ols("np.log(sales) ~ np.log(price)", data=frame, by="region"))
