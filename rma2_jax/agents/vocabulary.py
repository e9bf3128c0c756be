"""Maps objects' names to rows of the category and instance dictionaries."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rma2_jax.assets.inventory import Model


class Vocabulary(NamedTuple):
    """The names behind the rows of the two dictionaries, sorted."""

    categories: list[str]
    instances: list[str]

    @classmethod
    def of(cls, models: Sequence[Model]) -> Vocabulary:
        """The names in a training set."""
        return cls(sorted({m.category for m in models}), sorted(m.name for m in models))

    def identities(self, models: Sequence[Model]) -> np.ndarray:
        """Each model's (category, instance) rows, with -1 for a name never trained on."""
        categories, instances = ({name: i for i, name in enumerate(names)} for names in self)
        rows = [(categories.get(m.category, -1), instances.get(m.name, -1)) for m in models]
        return np.array(rows, np.int32)
