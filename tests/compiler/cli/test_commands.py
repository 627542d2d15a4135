"""What the commands print and draw."""

import json
from html.parser import HTMLParser

import numpy as np
import pytest
from harness import ROOT, Pack, Refused, kpack, model, node, sample
from onnx import helper

SAMPLE = ROOT / "samples/classify.json"


def test_inspect_lists_sizes_and_tasks_for_every_variant(tmp_path):
    pack = Pack(tmp_path, SAMPLE, "--target", "x86-64-v2", "--target", "x86-64-v4")
    (entry,) = pack.inspect()["entries"]
    assert [entry["inputs"][0][key] for key in ("name", "dtype", "shape")] == [
        "features",
        "float32",
        [2, 4],
    ]
    assert [variant["target"] for variant in entry["variants"]] == ["x86-64-v2", "x86-64-v4"]
    for variant in entry["variants"]:
        first = variant["kernels"][0]
        assert (first["input_sizes"], first["output_sizes"], first["workspace_sizes"]) == (
            [32],
            [24],
            [],
        )
        assert len(variant["streams"][0]["tasks"]) == len(variant["kernels"])
    assert "launch" in kpack("inspect", pack.path, "--tasks")


def test_bench_reports_times(tmp_path):
    pack = Pack(tmp_path, SAMPLE)
    report = json.loads(kpack("bench", pack.path, "--json", "--profile", "--seconds", 0.01))
    assert report["median_us"] > 0 and report["load_us"] > 0
    assert report["peak_gflop_per_s"] > 0 and all("share_of_peak" in k for k in report["kernels"])
    assert [k["name"] for k in report["kernels"]] == [k["name"] for k in pack.variant()["kernels"]]


def test_profile_counts_the_work_of_every_trip_of_a_loop(tmp_path):
    steps, hidden = 20, 512
    constants = {"w": sample(1, hidden, 2), "r": sample(1, hidden, hidden) / 100}
    cell = node("RNN", "x w r", hidden_size=hidden)
    pack = Pack(tmp_path, model([cell], {"x": sample(steps, 4, 2)}, constants=constants))
    report = json.loads(kpack("bench", pack.path, "--json", "--profile", "--seconds", 0.01))
    operations = sum(1e3 * k["gflop_per_s"] * k["median_us"] for k in report["kernels"])
    assert operations == pytest.approx(2 * steps * 4 * hidden * hidden, rel=0.1)


def profiled(pack, *flags):
    return json.loads(kpack("bench", pack.path, "--json", "--profile", "--seconds", 0.01, *flags))[
        "kernels"
    ]


def bytes_moved(row):
    return round(1e3 * row["gb_per_s"] * row["median_us"])


def test_profile_lists_copies(tmp_path):
    nodes = [node("Neg", "small", "z")]
    inputs = {"x": sample(256, 64), "small": sample(2)}
    pack = Pack(tmp_path, model(nodes, inputs, "x z"))
    assert sorted(pack.task_kinds()[0]) == ["launch", "memcpy"]
    launch, copy = profiled(pack)
    assert (launch["kind"], copy["kind"], copy["tasks"]) == ("launch", "memcpy", 1)
    assert bytes_moved(copy) == 2 * inputs["x"].nbytes
    assert "memcpy" in kpack("bench", pack.path, "--profile", "--seconds", 0.01)


def test_bench_makes_inputs_up_at_the_dims_that_it_is_told_or_shown(tmp_path):
    inputs = dict.fromkeys("ab", (np.float32, ["n", "m"]))
    pack = Pack(tmp_path, model([node("Add", "a b")], inputs), "--dim", "m=2..100")
    np.save(tmp_path / "a.npy", sample(5, 7))
    for flags, count in [
        (["--dim", "n=3"], 3 * 100),
        (["--dim", "n=3", "--dim", "m=11"], 3 * 11),
        (["--input", tmp_path / "a.npy"], 5 * 7),
    ]:
        assert bytes_moved(profiled(pack, *flags)[0]) == 3 * 4 * count
    for flags, message in [
        ([], "set it with --dim n=N"),
        (["--dim", "k=1"], r'names "k", .* it has \[m, n\]'),
        (["--dim", "n=1", "--dim", "m=1"], r"outside its range 2\.\.100"),
        (["--dim", "n=1", "--dim", f"m={2**40}"], "its range ends at 100"),
        (["--dim", "n=1", "--input", tmp_path / "a.npy"], 'in input "a" it is 5'),
    ]:
        with pytest.raises(Refused, match=message):
            kpack("bench", pack.path, *flags)


