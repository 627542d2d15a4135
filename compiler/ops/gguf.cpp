// DequantizePacked: the block formats of GGUF files. A block holds a fixed number of elements as
// small codes, with the scales that they share. The formats that index large codebooks (IQ1, IQ2
// and IQ3) are not here.
#include "compiler/ops/library.h"

namespace kpack {
namespace {

constexpr DType real = DType::float32;
constexpr DType word = DType::int32;

Expr as_real(const Expr& x) { return cast(real, x); }

Expr entry_of(const Integers& table, const Expr& code) {
  return constant(Array::of(real, table))(to_dim(code));
}

/// The fields of one block, by their offsets in bytes.
struct Block {
  Expr byte(const Dim& offset) const { return cast(word, bytes(start + offset)); }
  Expr signed_byte(const Dim& offset) const { return as_real(cast(DType::int8, byte(offset))); }
  Expr pair(const Dim& offset) const { return byte(offset) | (byte(offset + 1) << 8); }
  Expr half(const Dim& offset) const {
    return as_real(bitcast(DType::float16, cast(DType::uint16, pair(offset))));
  }

  /// Code `j` of an array that is cut into runs of `run` bytes. The lowest `bits` of all bytes of a
  /// run come first, then the next `bits` of all of them, and so on.
  Expr code(const Dim& offset, int64_t bits, int64_t run, const Dim& j) const {
    const int64_t per_byte = 8 / bits;
    const Expr holder = byte(offset + j / (run * per_byte) * run + j % run);
    return (holder >> to_real(word, j / run % per_byte * bits)) & ((1 << bits) - 1);
  }

