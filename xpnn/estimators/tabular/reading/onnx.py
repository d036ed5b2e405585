"""The schema as ONNX operators, in front of a model that takes its matrix."""

import math
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from xpnn.estimators.tabular.reading.categories import CategoryField
from xpnn.estimators.tabular.reading.days import DayFormat
from xpnn.estimators.tabular.reading.features import DAY, FIRST_CODE, GAP, LIMIT, OTHER, Feature, part_of
from xpnn.estimators.tabular.reading.schema import Field, Schema
from xpnn.estimators.tabular.reading.vectors import VectorField
from xpnn.export.onnx_writer import OnnxWriter

ML_DOMAIN, ML_OPSET, IR_VERSION = "ai.onnx.ml", 4, 9  # the first in which LabelEncoder takes float64


def prepend_schema(schema: Schema, model: onnx.ModelProto) -> onnx.ModelProto:
    """A model with an input for each column, from one whose only input is the float32 matrix."""
    if texts := [field.name for field in schema.fields if field.kind == "text"]:
        raise ValueError(
            f"The columns {texts} hold free text, which ONNX has no standard operator to split into words. Fit without "
            "them, or name them in categorical_features, or store the model with save()."
        )
    names = _input_names(schema)
    prefix = "xpnn/"
    while any(name.startswith(prefix) for name in names):
        prefix = "_" + prefix
    outputs = [_unused(output.name, names) for output in model.graph.output]
    model = onnx.compose.add_prefix(model, prefix)
    graph, writer, inputs, features = model.graph, _SchemaWriter(prefix + "schema/"), [], []
    for field, name in zip(schema.fields, names, strict=True):
        inputs.append(_input(name, field))
        if isinstance(field, VectorField):
            features += writer.vector(field, name)
        elif isinstance(field, CategoryField):
            features += [writer.category(field, name) for _ in field.features]
        else:
            values = writer.seconds(field.format, name) if isinstance(field.format, DayFormat) else name
            features += [writer.numeric(feature, values) for feature in field.features if feature.part != "word"]
            if field.words:
                inputs.append(_input(_unused(f"{name}_word", {*names, *outputs}), field.words))
                features.append(writer.category(field.words, inputs[-1].name))
    features = [writer.cast(value, "float32") for value in features]
    if not features:
        shape = writer.op("Shape", writer.op("Gather", names[0], writer.constant(np.zeros(1), "int64"), axis=1))
        features = [writer.op("ConstantOfShape", shape)]  # the one column of zeros that such a network takes
    nodes = [*writer.nodes, helper.make_node("Concat", features, [graph.input[0].name], axis=1), *graph.node]
    for output, name in zip(graph.output, outputs, strict=True):
        nodes.append(helper.make_node("Identity", [output.name], [name]))
        output.name = name
    constants = [*writer.used_constants(), *graph.initializer]
    graph.CopyFrom(helper.make_graph(nodes, "table", inputs, graph.output, constants))
    if any(node.domain == ML_DOMAIN for node in writer.nodes):
        model.opset_import.append(helper.make_opsetid(ML_DOMAIN, ML_OPSET))
        model.ir_version = max(model.ir_version, IR_VERSION)
    return model


def _input(name: str, field: Field) -> onnx.ValueInfoProto:
    dtype = TensorProto.STRING if isinstance(field, CategoryField) and not field.is_numeric else TensorProto.DOUBLE
    return helper.make_tensor_value_info(name, dtype, ["batch", field.width if isinstance(field, VectorField) else 1])


def _input_names(schema: Schema) -> list[str]:
    """Each column's name as text. ONNX needs them to differ and not to be empty."""
    given, names = {name for name in schema.names if isinstance(name, str)}, list[str]()
    for name in schema.names:
        names.append(name if name and isinstance(name, str) else _unused(str(name), given | {"", *names}))
    return names


def _unused(name: str, taken: Any) -> str:
    return _unused(name + "_", taken) if name in taken else name


