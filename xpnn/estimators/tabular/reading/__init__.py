"""From a user's table or records to a matrix of floats, and from their targets and groups to arrays.

scikit-learn is imported only where it is used, so that a loaded model can predict without waiting for it.
"""

from xpnn.estimators.tabular.reading.features import Feature
from xpnn.estimators.tabular.reading.schema import Schema
from xpnn.estimators.tabular.reading.table import Table
from xpnn.estimators.tabular.reading.targets import read_class_indices, read_classes, read_groups, read_quantities

__all__ = ["Feature", "Schema", "Table", "read_class_indices", "read_classes", "read_groups", "read_quantities"]
