"""Our convolution kernels beside ONNX Runtime, on the network for photographs: python benchmarks/runtime.py

Both get the same weights and one thread. Ours also writes the input cells and reads the outputs; the peer does not.
"""

import time

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from clearbayes.estimators.learned.evidence import Evidence
from clearbayes.estimators.learned.photographs import CONTEXT_SIZE, NETWORK
from clearbayes.estimators.learned.weights import stored
from clearbayes.kernels.cells import FEATURES


def session():
    weights, nodes = stored(NETWORK.name), []

    def node(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [f"node {len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def convolved(name, state, stride=1):
        return node("Conv", state, f"{name}.weight", f"{name}.bias", pads=[2 - stride] * 4, strides=[stride] * 2)

    def block(name, state):
        return node("Add", convolved(f"{name}.second", node("Relu", convolved(f"{name}.first", state))), state)

    def from_scale(depth, state):
        state = block(f"before.{depth}", state)
        if depth < 2:
            coarse = from_scale(depth + 1, convolved(f"down.{depth}", state, 2))
            state = node("Add", node("ConvTranspose", coarse, f"up.{depth}.weight", strides=[2, 2]), state)
        return block(f"after.{depth}", state)

    last = convolved("tail", from_scale(0, convolved("head", "cells")))
    ends = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)] for name in ("cells", last))
    arrays = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, NETWORK.name, *ends, arrays)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def least_time(run):
    times = []
    for _ in range(6):
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return min(times)


def main():
    peer, rng = session(), np.random.default_rng(0)
    for side in (256, 512, 1024):
        evidence = Evidence(*rng.standard_normal((3, 1, side, side), "f"), np.zeros(CONTEXT_SIZE, "f"))
        cells = {"cells": rng.standard_normal((1, FEATURES, side // 2, side // 2), "f")}
        runs = lambda: NETWORK.correct(evidence, False), lambda: peer.run(None, cells)  # noqa: B023
        ours, theirs = (least_time(run) / side**2 * 1e6 for run in runs)
        print(f"{side}x{side}: ours {ours:.3f} s/Mpx, ONNX Runtime {theirs:.3f}, {theirs / ours:.1f} times as long")


if __name__ == "__main__":
    main()
