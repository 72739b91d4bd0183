"""A Numba value that holds `WIDTH` float64 lanes, with `+`, `*` and `/`.

A small fit is thousands of loops over a couple of hundred observations. Left to vectorise them, LLVM adds
overlap checks and remainders that cost as much as the arithmetic. These compile for any processor.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 8
_intrinsic: Any = intrinsic  # Callers leave out the first parameter, which Numba's annotations do not say.
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="SlrLanes")


_LANES = Lanes()
register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _shuffle(builder: Any, vector: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


def _spread(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    return _shuffle(builder, builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0)), [0] * WIDTH)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind, index_kind = signature.args[:2]
    array = context.make_array(kind)(context, builder, arguments[0])
    parts = zip(cgutils.unpack_tuple(builder, arguments[1]), index_kind, strict=True)
    index = [context.cast(builder, part, part_kind, types.intp) for part, part_kind in parts]
    return builder.bitcast(
        cgutils.get_item_pointer(context, builder, kind, array, index), _VECTOR.as_pointer()
    )


def _holds_lanes(array: Any) -> bool:
    return array.dtype == types.float64 and array.layout == "C"


@_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The lanes that start at `array[index]`. Nothing checks that the row is long enough."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return (_LANES(array, index), build) if _holds_lanes(array) else None


@_intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return (types.none(array, index, _LANES), build) if _holds_lanes(array) else None


@_intrinsic
def spread(_: Any, value: Any) -> Any:
    return _LANES(types.float64), lambda context, builder, signature, arguments: _spread(builder, *arguments)


@_intrinsic
def total(_: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while half := vector.type.count // 2:
            low, high = range(half), range(half, 2 * half)
            vector = builder.fadd(_shuffle(builder, vector, low), _shuffle(builder, vector, high))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float64(_LANES), build


def _define(operation: Any, instruction: str) -> None:
    @_intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vectors = [_spread(builder, argument) for argument in arguments]
            return getattr(builder, instruction)(*vectors, flags=["contract"])

        return _LANES(*(kind if kind == _LANES else types.float64 for kind in (left, right))), build

    @overload(operation)
    def for_lanes(left, right):  # type: ignore[no-untyped-def]
        return (lambda left, right: apply(left, right)) if _LANES in (left, right) else None


_define(operator.add, "fadd")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
