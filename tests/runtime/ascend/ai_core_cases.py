"""Small models for the AI Core back end, and the check that they all go through."""

import numpy as np
from harness import Pack, assert_close, model, sample, save_tensor

TARGET = ["--target", "ascend:Ascend910B1"]


def half(*shape, seed=0):
    return sample(*shape, dtype=np.float16, seed=seed)


def case(nodes, constants=None, outputs="y", **inputs):
    """An ONNX model with its inputs."""
    return model(nodes, inputs, outputs, constants, opset=21), inputs


def evaluated(folder, source, inputs, *flags):
    """With every input a constant, the evaluator makes the results as the model compiles."""
    folder = folder / "evaluated"
    folder.mkdir(exist_ok=True)
    constants = [
        f"--const={name}={save_tensor(folder / f'{number}.pb', values)}"
        for number, (name, values) in enumerate(inputs.items())
    ]
    return Pack(folder, source, *constants, *flags).run()


def check(folder, report, source, inputs, *flags):
    """Runs a model on the ACL double, against the evaluator. Gives the kernels that it launched."""
    pack = Pack(folder, source, *TARGET, "--jobs=1", *flags)
    assert_close(pack.run(*inputs.values()), evaluated(folder, source, inputs, *flags))
    kernels = pack.variant()["kernels"]
    assert report().count("aclrtLaunchKernel") == len(kernels) > 0
    return kernels
