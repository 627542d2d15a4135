/* Accepts a signature (R, S) of M by the key A if [S]B - [SHA-512(R, A, M)]A = R. Nothing here is
 * secret, so nothing needs to take constant time.
 *
 * That equation alone is not enough. Eight points have a small order: eight times any of them is
 * the neutral point. With one as the key, anybody can sign, and the zeros of a key that was never
 * written are such a point. So, like libsodium, this refuses an A or an R of small order, and any
 * number that is not written in its lowest form. */
#include "ed25519.h"

#include "sha512.h"

/* ---- Numbers modulo p = 2^255 - 19, kept below 2^256 ---- */

typedef struct Number {
  uint32_t limb[8]; /* lowest first */
} Number;

static const Number zero = {{0}};
static const Number one = {{1}};

/* 2^bits - less, for bits above 224. */
static Number below_power(int bits, uint32_t less) {
  return (Number){{0 - less, ~0U, ~0U, ~0U, ~0U, ~0U, ~0U, (1U << (bits - 224)) - 1}};
}

static Number from_bytes(const uint8_t bytes[32]) {
  Number a = zero;
  for (int i = 0; i < 32; ++i) a.limb[i / 4] |= (uint32_t)bytes[i] << i % 4 * 8;
  return a;
}

static bool is_less(Number a, Number b) {
  int i = 7;
  while (i > 0 && a.limb[i] == b.limb[i]) --i;
  return a.limb[i] < b.limb[i];
}

/* a += b * factor. Gives what is carried out of the top. */
static uint32_t accumulate(uint32_t a[8], const uint32_t b[8], uint32_t factor) {
  uint64_t carry = 0;
  for (int i = 0; i < 8; ++i, carry >>= 32) {
    carry += a[i] + (uint64_t)b[i] * factor;
    a[i] = (uint32_t)carry;
  }
  return (uint32_t)carry;
}

/* a + b * factor, where a carry of 2^256 counts as 38. */
static Number add_multiple(Number a, Number b, uint32_t factor) {
  uint32_t carry = accumulate(a.limb, b.limb, factor);
  while (carry != 0) carry = accumulate(a.limb, one.limb, 38 * carry);
  return a;
}

static Number add(Number a, Number b) { return add_multiple(a, b, 1); }

/* ~b is 2^256 - 1 - b, which is 37 - b. */
static Number subtract(Number a, Number b) {
  for (int i = 0; i < 8; ++i) b.limb[i] = ~b.limb[i];
  return add(add(a, b), below_power(255, 19 + 37));
}

static Number multiply(Number a, Number b) {
  uint32_t wide[16] = {0};
  for (int i = 0; i < 8; ++i) wide[i + 8] = accumulate(&wide[i], a.limb, b.limb[i]);
  for (int i = 0; i < 8; ++i) {
    a.limb[i] = wide[i];
    b.limb[i] = wide[i + 8];
  }
  return add_multiple(a, b, 38);
}

static Number power(Number base, Number exponent) {
  Number result = one;
  for (int bit = 255; bit >= 0; --bit) {
    result = multiply(result, result);
    if (exponent.limb[bit / 32] >> bit % 32 & 1) result = multiply(result, base);
  }
  return result;
}

static Number divide(Number a, Number b) { return multiply(a, power(b, below_power(255, 21))); }

/* The same number, below p. */
static Number reduce(Number a) {
  const Number minus_p = {{19, 0, 0, 0, 0, 0, 0, 1U << 31}};
  while (!is_less(a, below_power(255, 19))) accumulate(a.limb, minus_p.limb, 1);
  return a;
}

static bool is_equal(Number a, Number b) { return is_less(reduce(subtract(a, b)), one); }

/* ---- The curve -x^2 + y^2 = 1 + d x^2 y^2 ---- */

static const Number curve_d = {{0x135978a3, 0x75eb4dca, 0x4141d8ab, 0x00700a4d, 0x7779e898,
                                0x8cc74079, 0x2b6ffe73, 0x52036cee}};
