"""Random nests of loops and branches over vectors whose lengths change, against ONNX Runtime."""

import itertools
import random

import numpy as np
import pytest
from harness import check, parsed, sample

CONSTANTS = """bool yes = {1}, int64 zero = {0}, int64 one = {1}, int64 four = {4},
    int64 endless = {9223372036854775807}, int64[1] last = {9223372036854775807},
    int64[1] first = {0}, int64[1] five = {5}, float level = {0.123}, float ratio = {0.7}"""

# Each makes the vector $y of the vectors $a and $b and the integer $k. $1 to $4 are its own.
STATEMENTS = [
    "$y = Tanh ($b)",
    "$y = Concat <axis = 0> ($a, $b)",
    "$1 = Slice ($b, first, five) $2 = Unsqueeze ($k, first) $y = Tile ($1, $2)",
    "$1 = Greater ($b, level) $y = Compress ($b, $1)",
    "$1 = CumSum ($b, zero) $y = Sin ($1)",
    "$1 = ReduceSum ($a) $2 = Tanh ($1) $y = Add ($b, $2)",
    "$1 = Unsqueeze ($k, first) $y = Slice ($b, $1, last)",
    "$1 = Range (zero, $k, one) $2 = Cast <to = 1> ($1) $y = Cos ($2)",
    "$1 = Unsqueeze ($k, first) $2 = Concat <axis = 0> (five, $1) $y = Pad ($b, $2)",
    """$1 = Shape ($b) $2 = Cast <to = 1> ($1) $3 = Mul ($2, ratio) $4 = Cast <to = 7> ($3)
    $y = ConstantOfShape <value = float[1] {0.4}> ($4)""",
]
DEEPEST = 2


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = (f"v{i}" for i in itertools.count())

    def fresh(self, count):
        return itertools.islice(self.names, count)

    def block(self, vectors, integers, depth, length):
        """Returns the text, and the vectors that are known at its end."""
        lines, vectors = [], list(vectors)
        for _ in range(length):
            nests = depth < DEEPEST and self.random.random() < 0.4
            write = self.random.choice([self.branch, self.loop, self.loop]) if nests else self.plain
            line, made = write(vectors, integers, depth)
            lines.append(line)
            vectors += made
        return "\n".join(lines), vectors

    def plain(self, vectors, integers, _depth):
        choice = self.random.choice
        names = dict(zip("y1234", self.fresh(5), strict=True))
        names |= {"a": choice(vectors), "b": choice(vectors[-3:]), "k": choice(integers)}
        text = choice(STATEMENTS)
        for key, name in names.items():
            text = text.replace(f"${key}", name)
        return text, [names["y"]]

    def branch(self, vectors, integers, depth):
        def side():
            text, known = self.block(vectors, integers, depth + 1, self.random.randint(0, 3))
            p, q = self.fresh(2)
            return f"""b{p} () => (float[?] {p}, float[?] {q}) {{
                {text} {p} = Neg ({known[-1]}) {q} = Identity ({self.random.choice(known)}) }}"""

        size, test, y, z = self.fresh(4)
        by_value = f"{test} = Greater ({self.random.choice(integers)}, one)"
        by_size = f"{size} = Size ({self.random.choice(vectors)}) {test} = Greater ({size}, four)"
        sides = f"then_branch = {side()}, else_branch = {side()}"
        return f"{self.random.choice([by_value, by_size])} {y}, {z} = If ({test}) <{sides}>", [z, y]

    def loop(self, vectors, integers, depth):
        """Two vectors go round, and each trip adds one number to a third."""
        choice = self.random.choice
        i, go, p, q, again, next_p, next_q, done, total, y, z, totals = self.fresh(12)
        length = self.random.randint(1, 3)
        text, known = self.block([*vectors, q, p], [*integers, i], depth + 1, length)
        k = choice(integers)
        count, condition = choice(
            [
                (k, f"{again} = Identity ({go})"),
                ("endless", f"{done} = Add ({i}, one) {again} = Less ({done}, {k})"),
            ]
        )
        body = f"""b{i} (int64 {i}, bool {go}, float[?] {p}, float[?] {q})
            => (bool {again}, float[?] {next_p}, float[?] {next_q}, float {total}) {{
            {text} {next_p} = Tanh ({known[-1]}) {next_q} = Identity ({choice([p, q, next_p])})
            {total} = ReduceSum <keepdims = 0> ({next_p}) {condition} }}"""
        starts = f"{choice(vectors[-3:])}, {choice(vectors)}"
        text = f"{y}, {z}, {totals} = Loop ({count}, yes, {starts}) <body = {body}>"
        return text, self.random.sample([y, z, totals], 3)


@pytest.mark.parametrize("seed", range(24))
def test_random_nest(tmp_path, seed):
    writer = Writer(seed)
    text, known = writer.block(["x", "w"], ["k", "j"], 0, writer.random.randint(2, 6))
    source = parsed(
        f"""g (float[n] x, float[3] w, int64 k, int64 j) => (float[?] y, float[?] z)
        <{CONSTANTS}> {{ {text}
        y = Identity ({known[-1]}) z = Neg ({writer.random.choice(known)}) }}"""
    )
    sizes = [(2, 1, 2), (7, 3, 0), (0, 2, 3), (1, 0, 1)]
    runs = [[sample(n), sample(3, seed=1), np.int64(k), np.int64(j)] for n, k, j in sizes]
    check(tmp_path, source, *runs, flags=["--streams", 1 + seed % 2])
