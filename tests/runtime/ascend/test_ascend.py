"""TBE import, and the Ascend device against the test double of the ACL library."""

import hashlib
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from harness import BUILD, Pack, Refused, assert_close, described, kpack, sample, shared, single_op
from tbe_fixtures import elf, write_kernel, write_mix_kernel

TARGET = ["--target", "ascend:Ascend910B1"]
X, Y = sample(2, 5), sample(2, 5, seed=1)


def add(folder, a=X, b=Y, result=X, **keys):
    return single_op("Add", [a, b], [result]) | {"tbe": write_kernel(folder, "add_10", **keys)}


def test_one_pack_holds_both_variants_and_gives_the_binary_back(tmp_path, report):
    pack = Pack(tmp_path, [add(tmp_path)], *TARGET, "--target", "native")
    kernel = pack.variant()["kernels"][0]
    assert (kernel["block_dim"], kernel["input_sizes"], kernel["output_sizes"]) == (
        2,
        [64, 64],
        [64],
    )
    assert_close(pack.run(X, Y), [X + Y])
    assert_close(pack.run(X, Y, flags=["--device", "ascend"]), [X + Y])
    assert report().count("aclrtLaunchKernel") == 1
    kpack("extract", pack.path, "-o", tmp_path / "out")
    for name in ("add_10.o", "add_10.json"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / name).read_bytes()


def test_every_real_metadata_file_is_read(tmp_path):
    paths = sorted(shared("ascend/kernel_meta").glob("*.json"))
    assert paths
    for path in paths:
        metadata = json.loads(path.read_text())
        binary = elf([metadata["kernelName"]])
        (tmp_path / f"{metadata['binFileName']}.o").write_bytes(binary)
        digest = hashlib.sha256(binary).hexdigest()
        (tmp_path / "meta.json").write_text(path.read_text().replace(metadata["sha256"], digest))
        workspaces = metadata.get("workspace", {}).get("size", [])
        op = single_op("Any", [X] * (len(metadata["parameters"]) - 1 - len(workspaces)), [X]) | {
            "tbe": "meta.json"
        }
        kernel = Pack(tmp_path, [op], *TARGET).variant()["kernels"][0]
        assert (kernel["block_dim"], kernel["workspace_sizes"]) == (
            metadata["blockDim"],
            workspaces,
        )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sha256": "0" * 64}, "SHA-256"),
        ({"magic": "RT_DEV_BINARY_MAGIC_PLAIN"}, "magic"),
        ({"binary": elf(["add_10__kernel0"], machine=62)}, "ELF machine is 0x3e"),
        ({"binary": elf(["add_10__kernel0"])[:100]}, "not a valid ELF"),
        ({"binary": elf(["other"])}, 'no function symbol "add_10__kernel0"'),
        (
            {"binary": elf(["add_10__kernel0"], argument_bytes=48)},
            "takes 6 arguments, but the op gives 3",
        ),
        ({"parameters": [0] * 4}, "takes 4 arguments"),
        ({"workspace": {"num": 2, "size": [32]}}, "number of workspaces"),
        ({"blockDim": -1}, "needs tiling"),
    ],
)
def test_kernel_that_does_not_fit_is_refused(tmp_path, keys, message):
    with pytest.raises(Refused, match=message):
        Pack(tmp_path, [add(tmp_path, **keys)], *TARGET)


def accumulate(folder, parameters, source=X, result=X):
    name = write_kernel(folder, "accumulate_10", parameters=parameters, workspace={"size": [40]})
    return single_op("Accumulate", [source], [result]) | {"tbe": name}


def test_flagged_buffers_are_cleaned_first(tmp_path, report):
    pack = Pack(tmp_path, [accumulate(tmp_path, [0, 1, 1])], *TARGET)
    assert pack.task_kinds() == [["memset", "memset", "launch"]]
    assert_close(pack.run(X), [X])
    assert report().count("aclrtMemsetAsync") == 2


def test_ambiguous_parameter_order_is_asked_for(tmp_path):
    op = accumulate(tmp_path, [0, 1, 0], result=sample(100))
    with pytest.raises(Refused, match="parameter_order"):
        Pack(tmp_path, [op], *TARGET)
    for order, cleaned in [("outputs_first", 416), ("workspaces_first", 64)]:
        variant = Pack(tmp_path, [op | {"parameter_order": order}], *TARGET).variant()
        assert [task.get("bytes") for task in variant["streams"][0]["tasks"]] == [cleaned, None]


def tiled(folder, source=X, result=X):
    (folder / "t.bin").write_bytes(np.float32(3).tobytes())
    tiling = {"key": 20, "block_dim": 8, "workspace_sizes": [40], "data": "t.bin"}
    return single_op("Tiled", [source], [result]) | {
        "tbe": write_mix_kernel(folder, 10),
        "tiling": tiling,
    }


