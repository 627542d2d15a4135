"""Compiles waves.onnx, runs it, checks it against ONNX Runtime, and times both."""

import timeit

import kpack
import numpy as np
import onnxruntime

kpack.compile("waves.onnx", "waves.kpack", dim={"batch": "1..64"})
session = kpack.Session("waves.kpack")

square = np.where(np.arange(64) % 16 < 8, 1, -1).astype(np.float32)
inputs = {"wave": square.reshape(1, 1, 64)}
print("sine, square, sawtooth, in percent:", *np.rint(100 * session.run(inputs)["chances"][0]))

rows = kpack.compare("waves.onnx", inputs, dim={"batch": "1..64"})
print(rows)
assert rows.first_mismatch is None

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
peer = onnxruntime.InferenceSession("waves.onnx", options)
for name, run in [
    ("kpack", lambda: session.run(inputs)),
    ("ONNX Runtime", lambda: peer.run(None, inputs)),
]:
    print(f"{name}: {min(timeit.repeat(run, number=1000)) * 1000:.1f} us")