static const Number group_order = {{0x5cf5d3ed, 0x5812631a, 0xa2f79cd6, 0x14def9de, 0x00000000,
                                    0x00000000, 0x00000000, 0x10000000}};

/* The point (x / z, y / z), with t = x y / z. */
typedef struct Point {
  Number x, y, z, t;
} Point;

static Point add_points(const Point* p, const Point* q) {
  const Number a = multiply(subtract(p->y, p->x), subtract(q->y, q->x));
  const Number b = multiply(add(p->y, p->x), add(q->y, q->x));
  const Number c = multiply(multiply(p->t, q->t), add(curve_d, curve_d));
  const Number d = multiply(add(p->z, p->z), q->z);
  const Number e = subtract(b, a);
  const Number f = subtract(d, c);
  const Number g = add(d, c);
  const Number h = add(b, a);
  return (Point){multiply(e, f), multiply(g, h), multiply(f, g), multiply(e, h)};
}

/* A point is written as y, with the lowest bit of x on top. False if there is no such point, or
 * if y is not below p. */
static bool decode(Number y, Point* point) {
  const uint32_t parity = y.limb[7] >> 31;
  y.limb[7] &= ~0U >> 1;
  if (!is_less(y, below_power(255, 19))) return false;
  const Number y2 = multiply(y, y);
  const Number x2 = divide(subtract(y2, one), add(multiply(curve_d, y2), one));
  Number x = power(x2, below_power(252, 2));
  if (!is_equal(multiply(x, x), x2)) x = multiply(x, power(add(one, one), below_power(253, 5)));
  if ((reduce(x).limb[0] & 1) != parity) x = subtract(zero, x);
  *point = (Point){x, y, one, multiply(x, y)};
  return is_equal(multiply(x, x), x2);
}

static Number encode(const Point* point) {
  Number y = reduce(divide(point->y, point->z));
  y.limb[7] |= reduce(divide(point->x, point->z)).limb[0] << 31;
  return y;
}

static bool has_small_order(Point point) {
  for (int i = 0; i < 3; ++i) point = add_points(&point, &point);
  return is_equal(point.x, zero);
}

/* The hash modulo the group's order, by long division. */
static Number reduce_hash(const uint8_t hash[64]) {
  Number minus_order = group_order;
  for (int i = 0; i < 8; ++i) minus_order.limb[i] = ~minus_order.limb[i];
  accumulate(minus_order.limb, one.limb, 1);
  Number rest = zero;
  for (int bit = 511; bit >= 0; --bit) {
    accumulate(rest.limb, rest.limb, 1);
    rest.limb[0] |= hash[bit / 8] >> bit % 8 & 1;
    if (!is_less(rest, group_order)) accumulate(rest.limb, minus_order.limb, 1);
  }
  return rest;
}

bool ed25519_verify(const uint8_t key[32], const uint8_t signature[64], const uint8_t* message,
                    size_t size) {
  const uint8_t* s = signature + 32;
  Number negated_key = from_bytes(key);
  negated_key.limb[7] ^= 1U << 31;
  Point base;
  Point minus_a;
  if (!is_less(from_bytes(s), group_order) || !decode(negated_key, &minus_a) ||
      has_small_order(minus_a))
    return false;
  decode(reduce(divide((Number){{4}}, (Number){{5}})), &base);

  Sha512 hash;
  uint8_t digest[64];
  sha512_start(&hash);
  sha512_add(&hash, signature, 32);
  sha512_add(&hash, key, 32);
  sha512_add(&hash, message, size);
  sha512_finish(&hash, digest);
  const Number k = reduce_hash(digest);

  Point sum = {zero, one, one, zero};
  for (int bit = 255; bit >= 0; --bit) {
    sum = add_points(&sum, &sum);
    if (k.limb[bit / 32] >> bit % 32 & 1) sum = add_points(&sum, &minus_a);
    if (s[bit / 8] >> bit % 8 & 1) sum = add_points(&sum, &base);
  }
  const Number found = encode(&sum);
  const Number expected = from_bytes(signature);
  return __builtin_memcmp(&found, &expected, sizeof found) == 0 && !has_small_order(sum);
}
