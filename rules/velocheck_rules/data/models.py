"""ONNX models as functions from feature values to one number."""

import math
from array import array
from typing import Any

from velocheck_rules.language.numbers import from_float
from velocheck_rules.values import Number

_TYPECODES = {"tensor(float)": "f", "tensor(double)": "d"}
_Feed = tuple[str, str, slice, tuple[int, ...]]
"""An input tensor: its name, its type code, the values that it takes, and its shape."""


class ModelError(Exception):
    pass


class Model:
    """Takes one tensor of all the inputs, or one tensor for each. Runs on the caller's thread."""

    def __init__(self, content: bytes, inputs: int) -> None:
        try:
            import numpy
            import onnxruntime
        except ImportError:
            raise ModelError("models need ONNX Runtime: pip install 'velocheck[models]'") from None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.execution_mode = onnxruntime.ExecutionMode.ORT_SEQUENTIAL
        options.log_severity_level = 4
        # ONNX Runtime's errors share no base class but Exception.
        try:
            self._session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        except Exception as error:
            raise ModelError(f"this is not an ONNX model that can be run: {error}") from None
        self._frombuffer = numpy.frombuffer
        self._feeds = _feeds(self._session.get_inputs(), inputs)
        output = _output(self._session.get_outputs())
        self._outputs = [output.name]
        self._digits = 15 if "double" in output.type else 7
        try:
            trial = self._run([0.0] * inputs)
            self._run([math.nan] * inputs)
        except Exception as error:
            raise ModelError(f"the model fails on {inputs} inputs that are all zero or all null: {error}") from None
        self._positive = _positive(trial)

    def __call__(self, *values: Number | None) -> Number | None:
        try:
            scores = self._run([math.nan if value is None else float(value) for value in values])
            return from_float(float(scores[self._positive]), self._digits)
        except Exception:
            return None

    def _run(self, values: list[float]) -> Any:
        feed = {
            name: self._frombuffer(array(typecode, values[part]), typecode).reshape(shape)
            for name, typecode, part, shape in self._feeds
        }
        result = self._session.run(self._outputs, feed)[0]
        return result[0] if isinstance(result, list) else result.ravel()


def _feeds(declared: list[Any], inputs: int) -> list[_Feed]:
    feeds: list[_Feed] = []
    width = inputs if len(declared) == 1 else 1
    for position, tensor in enumerate(declared):
        if tensor.type not in _TYPECODES:
            raise ModelError(f"the model's input '{tensor.name}' is a {tensor.type}; export it with float inputs")
        shape = (width,) if len(tensor.shape) == 1 else (1, width)
        feeds.append((tensor.name, _TYPECODES[tensor.type], slice(position, position + width), shape))
    takes = len(declared)
    if takes == 1:
        last = (declared[0].shape or [None])[-1]
        takes = last if isinstance(last, int) else inputs
    if takes != inputs:
        raise ModelError(f"the model takes {takes} inputs, but 'inputs' names {inputs}")
    return feeds


def _output(declared: list[Any]) -> Any:
    """A classifier gives its label first, which is not a float, and then its probabilities."""
    if any("string" in output.type for output in declared):
        raise ModelError("the model's classes are text, so the positive one is unknown; train it on labels 0 and 1")
    numeric = [output for output in declared if output.type in _TYPECODES or output.type.startswith("seq(map(")]
    if not numeric:
        raise ModelError("the model gives only a label; export it with probabilities")
    return next((output for output in numeric if "prob" in output.name.lower()), numeric[0])


def _positive(scores: Any) -> Any:
    """The key or index of the score to report: of two classes, the greater."""
    if len(scores) not in (1, 2):
        raise ModelError(
            f"the model gives {len(scores)} numbers; it must give one, or the probabilities of two classes"
        )
    return max(scores) if isinstance(scores, dict) else len(scores) - 1
