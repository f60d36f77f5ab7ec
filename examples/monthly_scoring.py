"""A monthly job: fit once, save the model, and score each new month into its own partition."""

import pandas as pd
from flights_lake import write_lake

import dunsup as du

write_lake("flights")
history = du.Dataset("flights", filters=[("month", "<=", 6)])
numbers = ["dep_delay", "arr_delay", "air_time", "distance"]
du.save(du.KMeans(4, columns=numbers, scale=True, missing="drop").fit(history), "segments.dunsup")

for month in [7, 8, 8]:  # running a month again replaces that month alone
    written = du.write(
        du.load("segments.dunsup"),
        du.Dataset("flights", filters=[("month", "==", month)]),
        "segments",
        keep=["tailnum", "time_hour"],
        partition_by="month",
        overwrite="partitions",
    )
    print(f"Month {month}: {written}")
print(f"{len(pd.read_parquet('segments')):,} rows in all")
