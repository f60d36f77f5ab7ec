"""From the tree of an earlier format version to today's."""

from typing import Any


def migrated(tree: Any, version: int) -> Any:
    """`tree`, as the current version would have written it."""
    return _from_version_1(tree) if version < 2 else tree


def _from_version_1(tree: Any) -> Any:
    """Version 1 stored the one-hot features under these names. Now the recipe gives them."""
    if isinstance(tree, list):
        return list(map(_from_version_1, tree))
    if not isinstance(tree, dict):
        return tree
    gone = ("feature_names_in_", "n_features_in_")
    return {key: _from_version_1(value) for key, value in tree.items() if key not in gone}