def test_mix_kernel_runs_with_the_tiling_in_its_definition(tmp_path, report):
    op = tiled(tmp_path)
    assert_close(
        Pack(tmp_path, [op], *TARGET, "--depfile", tmp_path / "d").run(X), [X * 3 + 0.5 + 20 + 8]
    )
    report()
    assert all(
        name in (tmp_path / "d").read_text() for name in ("t.bin", "tiled_10.o", "tiled_10.json")
    )
    with pytest.raises(Refused, match=r"key must be one of \[1, 20\]"):
        Pack(tmp_path, [op | {"tiling": op["tiling"] | {"key": 2}}], *TARGET)


def test_tiling_comes_from_a_callback_or_its_absence_is_reported(tmp_path, report):
    pack = Pack(tmp_path, [tiled(tmp_path) | {"tiling": "runtime"}], *TARGET)
    with pytest.raises(Refused, match="no tiling callback"):
        pack.run(X)
    report()
    printed = subprocess.check_output(
        [BUILD / "samples/ascend_launch", pack.path, os.environ["KPACK_ACL_LIBRARY"]], text=True
    )
    assert [float(word) for word in printed.split()] == [i * 2 + 0.5 + 1 + 4 for i in range(10)]
    report()


def mixed_graph(folder):
    """Two streams on the device, a CPU op between TBE ones, and a constant."""
    x, a, b, c, d = (described(X, tensor=name) for name in "xabcd")
    ones = described(X, is_const=True, const_value=[1] * 10)
    ops = [
        add(folder, x, ones, a),
        accumulate(folder, [0, 1, 1], x, b) | {"stream": 1},
        single_op("Relu", [a], [c]),
    ]
    ops += [tiled(folder, b, d) | {"stream": 1}, add(folder, c, d) | {"stream": 0}]
    return [op | {"graph": "mixed"} for op in ops], np.maximum(X + 1, 0) + X * 3 + 28.5


def test_mixed_graph_needs_permission_and_copies_between_the_two(tmp_path, report):
    ops, expected = mixed_graph(tmp_path)
    with pytest.raises(Refused, match=r"(?s)Relu.*atc is not on the PATH.*--allow-fallback"):
        Pack(tmp_path, ops[2:3], "--target", "ascend:Ascend310P3")
    pack = Pack(tmp_path, ops, *TARGET, "--allow-fallback")
    assert pack.task_kinds()[0].count("memcpy") == 3
    assert_close(pack.run(X), [expected])
    calls = report()
    assert (calls.count("aclrtBinaryLoadFromData"), calls.count("aclrtLaunchKernel")) == (3, 4)
    assert "aclrtStreamWaitEvent" in calls


def test_any_call_may_fail_without_a_leak_a_hang_or_a_wrong_result(tmp_path, report, monkeypatch):
    ops, expected = mixed_graph(tmp_path)
    pack = Pack(tmp_path, ops, *TARGET, "--allow-fallback")
    pack.run(X)
    count, refusals = len(report()), 0
    for call in range(1, count + 1):
        monkeypatch.setenv("ACL_DOUBLE_FAIL_AT", str(call))
        try:
            assert_close(pack.run(X), [expected])
        except Refused as refusal:
            assert "acl" in str(refusal)
            refusals += 1
        report()
    assert refusals > count / 2


def test_wrong_soc_or_missing_library_is_named(tmp_path, report, monkeypatch):
    pack = Pack(tmp_path, [add(tmp_path)], "--target", "ascend:Ascend910B4")
    with pytest.raises(Refused, match="built for ascend:Ascend910B4"):
        pack.run(X, Y)
    assert "aclrtBinaryLoadFromData" not in report()
    monkeypatch.setenv("KPACK_ACL_LIBRARY", str(tmp_path / "missing.so"))
    with pytest.raises(Refused, match="cannot load the ACL library"):
        pack.run(X, Y)


ATC = """#!{python}
import json, pathlib, sys
sys.path.insert(0, {fixtures!r})
from tbe_fixtures import write_kernel
flags = dict(argument.split("=", 1) for argument in sys.argv[1:])
(op,) = json.load(open(flags["--singleop"]))
assert (flags["--soc_version"], flags["--op_debug_level"]) == ("Ascend910B1", "3")
assert flags["--precision_mode"] == "must_keep_origin_dtype"
if op["op"] != "Add":
    sys.exit("E10001: no such op: " + op["op"])
folder = pathlib.Path(flags["--debug_dir"], "kernel_meta/kernel_meta_123/kernel_meta")
folder.mkdir(parents=True)
(folder / "cube_random_buff.o").write_text("")
write_kernel(folder, "add_10")
"""


def test_atc_is_run_for_an_op_with_no_kernel(tmp_path, report, monkeypatch):
    (tmp_path / "atc").write_text(
        ATC.format(python=sys.executable, fixtures=os.path.dirname(__file__))
    )
    (tmp_path / "atc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert_close(Pack(tmp_path, [single_op("Add", [X, Y], [X])], *TARGET).run(X, Y), [X + Y])
    report()
    with pytest.raises(Refused, match=r"(?s)atc failed.*no such op: \$\(odd\); name"):
        Pack(tmp_path, [single_op("$(odd); name", [X], [X])], *TARGET)
