"""Translates a JAX function of float vectors and images to an ONNX graph, one primitive at a time.

jax2onnx would do this, but its releases for current JAX need an older Orbax than checkpoints do.
"""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core
from onnx import helper, numpy_helper

from rma2_jax.errors import InputError

_OPSET, _IR_VERSION = 18, 8
_SAME = {
    **{name: name.title() for name in ("add", "sub", "mul", "div", "max", "min", "neg", "abs")},
    **{name: name.title() for name in ("exp", "log", "sqrt", "tanh", "sin", "cos", "sign", "pow")},
    **{"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
    **{"logistic": "Sigmoid", "stop_gradient": "Identity", "eq": "Equal"},
    **{name: name.title() for name in ("floor", "ceil", "and", "or", "not")},
}
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}  # and where each keeps its function
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}
_PLACES = {"argmax": "ArgMax", "argmin": "ArgMin"}
# These only move entries about. For each, the inputs that hold those entries.
_MOVES = {"split": [0], "unstack": [0], "rev": [0], "pad": [0, 1], "tile": [0], "scatter": [0, 2]}
Value = str | np.ndarray  # the name of a tensor in the graph, or a constant


def _run(equation: Any, inputs: Sequence[Any]) -> list[Any]:
    params = equation.primitive.get_bind_params(equation.params)
    return [np.asarray(x) for x in jax.tree.leaves(equation.primitive.bind(*inputs, **params))]


