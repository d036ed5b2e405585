"""From a user's table or records to a matrix of floats, and from their targets and groups to arrays.

The matrix has these features for each kind of column:

- A number is its distance from the median in interquartile ranges, computed in float64. A gap counts as the median, and
  has an indicator if the training rows had any. Each component of a vector is such a number.
- A date gives the time, the weekday, and the place in the day and in the year.
- A category is a code. Gaps have their own, and all rare or new values share one.
- Text gives the tf-idf weights of the 64 most common words, and 64 main directions among the rest of up to 4,096 words.

scikit-learn is imported only where it is used, so that a loaded model can predict without waiting for it.
"""

from xpnn.estimators.tabular.reading.features import Feature
from xpnn.estimators.tabular.reading.schema import Schema
from xpnn.estimators.tabular.reading.table import Table, TableLike
from xpnn.estimators.tabular.reading.targets import read_class_indices, read_classes, read_groups, read_quantities

__all__ = [
    "Feature",
    "Schema",
    "Table",
    "TableLike",
    "read_class_indices",
    "read_classes",
    "read_groups",
    "read_quantities",
]
