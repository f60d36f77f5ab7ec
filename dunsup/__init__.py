"""PCA and clustering for data that outgrows memory or one machine.

>>> import dunsup as du
>>> du.KMeans(2).fit_predict([[0.0], [1.0], [9.0]])
array([0, 0, 1], dtype=int32)
"""

import lazy_loader

# The exports are in __init__.pyi. Each loads on first use: the command line's help and a
# cluster's workers need few of them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("__version__")
