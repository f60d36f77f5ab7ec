"""Against Spark MLlib on local[2], from Parquet (needs Java)"""

import os

from pyspark.ml import clustering, feature
from pyspark.sql import SparkSession

import dunsup as du
from benchmarks import lakes
from benchmarks.harness import race


def run():
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.memory": "8g",
        "spark.ui.showConsoleProgress": "false",
    }
    spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")

    def fitted(estimator, path):
        frame = spark.read.parquet(path)
        return estimator.fit(
            feature.VectorAssembler(inputCols=frame.columns, outputCol="features").transform(frame)
        )

    path = lakes.correlated(4_000_000, 50)
    race(
        "PCA, 4,000,000 x 50",
        lambda: du.PCA(5).fit(path).explained_variance_ratio_[4],
        {"Spark": lambda: fitted(feature.PCA(k=5, inputCol="features"), path).explainedVariance[4]},
        "fifth share {:.8f}".format,
    )
    path = lakes.overlapping(4_000_000, 20, 16)
    race(
        "k-means, 4,000,000 x 20, k = 16",
        lambda: du.KMeans(16).fit(path).inertia_,
        {"Spark": lambda: fitted(clustering.KMeans(k=16, seed=0), path).summary.trainingCost},
        "inertia {:,.0f}".format,
    )
    path = lakes.elliptical(1_000_000, 10, 8)
    race(
        "mixture, 1,000,000 x 10, 8 full covariances",
        lambda: du.GaussianMixture(8, covariance_type="full").fit(path).log_likelihood_,
        {
            "Spark": lambda: (
                fitted(clustering.GaussianMixture(k=8, seed=0), path).summary.logLikelihood
            )
        },
        "log-likelihood {:,.0f}".format,
    )
    spark.stop()