  Tensor bytes;
  Dim start;
};

/// Q4_K and Q5_K have a scale and a minimum of 6 bits for each 32 elements. The last four of each
/// keep their top two bits above the first four.
Expr scaled_with_minimum(const Block& b, const Dim& j, const Expr& code) {
  const Dim group = j / 32;
  const auto six_bits = [&](int64_t offset, int shift) {
    const Expr early = b.byte(offset + group % 4);
    const Expr low = (b.byte(12 + group % 4) >> shift) & 15;
    return as_real(select(group < Dim(4), early & 63, low | ((early >> 6) << 4)));
  };
  return b.half(0) * six_bits(4, 0) * as_real(code) - b.half(2) * six_bits(8, 4);
}

/// A byte is a fraction in base 3, of five digits or, in the last four bytes, of four.
Expr ternary_digit(const Block& b, const Dim& j) {
  const auto digit = [&](int64_t offset, int64_t run, const Dim& k) {
    const Expr power = constant(Array::of(word, Integers{1, 3, 9, 27, 81}))(k / run);
    return ((b.byte(offset + k % run) * power & 255) * 3) >> 8;
  };
  return when(j < Dim(160), digit(0, 32, j),
              when(j < Dim(240), digit(32, 16, j - 160), digit(48, 4, j - 240)));
}

Expr nonlinear_4_bit(const Expr& code) {
  return entry_of({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, code);
}

/// Twice the value of a 4-bit float.
Expr doubled_float4(const Expr& code) {
  return entry_of({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, code);
}

/// 2^(exponent - 128), which is subnormal for the first two.
Expr halved_power_of_two(const Expr& exponent) {
  return bitcast(real, select(exponent < 2, (1 << 21) << exponent, (exponent - 1) << 23));
}

/// Half the value of an 8-bit float with 4 bits of exponent and no sign. Its NaN counts as 0.
Expr halved_float8(const Expr& byte) {
  const Expr exponent = (byte >> 3) & 15;
  const Expr steps = select(equal(exponent, 0), (byte & 7) * 2, ((byte & 7) + 8) << exponent);
  return select(equal(byte, 127), 0, as_real(steps) * 0x1p-11);
}

struct Format {
  int64_t elements;
  int64_t bytes;
  Expr (*element)(const Block& b, const Dim& j);
};

const std::map<std::string, Format>& formats() {
  using B = const Block&;
  using J = const Dim&;
  static const std::map<std::string, Format> all = {
      {"gguf:q1_0",
       {128, 18, [](B b, J j) { return b.half(0) * as_real(b.code(2, 1, 1, j) * 2 - 1); }}},
      {"gguf:q2_0", {64, 18, [](B b, J j) { return b.half(0) * as_real(b.code(2, 2, 1, j) - 1); }}},
      {"gguf:q4_0",
       {32, 18, [](B b, J j) { return b.half(0) * as_real(b.code(2, 4, 16, j) - 8); }}},
      {"gguf:q4_1",
       {32, 20, [](B b, J j) { return b.half(0) * as_real(b.code(4, 4, 16, j)) + b.half(2); }}},
      {"gguf:q5_0",
       {32, 22,
        [](B b, J j) {
          return b.half(0) * as_real(b.code(6, 4, 16, j) + b.code(2, 1, 1, j) * 16 - 16);
        }}},
      {"gguf:q5_1",
       {32, 24,
        [](B b, J j) {
          return b.half(0) * as_real(b.code(8, 4, 16, j) + b.code(4, 1, 1, j) * 16) + b.half(2);
        }}},
      {"gguf:q8_0", {32, 34, [](B b, J j) { return b.half(0) * b.signed_byte(2 + j); }}},
      {"gguf:q8_1", {32, 36, [](B b, J j) { return b.half(0) * b.signed_byte(4 + j); }}},
      {"gguf:q2_k",
       {256, 84,
        [](B b, J j) {
          const Expr scales = b.byte(j / 16);
          return b.half(80) * as_real(scales & 15) * as_real(b.code(16, 2, 32, j)) -
                 b.half(82) * as_real(scales >> 4);
        }}},
      {"gguf:q3_k",
       {256, 110,
        [](B b, J j) {
          const Expr scale = b.code(96, 4, 8, j / 16) + b.code(104, 2, 4, j / 16) * 16 - 32;
          return b.half(108) * as_real(scale) *
                 as_real(b.code(32, 2, 32, j) + b.code(0, 1, 32, j) * 4 - 4);
        }}},
      {"gguf:q4_k",
       {256, 144, [](B b, J j) { return scaled_with_minimum(b, j, b.code(16, 4, 32, j)); }}},
      {"gguf:q5_k",
       {256, 176,
        [](B b, J j) {
          return scaled_with_minimum(b, j, b.code(48, 4, 32, j) + b.code(16, 1, 32, j) * 16);
        }}},
      {"gguf:q6_k",
       {256, 210,
        [](B b, J j) {
          return b.half(208) * b.signed_byte(192 + j / 16) *
                 as_real(b.code(0, 4, 64, j) + b.code(128, 2, 32, j) * 16 - 32);
        }}},
      {"gguf:q8_k",
       {256, 292,
        [](B b, J j) {
          return bitcast(real, b.pair(0) | (b.pair(2) << 16)) * b.signed_byte(4 + j);
        }}},
      {"gguf:iq4_nl",
       {32, 18, [](B b, J j) { return b.half(0) * nonlinear_4_bit(b.code(2, 4, 16, j)); }}},
      {"gguf:iq4_xs",
       {256, 136,
        [](B b, J j) {
          const Expr scale = b.code(4, 4, 1, j / 32) + b.code(2, 2, 1, j / 32) * 16 - 32;
          return b.half(0) * as_real(scale) * nonlinear_4_bit(b.code(8, 4, 16, j));
        }}},
      {"gguf:tq1_0",
       {256, 54, [](B b, J j) { return b.half(52) * as_real(ternary_digit(b, j) - 1); }}},
      {"gguf:tq2_0",
       {256, 66, [](B b, J j) { return b.half(64) * as_real(b.code(0, 2, 32, j) - 1); }}},
      {"gguf:mxfp4",
       {32, 17,
        [](B b, J j) {
          return halved_power_of_two(b.byte(0)) * doubled_float4(b.code(1, 4, 16, j));
        }}},
      {"gguf:nvfp4",
       {64, 36,
        [](B b, J j) {
          return halved_float8(b.byte(j / 16)) * doubled_float4(b.code(4, 4, 8, j));
        }}},
  };
  return all;
}

Tensor dequantize_packed(const Call& op) {
  const auto known = formats().find(op.text("format"));
  if (known == formats().end())
    throw Error("the format \"{}\" is not supported", op.text("format"));
  const Format& format = known->second;
  const Shape shape = join(op.integers("shape"));
  if (shape.empty() || shape.back() % format.elements != 0)
    throw Error("the last dim of shape must be a multiple of {}", format.elements);
  const DType dtype = op.dtype("output_dtype", real);
  if (!is_float(dtype)) throw Error("output_dtype must be a float type");
  const Dim blocks = volume(shape) / format.elements;
  const Tensor bytes = conform(op[0], {blocks * format.bytes}, "the input");
  return reshape(
      compute(dtype, {blocks, format.elements},
              [&](const Index& i) { return format.element({bytes, i[0] * format.bytes}, i[1]); }),
      shape);
}

}  // namespace

void add_gguf_ops(OpTable& table) {
  table.onnx("DequantizePacked", "x:uint8; format output_dtype shape", dequantize_packed);
}

}  // namespace kpack
