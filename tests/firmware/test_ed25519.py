"""The firmware sample's Ed25519 beside libsodium's, on honest signatures and on crafted ones."""

import ctypes
import ctypes.util
import hashlib
import itertools
import random
import subprocess

import pytest
from harness import ROOT

# RFC 8032, section 5.1.
P = 2**255 - 19
ORDER = 2**252 + 27742317777372353535851937790883648493
D = -121665 * pow(121666, -1, P) % P
NEUTRAL = (0, 1)


def add(a, b):
    cross = D * a[0] * b[0] * a[1] * b[1]
    x = (a[0] * b[1] + b[0] * a[1]) * pow(1 + cross, -1, P)
    return x % P, (a[1] * b[1] + a[0] * b[0]) * pow(1 - cross, -1, P) % P


def times(n, point):
    total = NEUTRAL
    for bit in f"{n:b}":
        total = add(total, total)
        total = add(total, point) if bit == "1" else total
    return total


def point_at(y):
    """The one with an even x, if there is any."""
    square = (y * y - 1) * pow(D * y * y + 1, -1, P) % P
    root = pow(square, (P + 3) // 8, P)
    roots = [x for x in (root, root * pow(2, (P - 1) // 4, P) % P) if x * x % P == square]
    return (roots[0] if roots[0] % 2 == 0 else P - roots[0], y) if roots else None


def little(number):
    return number.to_bytes(32, "little")


def encoded(point):
    return little(point[1] | point[0] % 2 << 255)


BASE = point_at(4 * pow(5, -1, P) % P)


@pytest.fixture(scope="module")
def small_points():
    candidates = (times(ORDER, point) for point in map(point_at, range(2, 99)) if point)
    generator = next(point for point in candidates if times(4, point) != NEUTRAL)
    return [times(i, generator) for i in range(8)]


@pytest.fixture(scope="module")
def verdict(tmp_path_factory):
    """Whether a signature is accepted, after checking that both libraries say the same."""
    library = tmp_path_factory.mktemp("ed25519") / "sample.so"
    sources = (ROOT / "samples/firmware/bootloader").glob("*.c")
    subprocess.run(["gcc", "-O2", "-shared", "-fPIC", *sources, "-o", library], check=True)
    ours = ctypes.CDLL(library).ed25519_verify
    ours.restype = ctypes.c_bool
    theirs = ctypes.CDLL(ctypes.util.find_library("sodium")).crypto_sign_ed25519_verify_detached

    def judge(key, signature, message):
        size = ctypes.c_size_t(len(message))
        is_accepted = theirs(signature, message, size, key) == 0
        assert ours(key, signature, message, size) == is_accepted, (key, signature, message)
        return is_accepted

    return judge


def sign(secret, key, nonce, commitment, message):
    digest = hashlib.sha512(commitment + key + message).digest()
    return commitment + little((nonce + int.from_bytes(digest, "little") * secret) % ORDER)


def test_honest_signature_passes_and_any_change_fails(verdict):
    source = random.Random(1)
    for size in (0, 1, 47, 48, 63, 64, 175, 176, 1000):  # Around SHA-512's padding.
        secret, nonce = source.randrange(ORDER), source.randrange(ORDER)
        key, message = encoded(times(secret, BASE)), source.randbytes(size)
        signature = sign(secret, key, nonce, encoded(times(nonce, BASE)), message)
        assert verdict(key, signature, message)
        s = int.from_bytes(signature[32:], "little")
        assert not verdict(key, signature[:32] + little(s + ORDER), message)
        for _ in range(10):
            changed = bytearray(key + signature + message)
            changed[source.randrange(len(changed))] ^= 1 << source.randrange(8)
            assert not verdict(bytes(changed[:32]), bytes(changed[32:96]), bytes(changed[96:]))


def test_blank_key_accepts_nothing(verdict):
    for key, number in itertools.product([bytes(32), b"\xff" * 32], range(40)):
        assert not verdict(key, bytes(64), b"%d" % number)


def test_key_of_small_order_accepts_nothing_however_it_is_written(verdict, small_points):
    ys = {y + extra for _, y in small_points for extra in (0, P) if y + extra < 2**255}
    for y, sign_bit in itertools.product(ys, (0, 1)):
        # With R = B and S = 1, the equation holds for at least one message in eight.
        for number in range(24):
            key = little(y | sign_bit << 255)
            assert not verdict(key, encoded(BASE) + little(1), b"%d" % number)


def test_commitment_of_small_order_is_refused(verdict, small_points):
    for part, commitment in itertools.product(small_points[:2], small_points):
        key = encoded(add(times(5, BASE), part))
        for message in (b"%d" % number for number in range(8)):
            assert not verdict(key, sign(5, key, 0, encoded(commitment), message), message)


def test_key_with_a_small_part_is_judged_alike(verdict, small_points):
    key = encoded(add(times(5, BASE), small_points[1]))
    messages = [b"%d" % number for number in range(64)]
    verdicts = {verdict(key, sign(5, key, 1, encoded(BASE), m), m) for m in messages}
    assert verdicts == {False, True}
