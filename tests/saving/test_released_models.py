"""Files that each released format version wrote must keep opening, whole.

To add those of a new version, run this module as a script. Never rewrite the old ones.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

import dunsup as du
from dunsup.saving.archive import FORMAT_VERSION

FOLDER = Path(__file__).parent / "models"


def rows():
    number = np.arange(45)
    frame = pd.DataFrame(
        {"a": np.sin(number) + 5 * (number % 3), "b": np.cos(3 * number) + 4 * (number % 3 == 1)}
    )
    return frame.assign(kind=np.array(list("xyz"))[number % 3], b=frame["b"].mask(number == 7))


def answers(model):
    last = model[-1] if hasattr(model, "steps") else model
    return {
        "rows": du.augment(model, rows(), keep=[]).to_csv(float_format="%.6f"),
        "summary": last.summary().to_csv(float_format="%.6f"),
    }


@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*/*.dunsup")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_a_released_file_gives_its_answers(path, tmp_path):
    model = du.load(path)
    assert "\n".join(answers(model).values()) == path.with_suffix(".txt").read_text()
    du.report(model, rows(), tmp_path / "report.html")


def test_the_current_version_has_its_files():
    assert len(list(FOLDER.glob(f"v{FORMAT_VERSION}/*.dunsup"))) == 12


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    shared = {"one_hot": "kind", "missing": "mean", "log": "a", "clip": (0.01, 0.99), "scale": True}
    gower = {"metric": du.Gower(levels={"kind": ["x", "y", "z"]}), "column_weights": {"a": 2}}
    models = {
        "pca": du.PCA(2, whiten=True, **shared),
        "kmeans": du.KMeans(3, normalize=True, **shared),
        "mixture": du.GaussianMixture([2, 3], exclude="kind", missing="drop"),
        "agglomerative": du.AgglomerativeClustering(3, sample_size=30, **shared),
        "divisive": du.DivisiveClustering(3, **gower),
        "medoids": du.KMedoids(3, **gower),
        "fuzzy": du.FuzzyClustering(3, metric="cosine", **shared),
        "famd": du.FAMD(2, missing="em"),
        "mca": du.MCA(1, columns="kind"),
        "classes": du.LatentClass(3),
        "groups": du.PerGroup(du.KMeans(2, missing="em"), "kind"),
    }
    models = {name: model.fit(rows()) for name, model in models.items()}
    models["classes"] = models["classes"].named({0: "first"})
    models["pipeline"] = du.choose_k(
        make_pipeline(du.PCA("cv", **shared), du.KMeans()), rows(), range(2, 5)
    ).best_estimator
    (folder := FOLDER / f"v{FORMAT_VERSION}").mkdir(parents=True)
    for name, model in models.items():
        du.save(model, folder / f"{name}.dunsup")
        (folder / f"{name}.txt").write_text("\n".join(answers(model).values()))
