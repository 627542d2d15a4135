"""The node cases of the onnx package."""

import functools
import warnings

from onnx.backend.test.case.node import collect_testcases


@functools.cache
def node_cases():
    """By name. Making them takes some seconds, so call this in a test and not on import."""
    with warnings.catch_warnings(action="ignore"):
        return {case.name.removeprefix("test_"): case for case in collect_testcases(None)}
