from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from hypothesis import given
from hypothesis.extra import numpy as arrays

from hpccpm.engine.tokens import content_token


@dataclass
class Sample:
    values: np.ndarray

    @cached_property
    def mean(self):
        return self.values.mean()


@given(arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)))
def test_an_array_has_one_token_in_any_memory_layout(array):
    strided = np.stack([array, array], axis=-1, dtype=array.dtype)[..., 0]
    assert content_token(array) == content_token(array.copy(order="F")) == content_token(strided)


def test_different_content_has_different_tokens():
    square = np.arange(9).reshape(3, 3)
    values = [square, square.T, square.ravel(), square.view(float), Sample(square), Sample(square.T)]
    values += [
        np.array(["a-b", "c"], object),
        np.array(["a", "b-c"], object),
        partial(max, 1),
        partial(max, 2),
    ]
    values += [lambda: square, lambda: square.T]
    assert len(set(map(content_token, values))) == len(values)


def test_shared_objects_and_cached_properties_do_not_count():
    first, second = Sample(np.ones(3)), Sample(np.ones(3))
    assert first.mean == 1
    assert content_token([first, first]) == content_token([first, second])
