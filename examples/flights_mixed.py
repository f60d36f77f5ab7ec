"""Numbers beside categories: Gower, four linkages, and what scaling does to k-means."""

from flights_lake import read_flights

import dunsup as du

flights = read_flights().dropna(subset="arr_delay")
columns = ["dep_delay", "distance", "origin", "carrier"]

medoids = du.KMedoids(4, metric="gower", columns=columns).fit(flights)
print("Typical flights, by Gower's dissimilarity:", medoids.summary().round(2), sep="\n")

print("\nSingle linkage chains, and the others keep clusters compact:")
for linkage in ["single", "complete", "average", "weighted"]:
    tree = du.AgglomerativeClustering(4, linkage=linkage, metric="gower", columns=columns).fit(
        flights
    )
    print(
        f"  {linkage:9}{tree.cluster_sizes_}, cophenetic correlation {tree.cophenetic_correlation_:.2f}"
    )

# Unscaled, distance decides alone. With the dummies scaled too, rare levels take over.
for scale in [False, True, "all"]:
    model = du.KMeans(4, columns=columns, one_hot=["origin", "carrier"], scale=scale).fit(flights)
    print(f"\nk-means with scale={scale!r}:")
    for cluster, row in du.profile(model, flights, columns).drop("all").iterrows():
        print(f"  {cluster} ({row['share']:.0%}): {row['distinguished_by']}")
