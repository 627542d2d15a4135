"""Checks every layer of waves.onnx on an emulated Cortex-M4."""

import kpack
import numpy as np

wave = np.sin(np.arange(64, dtype=np.float32) / 3).reshape(1, 1, 64)
rows = kpack.compare("waves.onnx", {"wave": wave}, dim={"batch": 1}, target="cortex-m4")
print(rows)
assert rows.first_mismatch is None