def test_documented_op_table_is_the_real_one():
    assert kpack("ops", "--markdown") in (ROOT / "docs/ops.md").read_text()


class Page(HTMLParser):
    def __init__(self, pack):
        super().__init__()
        self.elements, self.texts = [], []
        kpack("inspect", pack.path, "--html", pack.folder / "page.html")
        self.feed((pack.folder / "page.html").read_text())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def count(self, name):
        return sum(attributes.get("class") == name for _, attributes in self.elements)


def branches(name="x", rows=4):
    nodes = [helper.make_node("MatMul", [name, w], [w + "x"], name=name + w) for w in "ab"]
    nodes += [node("Add", "ax bx", "s"), node("MatMul", "s a")]
    constants = {"a": sample(16, 16), "b": sample(16, 16, seed=1)}
    return model(nodes, {name: (np.float32, [rows, 16])}, constants=constants)


def test_page_draws_every_task_event_and_arena_block(tmp_path):
    pack = Pack(tmp_path, branches(), "--streams", 2)
    page, variant = Page(pack), pack.variant()
    kinds = [task["kind"] for stream in variant["streams"] for task in stream["tasks"]]
    for kind in ("launch", "event_record", "event_wait"):
        assert page.count(kind) == kinds.count(kind) > 0
    assert page.count("arrow") == kinds.count("event_wait")
    assert page.count("block") == len(variant["arena_blocks"]) > 0
    assert all(kernel["name"] in page.texts for kernel in variant["kernels"])
    assert sum(pack.inspect()["parts"].values()) == pack.path.stat().st_size
    assert Page(Pack(tmp_path, branches(rows="n"), "--streams", 2)).count("block") == 0


def test_arena_block_lives_from_its_writer_to_its_last_reader(tmp_path):
    nodes = [node("MatMul", "x w", "a"), node("MatMul", "a w", "b"), node("MatMul", "b w", "c")]
    nodes += [node("MatMul", "c a")]
    source = model(nodes, {"x": sample(16, 16)}, constants={"w": sample(16, 16, seed=1)})
    blocks = Pack(tmp_path, source, "--target", "cortex-m4").variant()["arena_blocks"]
    assert [(b["first_step"], b["last_step"]) for b in blocks] == [(0, 3), (1, 2), (2, 3)]
    assert [b["bytes"] for b in blocks] == [1024] * 3


def test_inspect_shows_metadata_as_text_and_link_keeps_it(tmp_path):
    items = {"<b>": "<script>\x1b[2J", "vocabulary": "é" * 500}
    source = branches()
    helper.set_model_props(source, items)
    pack = Pack(tmp_path, source)
    kpack("link", pack.path, "-o", pack.path)
    assert items.items() <= pack.inspect()["entries"][0]["metadata"].items()
    listing = kpack("inspect", pack.path)
    assert "<b>: <script>\\x1b[2J\n" in listing and f"{'é' * 36}... (1000 bytes)" in listing
    assert {"<b>", "<script>\\x1b[2J"} <= {text.strip() for text in Page(pack).texts}


def test_hostile_names_stay_text(tmp_path):
    name = "</title></svg>\"'><script src=//x>{0}&amp;é"
    plain = Page(Pack(tmp_path, branches()))
    page = Page(Pack(tmp_path, branches(name)))
    assert name in page.texts
    assert [(tag, *keys) for tag, keys in page.elements] == [
        (tag, *keys) for tag, keys in plain.elements
    ]
    assert not any(tag == "script" or {"src", "href"} & set(keys) for tag, keys in page.elements)
    assert "\x1b" not in kpack("inspect", Pack(tmp_path, branches("\x1b[2J")).path, "--tasks")