class _Builder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._names = (f"t{number}" for number in itertools.count())

    def add(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        output = output or next(self._names)
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        array = np.array(value, np.int64) if isinstance(value, tuple | list) else np.asarray(value)
        self.constants.append(numpy_helper.from_array(array, next(self._names)))
        return self.constants[-1].name

    def call(self, function: core.ClosedJaxpr, arguments: Sequence[Value]) -> list[Value]:
        jaxpr, values = function.jaxpr, (*map(np.asarray, function.consts), *arguments)
        known = dict(zip((*jaxpr.constvars, *jaxpr.invars), values, strict=True))

        def read(atom: Any) -> Value:
            kind = atom.aval.dtype
            return np.array(atom.val, kind) if isinstance(atom, core.Literal) else known[atom]

        for equation in jaxpr.eqns:
            inputs, params = [read(atom) for atom in equation.invars], equation.params
            results: list[Value]
            if inner := _CALLS.get(equation.primitive.name):
                results = self.call(params[inner], inputs)
            elif not any(isinstance(value, str) for value in inputs):
                results = _run(equation, inputs)
            elif equation.primitive.name == "scan":
                results = self._unroll(equation, inputs)
            elif equation.primitive.name in _MOVES:
                results = self._rearrange(equation, inputs)
            else:
                results = [self._translate(equation, inputs)]
            known.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _stack(self, parts: Sequence[Value], axis: int = 0) -> str:
        return self.add("Concat", *(self.add("Unsqueeze", x, (axis,)) for x in parts), axis=axis)

    def _unroll(self, equation: Any, inputs: list[Value]) -> list[Value]:
        params = equation.params
        start, end, _ = itertools.accumulate(map(len, params["ft_in"].unpack()))
        carried, rows, order = inputs[start:end], [], -1 if params["reverse"] else 1
        for i in np.arange(params["length"])[::order]:
            given = [self.add("Gather", x, i) if isinstance(x, str) else x[i] for x in inputs[end:]]
            results = self.call(params["jaxpr"], [*inputs[:start], *carried, *given])
            carried = results[: end - start]
            rows.append(results[end - start :])
        return [*carried, *map(self._stack, zip(*rows[::order], strict=True))]

    def _rearrange(self, equation: Any, inputs: list[Value]) -> list[Value]:
        """Runs the primitive on the entries' numbers, to learn where each one goes."""
        numbered, flat, count = list(inputs), [], 0
        for i in _MOVES[equation.primitive.name]:
            aval = equation.invars[i].aval
            numbered[i] = np.arange(count, count := count + aval.size, dtype="i4").reshape(
                aval.shape
            )
            flat.append(self.add("Reshape", inputs[i], (-1,)))
        if any(isinstance(x, str) for x in numbered):
            raise InputError("the policy or the task writes at an index that cannot be exported")
        entries = self.add("Concat", *flat, axis=0)
        return [self.add("Gather", entries, numbers) for numbers in _run(equation, numbered)]

    def _gather(self, equation: Any, x: Value, starts: Value) -> str:
        """The entries that starts of zero would give, each moved on by its own start."""
        given, indices, result = (atom.aval for atom in (*equation.invars, *equation.outvars))
        numbers = np.arange(given.size, dtype="i4").reshape(given.shape)
        known = np.zeros(indices.shape, indices.dtype) if isinstance(starts, str) else starts
        params = equation.params | {"fill_value": 0}
        places: Value = np.asarray(equation.primitive.bind(numbers, known, **params))
        if isinstance(starts, str):
            dimensions, add = params["dimension_numbers"], self.add
            axes = list(dimensions.start_index_map)
            last = np.subtract(given.shape, params["slice_sizes"])[axes].astype(indices.dtype)
            strides = (np.array(numbers.strides) // numbers.itemsize)[axes].astype(indices.dtype)
            within = add("Min", add("Max", starts, 0 * last), last)
            shifts = add("ReduceSum", add("Mul", within, strides), (-1,), keepdims=0)
            shape = [1 if i in dimensions.offset_dims else n for i, n in enumerate(result.shape)]
            places = add("Add", places, add("Reshape", shifts, shape))
        return self.add("Gather", self.add("Reshape", x, (-1,)), places)

    def _any(self, x: Value, axes: Sequence[int]) -> str:
        """By a sum, which unlike a maximum is right for no entries too."""
        numbers = self.add("Cast", x, to=onnx.TensorProto.FLOAT)
        return self.add("Greater", self.add("ReduceSum", numbers, axes, keepdims=0), np.float32(0))

    def _arctan2(self, y: Value, x: Value) -> str:
        add, zero = self.add, np.float32(0)
        tiny = add("Where", add("Equal", x, zero), np.float32(1e-30), x)
        half_turn = add("Where", add("Less", y, zero), np.float32(-np.pi), np.float32(np.pi))
        behind = add("Where", add("Less", x, zero), half_turn, zero)
        return add("Add", add("Atan", add("Div", y, tiny)), behind)

    def _translate(self, equation: Any, inputs: list[Value]) -> str:
        name, params, add, x = equation.primitive.name, equation.params, self.add, inputs[0]
        given, result = equation.invars[0].aval, equation.outvars[0].aval
        kind, plain = helper.np_dtype_to_tensor_dtype(result.dtype), ((given.ndim - 1,), (0,))
        match name:
            case _ if name in _SAME:
                return add(_SAME[name], *inputs)
            case _ if name in _REDUCTIONS:
                return add(_REDUCTIONS[name], x, params["axes"], keepdims=0)
            case "reduce_or":
                return self._any(x, params["axes"])
            case "reduce_and":
                return add("Not", self._any(add("Not", x), params["axes"]))
            case _ if name in _PLACES:
                place = add(_PLACES[name], x, axis=params["axes"][0], keepdims=0)
                return add("Cast", place, to=kind)
            case "gather":
                return self._gather(equation, *inputs)
            case "dynamic_slice":
                windows = zip(inputs[1:], params["slice_sizes"], given.shape, strict=True)
                for axis, (first, size, length) in enumerate(windows):
                    first = add("Clip", first, np.int32(0), np.int32(length - size))
                    x = add("Gather", x, add("Add", first, np.arange(size, dtype="i4")), axis=axis)
                return str(x)
            case "stack":
                return self._stack(inputs, params["axis"])
            case "ne":
                return add("Not", add("Equal", *inputs))
            case "rem":
                return add("Mod", *inputs, fmod=1)
            case "atan2":
                return self._arctan2(*inputs)
            case "round" if params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
                return add("Round", x)
            case "polynomial":
                horner = reversed(inputs[1:])
                return str(functools.reduce(lambda y, a: add("Add", add("Mul", y, x), a), horner))
            case "square":
                return add("Mul", x, x)
            case "reshape" | "squeeze":
                return add("Reshape", x, result.shape, allowzero=1)
            case "broadcast_in_dim":
                shape = np.ones(result.ndim, np.int64)
                shape[list(params["broadcast_dimensions"])] = given.shape
                return add("Expand", add("Reshape", x, shape, allowzero=1), result.shape)
            case "transpose":
                return add("Transpose", x, perm=params["permutation"])
            case "concatenate":
                sizes = [atom.aval.size for atom in equation.invars]
                return add("Concat", *itertools.compress(inputs, sizes), axis=params["dimension"])
            case "slice":
                axes, steps = tuple(range(given.ndim)), params["strides"] or (1,) * given.ndim
                ends = params["start_indices"], params["limit_indices"]
                return add("Slice", x, *ends, axes, steps)
            case "dot_general" if params["dimension_numbers"] == (plain, ((), ())):
                return add("MatMul", *inputs)
            case "convert_element_type":
                return add("Cast", x, to=kind)
            case "integer_pow":
                return add("Pow", x, np.float32(params["y"]))
            case "expm1":
                return add("Sub", add("Exp", x), np.float32(1))
            case "select_n" if len(inputs) == 3 and result.dtype == bool:  # Runtimes lack it.
                return add("Or", add("And", x, inputs[2]), add("And", add("Not", x), inputs[1]))
            case "select_n" if len(inputs) == 3:
                return add("Where", x, inputs[2], inputs[1])
        raise InputError(f"the policy or the task's action uses {name}, which cannot be exported")


def convert(
    function: Callable[..., Any], inputs: Mapping[str, tuple[int, ...]], outputs: Sequence[str]
) -> onnx.ModelProto:
    """The model of `function`, which takes arrays of these names and shapes, in their order."""
    arrays = [jax.ShapeDtypeStruct(shape, np.float32) for shape in inputs.values()]
    traced, builder = jax.make_jaxpr(function)(*arrays), _Builder()
    for name, value in zip(outputs, builder.call(traced, list(inputs)), strict=True):
        builder.add("Identity", value, output=name)
    shapes = inputs.items(), zip(outputs, (x.shape for x in traced.out_avals), strict=True)
    given, returned = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in side]
        for side in shapes
    )
    graph = helper.make_graph(builder.nodes, "policy", given, returned, builder.constants)
    opsets = [helper.make_opsetid("", _OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
