"""A tiny language model, with its cache of keys and values in each form that exporters write."""

import numpy as np
import onnx
from harness import onnx_runtime_session, sample
from onnx import numpy_helper

WORDS, HEADS, HEAD_SIZE = 29, 2, 16
WIDTH = HEADS * HEAD_SIZE
STATE = {"past_key_values.*": "present.*"}

_HEADS = """
    q4# = Reshape (q#, to_heads) qh# = Transpose <perm = [0, 2, 1, 3]> (q4#)
    k4# = Reshape (k#, to_heads) kh# = Transpose <perm = [0, 2, 1, 3]> (k4#)
    v4# = Reshape (v#, to_heads) vh# = Transpose <perm = [0, 2, 1, 3]> (v4#)"""
_ATTEND = """
    kt# = Transpose <perm = [0, 1, 3, 2]> (keys#)
    scores# = MatMul (qh#, kt#) masked# = Add (scores#, causal) weights# = Softmax (masked#)
    ah# = MatMul (weights#, values#) a4# = Transpose <perm = [0, 2, 1, 3]> (ah#)
    a# = Reshape (a4#, from_heads)"""
_JOIN = "keys# = Concat <axis = 2> (K_IN, kh#) values# = Concat <axis = 2> (V_IN, vh#)"
_GIVE = " K_OUT = Identity (keys#) V_OUT = Identity (values#)"
_EMBED = """
    x0 = Gather (table, input_ids)
    mask_shape = Shape (attention_mask) end = Gather (mask_shape, one)
    ids_shape = Shape (input_ids) count = Gather (ids_shape, one) start = Sub (end, count)
    places = Range (start, end, one) rows = Unsqueeze (places, last)
    columns = Range (zero, end, one)
    sees = LessOrEqual (columns, rows) causal = Where (sees, open, shut)
    is_later = Greater (start, zero) starts = Unsqueeze (start, last)
    marks = ReduceSum <keepdims = 0> (attention_mask, last) ends = Sub (marks, one)
    seqlens = Cast <to = 6> (ends) total32 = Cast <to = 6> (end)"""

# The shapes of the caches, with T for their length, and the nodes from q, k and v to a.
_PLAIN = dict.fromkeys(["key", "value"], f"batch_size, {HEADS}, T, {HEAD_SIZE}")
FORMS = {
    "concat": (_PLAIN, _HEADS + _JOIN + _GIVE + _ATTEND),
    "attention_op": (
        _PLAIN,
        f"""a#, K_OUT, V_OUT = Attention <q_num_heads = {HEADS}, kv_num_heads = {HEADS}>
                (q#, k#, v#, causal, K_IN, V_IN)""",
    ),
    "group_query": (
        dict.fromkeys(_PLAIN, f"batch_size, {HEADS}, T, head_size"),
        f"""a#, K_OUT, V_OUT = com.microsoft.GroupQueryAttention
                <num_heads = {HEADS}, kv_num_heads = {HEADS}>
                (q#, k#, v#, K_IN, V_IN, seqlens, total32)""",
    ),
    "transposed": (
        _PLAIN | {"key": f"batch_size, {HEADS}, {HEAD_SIZE}, T"},
        _HEADS
        + """ old# = Transpose <perm = [0, 1, 3, 2]> (K_IN) keys# = Concat <axis = 2> (old#, kh#)
              K_OUT = Transpose <perm = [0, 1, 3, 2]> (keys#)
              values# = Concat <axis = 2> (V_IN, vh#) V_OUT = Identity (values#)"""
        + _ATTEND,
    ),
    "stacked": (
        {"key": f"2, batch_size, {HEADS}, T, {HEAD_SIZE}"},
        _HEADS
        + """ oldk# = Gather (K_IN, zero) oldv# = Gather (K_IN, one)
              keys# = Concat <axis = 2> (oldk#, kh#) values# = Concat <axis = 2> (oldv#, vh#)
              k5# = Unsqueeze (keys#, first) v5# = Unsqueeze (values#, first)
              K_OUT = Concat <axis = 0> (k5#, v5#)"""
        + _ATTEND,
    ),
    "branch": (
        _PLAIN,
        _HEADS
        + """ keys#, values# = If (is_later) <
                then_branch = later () => (lk#, lv#) {
                  lk# = Concat <axis = 2> (K_IN, kh#) lv# = Concat <axis = 2> (V_IN, vh#) },
                else_branch = prompt () => (pk#, pv#) {
                  pk# = Identity (kh#) pv# = Identity (vh#) }>"""
        + _GIVE
        + _ATTEND,
    ),
    "scatter": (
        dict.fromkeys(_PLAIN, f"1, {HEADS}, 12, {HEAD_SIZE}"),
        _HEADS
        + """ K_OUT = TensorScatter (K_IN, kh#, starts) V_OUT = TensorScatter (V_IN, vh#, starts)
              stop# = Unsqueeze (end, last)
              keys# = Slice (K_OUT, first, stop#, third)
              values# = Slice (V_OUT, first, stop#, third)"""
        + _ATTEND,
    ),
}


def decoder(form, layers=2):
    shapes, attend = FORMS[form]
    inputs = ["int64[batch_size, sequence_length] input_ids"]
    inputs += ["int64[batch_size, total] attention_mask"]
    outputs, nodes = [f"float[batch_size, sequence_length, {WORDS}] logits"], _EMBED
    constants = {"table": sample(WORDS, WIDTH), "head": sample(WIDTH, WORDS)}
    constants |= {"zero": 0, "one": 1, "first": [0], "third": [2], "last": [-1]}
    constants |= {"open": np.float32(0), "shut": np.float32(-1e9)}
    constants |= {"to_heads": [0, 0, HEADS, HEAD_SIZE], "from_heads": [0, 0, WIDTH]}
    for i in range(layers):
        text = "".join(f" {x}# = MatMul (x#, w{x}#)" for x in "qkv")
        text += f" {attend} x{i + 1} = Add (x#, a#)"
        for name, shape in shapes.items():
            old, new = f'"past_key_values.{i}.{name}"', f'"present.{i}.{name}"'
            inputs.append(f"float[{shape.replace('T', 'past_sequence_length')}] {old}")
            outputs.append(f"float[{shape.replace('T', 'total')}] {new}")
            letter = name[0].upper()
            text = text.replace(f"{letter}_IN", old).replace(f"{letter}_OUT", new)
        nodes += text.replace("#", str(i))
        for j, x in enumerate("qkv"):
            constants[f"w{x}{i}"] = sample(WIDTH, WIDTH, seed=3 * i + j) / 8
    source = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 24, "com.microsoft" : 1]>
        decoder ({", ".join(inputs)}) => ({", ".join(outputs)}) {{
            {nodes} logits = MatMul (x{layers}, head) }}""")
    for name, value in constants.items():
        source.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return source


def step(ids, past):
    """The inputs that give these rows of tokens to a model that has seen `past` of them."""
    ids = np.int64(ids)
    return {"input_ids": ids, "attention_mask": np.ones((len(ids), past + ids.shape[1]), np.int64)}


class Reference:
    """ONNX Runtime, given each run's caches back."""

    def __init__(self, source, batch=1):
        self.session = onnx_runtime_session(source)
        dims = {"batch_size": batch, "past_sequence_length": 0, "head_size": HEAD_SIZE}
        self.caches = {
            each.name: np.zeros([dims.get(dim, dim) for dim in each.shape], np.float32)
            for each in self.session.get_inputs()[2:]
        }

    def run(self, inputs):
        logits, *caches = self.session.run(None, inputs | self.caches)
        self.caches = dict(zip(self.caches, caches, strict=True))
        return logits