class _SchemaWriter(OnnxWriter):
    """Writes the features of a schema. A float or an array among an operator's inputs stands for a constant."""

    def op(self, operator: str, *inputs: str | float | np.ndarray, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self.constant(each, "float64") for each in inputs]
        return super().op(operator, *names, **attributes)

    def seconds(self, form: DayFormat, name: str) -> str:
        """The dates that numbers stand for. ONNX cannot raise, but a runtime refuses an index that is out of bounds."""
        x = _Tensor(self, name)
        if not form.is_serial:
            index = self.cast(form.is_invalid(x).name, "int64")
            x += self.op("Gather", np.zeros(1), index, name=f"Column {name!r} holds a number that is no date")
        return str((form.days(x) * DAY).name)

    def numeric(self, feature: Feature, name: str) -> str:
        """As `NumericField.write_values`."""
        is_gap = self.op("IsNaN", name)
        if feature.kind == "missing":
            return is_gap
        x = part_of(_Tensor(self, name), feature.part, _Tensor).name
        if feature.kind == "category":
            codes = {level: code for code, level in enumerate(feature.levels, start=FIRST_CODE)}
            return self.op("Where", is_gap, GAP, self.lookup(x, codes))
        return self.scaled(x, is_gap, feature.center, feature.scale)

    def scaled(self, x: str, is_gap: str, center: Any, scale: Any) -> str:
        z = self.op("Div", self.op("Sub", self.op("Mul", x, 0.5), center / 2), scale / 2)
        return self.op("Where", is_gap, 0.0, self.op("Clip", z, -LIMIT, LIMIT))

    def vector(self, field: VectorField, name: str) -> list[str]:
        """As `VectorField.write`: a block of numbers, and the gaps, where it has features for those."""
        components, centers, scales = field.scaling
        blocks = []
        if len(components):
            x = self.op("Gather", name, self.constant(components, "int64"), axis=1)
            blocks.append(self.scaled(x, self.op("IsNaN", x), centers, scales))
        if len(field.features) > len(components):
            gaps = self.cast(self.op("IsNaN", name), "float64")
            blocks.append(self.op("Greater", self.op("MatMul", gaps, np.ones((field.width, 1))), field.width - 0.5))
        return blocks

    def category(self, field: CategoryField, name: str) -> str:
        """As `CategoryField.code`, for the spellings that can be listed."""
        if field.is_numeric:
            values = [float({"True": "1", "False": "0"}.get(each, each)) for each in field.categories]
            with np.errstate(over="ignore"):
                values += np.array(values, np.float32).tolist()
            codes = {value: field.code(value) or OTHER for value in values}
            return self.op("Where", self.op("IsNaN", name), GAP, self.lookup(name, codes))
        texts = [case(text) for text in field.codes for case in (str, str.lower, str.upper, str.title)]
        return self.lookup(name, {text: field.code(text) or OTHER for text in texts} | {"": GAP})

    def lookup(self, name: str, codes: dict[Any, int]) -> str:
        keys = np.array(list(codes), object if "" in codes else np.float64)
        arrays = {"keys": keys, "values": np.array(list(codes.values()), np.int64), "default": np.array([OTHER])}
        tensors: dict[str, Any] = {f"{key}_tensor": numpy_helper.from_array(array) for key, array in arrays.items()}
        return self.cast(self.op("LabelEncoder", name, domain=ML_DOMAIN, **tensors), "float64")


@dataclass(frozen=True)
class _Tensor:
    """A value whose arithmetic writes operators, so that the calendar's formulas are the very ones that NumPy runs."""

    writer: _SchemaWriter
    name: str

    def _op(self, operator: str, *others: Any) -> "_Tensor":
        inputs = (each.name if isinstance(each, _Tensor) else each for each in (self, *others))
        return _Tensor(self.writer, self.writer.op(operator, *inputs))

    __add__, __sub__ = partialmethod(_op, "Add"), partialmethod(_op, "Sub")
    __mul__, __truediv__ = partialmethod(_op, "Mul"), partialmethod(_op, "Div")
    __lt__, __gt__, __or__ = partialmethod(_op, "Less"), partialmethod(_op, "Greater"), partialmethod(_op, "Or")
    floor, sin = partialmethod(_op, "Floor"), partialmethod(_op, "Sin")

    def __floordiv__(self, divisor: float) -> Any:
        return (self / divisor).floor()

    def __mod__(self, period: float) -> Any:
        return self - self // period * period

    def cos(self) -> Any:
        """Runtimes have long had a sine for float64, but no cosine."""
        return (self + math.pi / 2).sin()
