"""Clustering variables instead of rows: which of the flights' columns say the same thing?"""

from flights_lake import read_flights

import dunsup as du

columns = ["*_delay", "*dep_time", "*arr_time", "hour", "air_time", "distance"]
matrix = du.distances(
    read_flights(), metric="correlation", axis="columns", columns=columns, missing="drop"
)
tree = du.AgglomerativeClustering(3, metric="precomputed", linkage="average").fit(matrix)

for cluster, names in matrix.index.groupby(tree.labels_).items():
    print(cluster, ", ".join(names))
du.plot.dendrogram(tree).savefig("variables.png")
