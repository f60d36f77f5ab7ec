"""A monthly job: fit and name once; then check, score, and refit when the data has moved."""

import pandas as pd
from flights_lake import write_lake

import dunsup as du


def months(first, last):
    return du.Dataset("flights", filters=[("month", ">=", first), ("month", "<=", last)])


write_lake("flights")
numbers = ["dep_delay", "arr_delay", "air_time", "distance"]
model = du.KMeans(4, columns=numbers, scale=True, missing="em").fit(months(1, 6))
centers = model.summary()
names = {centers.distance.idxmax(): "long haul", centers.dep_delay.idxmax(): "very late"}
du.save(model.named(names), "segments.dunsup")

for month in [7, 8, 8]:  # running a month again replaces that month alone
    model = du.load("segments.dunsup")
    print(f"Month {month}: {du.drift(model, months(month, month))}")
    options = {"partition_by": "month", "overwrite": "partitions", "outliers": True}
    print(du.write(model, months(month, month), "segments", ["tailnum", "time_hour"], **options))
scored = pd.read_parquet("segments")
print(f"{len(scored):,} rows in all. The oddest:")
print(scored.nlargest(3, "outlier_score")[["tailnum", "cluster_name", "outlier_columns"]])

in_kilometres = pd.read_parquet("flights", filters=[("month", "==", 9)]).eval(
    "distance = distance * 1.609"
)
print(du.drift(model, in_kilometres))

renewed = model.refit(months(7, 12))
print(renewed.changes_, du.compare(model, renewed, months(7, 12)), sep="\n")
du.save(renewed, "segments.dunsup")
du.report(renewed, months(12, 12), "december.html")
print(f"In the warehouse: {du.to_sql(renewed, 'flights', 'tailnum')[:60]}...")
