"""Tiny ONNX files, each saved as risk.onnx."""

import onnx
import onnxruntime  # noqa: F401 (so that one importorskip covers both)
from onnx import TensorProto, helper


def tensor(name, shape, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def save(folder, nodes, inputs, outputs, producer=""):
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    model = helper.make_model(helper.make_graph(nodes, "g", inputs, outputs), opset_imports=opsets, ir_version=8)
    model.producer_name = producer
    onnx.save(model, folder / "risk.onnx")


def ml(op, inputs, outputs, **attributes):
    return helper.make_node(op, inputs, outputs, domain="ai.onnx.ml", **attributes)


def save_classifier(folder, zipmap=False, classes=2, producer=""):
    """A stump on the first of two inputs: the positive class has 0.1 up to 100, and 0.9 above it or for NaN."""
    nodes = [
        ml(
            "TreeEnsembleClassifier",
            ["X"],
            ["label", "scores"],
            classlabels_int64s=list(range(classes)),
            nodes_treeids=[0, 0, 0],
            nodes_nodeids=[0, 1, 2],
            nodes_featureids=[0, 0, 0],
            nodes_modes=["BRANCH_GT", "LEAF", "LEAF"],
            nodes_values=[100.0, 0.0, 0.0],
            nodes_truenodeids=[2, 0, 0],
            nodes_falsenodeids=[1, 0, 0],
            nodes_missing_value_tracks_true=[1, 0, 0],
            class_treeids=[0, 0, 0, 0],
            class_nodeids=[1, 1, 2, 2],
            class_ids=[0, 1, 0, 1],
            class_weights=[0.9, 0.1, 0.1, 0.9],
        )
    ]
    outputs = [tensor("scores", [None, classes])]
    if zipmap == "columns":
        nodes.append(helper.make_node("Split", ["scores"], ["i0", "i1"], axis=1))
        outputs = [tensor(name, [None, 1]) for name in ("i0", "i1")]
    elif zipmap:
        nodes.append(ml("ZipMap", ["scores"], ["output_probability"], classlabels_int64s=[0, 1]))
        mapping = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
        outputs = [helper.make_value_info("output_probability", helper.make_sequence_type_proto(mapping))]
    save(folder, nodes, [tensor("X", [None, 2])], [tensor("label", [None], TensorProto.INT64), *outputs], producer)


def save_with_text_classes(folder):
    classes = {"classlabels_strings": ["fraud", "legit"], "coefficients": [1.0] * 4, "intercepts": [0.0, 0.0]}
    node = ml("LinearClassifier", ["X"], ["label", "scores"], **classes)
    outputs = [tensor("label", [None], TensorProto.STRING), tensor("scores", [None, 2])]
    save(folder, [node], [tensor("X", [None, 2])], outputs)


def save_difference(folder, first="a", second="b", second_kind=TensorProto.DOUBLE):
    """The first input minus the second, each in a tensor of its own."""
    a, y = (tensor(name, [None, 1], TensorProto.DOUBLE) for name in (first, "y"))
    cast = helper.make_node("Cast", [second], ["cast"], to=TensorProto.DOUBLE)
    save(
        folder,
        [cast, helper.make_node("Sub", [first, "cast"], ["y"])],
        [a, tensor(second, [None, 1], second_kind)],
        [y],
    )
