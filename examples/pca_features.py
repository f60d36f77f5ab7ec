"""PCA as feature reduction: a classifier of handwritten digits, on fewer columns."""

from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import dunsup as du

train, test, train_digits, test_digits = train_test_split(
    *load_digits(return_X_y=True), random_state=0
)

for wanted in [0.5, 0.9, "cv"]:
    model = make_pipeline(du.PCA(wanted, whiten=True), LogisticRegression()).fit(
        train, train_digits
    )
    accuracy = model.score(test, test_digits)
    print(
        f"n_components={wanted!r}: {model[0].n_components_} of 64 columns, accuracy {accuracy:.1%}"
    )
