"""Translates a JAX function of float vectors and images to an ONNX graph, one primitive at a time.

jax2onnx would do this, but its releases for current JAX need an older Orbax than checkpoints do.
"""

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
    **{"logistic": "Sigmoid", "stop_gradient": "Identity"},
}
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}  # and where each keeps its function
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}
Value = str | np.ndarray  # the name of a tensor in the graph, or a constant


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
            elif any(isinstance(value, str) for value in inputs):
                results = [self._translate(equation, inputs)]
            else:
                folded = equation.primitive.bind(*inputs, **params)
                results = [np.asarray(x) for x in jax.tree.leaves(folded)]
            known.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _translate(self, equation: Any, inputs: list[Value]) -> str:
        name, params, add, x = equation.primitive.name, equation.params, self.add, inputs[0]
        given, result = equation.invars[0].aval, equation.outvars[0].aval
        kind, plain = helper.np_dtype_to_tensor_dtype(result.dtype), ((given.ndim - 1,), (0,))
        match name:
            case _ if name in _SAME:
                return add(_SAME[name], *inputs)
            case _ if name in _REDUCTIONS:
                return add(_REDUCTIONS[name], x, params["axes"], keepdims=0)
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
            case "select_n" if len(inputs) == 3:
                return add("Where", x, inputs[2], inputs[1])
            case "argmax":
                return add("Cast", add("ArgMax", x, axis=params["axes"][0], keepdims=0), to=kind)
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
