// The ops of TFLite Micro's signal library that make a spectrogram of speech, in their order there.
// All are in integers, and round as that library does.
#include <algorithm>
#include <bit>
#include <cmath>

#include "compiler/ops/tflite/fixed_fourier.h"
#include "compiler/ops/tflite/fixed_functions.h"
#include "compiler/ops/tflite/tflite.h"

namespace kpack {
namespace {

constexpr DType unsigned_word = DType::uint32;
constexpr DType wide = DType::uint64;

/// An option as a uint32.
Expr setting(const Call& op, const std::string& name) {
  return {unsigned_word, scalar_of(unsigned_word, op.integer(name))};
}

/// The place of the highest bit that is set in a uint32, as an int32.
Expr highest_bit(const Expr& x) { return 31 - leading_zeros(cast(word, x)); }

/// The `count` bits that follow the highest one.
Expr fraction_bits(const Expr& x, int count) {
  return cast(word, (x << cast(unsigned_word, 31 - highest_bit(x))) >> (31 - count)) &
         ((1 << count) - 1);
}

/// (a * b) >> bits, with the product in 64 bits.
Expr scaled(const Expr& a, const Expr& b, const Expr& bits) {
  return cast(unsigned_word, (cast(wide, a) * cast(wide, b)) >> cast(wide, bits));
}

Tensor window(const Call& op) {
  return map(DType::int16, {op[0], broadcast_to(op.ranked(1, 1), op[0].shape())},
             [&](const Exprs& v) {
               return clamp((cast(word, v[0]) * cast(word, v[1])) >> op.integer("shift"), INT16_MIN,
                            INT16_MAX);
             });
}

/// Shifts the samples up as far as they go, and tells by how many bits.
Results auto_scale(const Call& op) {
  const Tensor peak = reduce_axes(Op::maximum, convert(word, op.ranked(0, 1)), {0},
                                  [](const Expr& x) { return abs(x); });
  const Tensor bits = map(reshape(peak, {}), [](const Expr& x) {
    return select(x > 0, max(14 - highest_bit(x), 0), 0);
  });
  return {map(DType::int16, {op[0], bits}, [](const Exprs& v) { return cast(word, v[0]) << v[1]; }),
          bits};
}

Tensor real_fourier(const Call& op) {
  constexpr int64_t max_length = 1 << 20;
  const Tensor& x = op.ranked(0, 1, max_rank);
  const int64_t length = op.integer("fft_length");
  if (length < 4 || length > max_length || !std::has_single_bit(static_cast<uint64_t>(length)))
    throw Error("fft_length must be a power of two from 4 to {}, but it is {}", max_length, length);
  const Shape rows = part(x.shape(), 0, x.rank() - 1);
  const Tensor padded =
      pad(reshape(x, {volume(rows), x.dim(-1)}), {0, 0}, {volume(rows), length}, "constant", 0);
  return reshape(fixed_real_fourier(padded), join(rows, length + 2));
}

/// The library leaves the bins outside the range unwritten. Here they are zero.
Tensor energy(const Call& op) {
  const Tensor parts = convert(word, reshape(op.ranked(0, 1), {op[0].dim(0) / 2, 2}));
  return compute(unsigned_word, {parts.dim(0)}, [&](const Index& i) {
    const Expr is_wanted =
        i[0] >= Dim(op.integer("start_index")) && i[0] < Dim(op.integer("end_index"));
    return select(is_wanted, parts(i, 0) * parts(i, 0) + parts(i, 1) * parts(i, 1), 0);
  });
}

/// The bins are cut into bands. A channel is a triangle that rises over one band, by its
/// "unweights", and falls over the next, by its weights.
Tensor filter_bank(const Call& op) {
  enum Input : uint8_t { energies, weights, unweights, first_bins, first_weights, widths };
  const Integers bins = op.known_integers(first_bins);
  const Integers offsets = op.known_integers(first_weights);
  const Integers counts = op.known_integers(widths);
  const int64_t channels = op.integer("num_channels");
  if (channels < 1 ||
      channels >= std::min({std::ssize(bins), std::ssize(offsets), std::ssize(counts)}))
    throw Error("there must be one more band than the {} channels", channels);
  int64_t widest = 0;
  for (int64_t band = 0; band <= channels; ++band) {
    const Dim spare =
        min(op.ranked(energies, 1).dim(0) - at(bins, band),
            min(op.ranked(weights, 1).dim(0), op.ranked(unweights, 1).dim(0)) - at(offsets, band));
    if (at(bins, band) < 0 || at(offsets, band) < 0 || !proves(spare - at(counts, band)))
      throw Error("band {} is out of range", band);
    widest = std::max(widest, at(counts, band));
  }
  return compute(wide, {channels}, [&](const Index& i) {
    return sum_over({widest}, [&](const Index& k) {
      const auto term = [&](Input factors, const Dim& band) {
        const auto from = [&](Input starts) { return to_dim(op[starts](band)) + k[0]; };
        return when(to_real(word, k[0]) < cast(word, op[widths](band)),
                    cast(wide, op[factors](from(first_weights))) *
                        cast(wide, op[energies](from(first_bins))),
                    0);
      };
      return term(unweights, i[0]) + term(weights, i[0] + 1);
    });
  });
}

/// To the nearest, except that the root of a number of 32 bits has only 16.
Tensor square_root(const Call& op) {
  return map(unsigned_word, {op[0]}, [&](const Exprs& v) {
    const Expr& x = v[0];
    const Expr guess = min(cast(wide, sqrt(cast(DType::float64, x))), UINT32_MAX);
    const Expr below = guess - cast(wide, guess * guess > x);
    const Expr nearest = below + cast(wide, x - below * below > below);
    return min(nearest, select(x > UINT32_MAX, literal(wide, UINT32_MAX), UINT16_MAX)) >>
           cast(wide, op.scalar(1));
  });
}

/// Gives the signal without its noise, and the estimate of that, which the next run starts from.
Results subtract_noise(const Call& op) {
  const Shape shape = {op.integer("num_channels")};
  const Tensor signal = conform(op[0], shape, "the input");
  const Tensor before = conform(op[1], shape, "the noise estimate");
  const Expr bits = setting(op, "spectral_subtraction_bits");
  const Expr spare = setting(op, "smoothing_bits");
  const Tensor noise = compute(unsigned_word, shape, [&](const Index& i) {
    const auto factor = [&](const std::string& name) {
      return cast(wide,
                  select(i[0] % 2 < Dim(1), setting(op, name), setting(op, "alternate_" + name)));
    };
    const Expr level = signal(i) << spare;
    const Expr mixed =
        cast(unsigned_word, (cast(wide, level) * factor("smoothing") +
                             cast(wide, before(i)) * factor("one_minus_smoothing")) >>
                                cast(wide, bits));
    return op.flag("clamping") ? min(mixed, level) : mixed;
  });
  const Tensor clean = map(unsigned_word, {signal, noise}, [&](const Exprs& v) {
    const Expr level = v[0] << spare;
    return max((level - min(v[1], level)) >> spare,
               scaled(v[0], setting(op, "min_signal_remaining"), bits));
  });
  return {clean, noise};
}

/// The gain at a level of noise. The table has the gains at 0, 1 and 2, and then a parabola for
/// each octave, in four entries.
Expr gain_at(const Tensor& table, const Expr& noise) {
  const auto entry = [&](const Expr& index) {
    return cast(word, table(to_dim(clamp(index, 0, 124))));
  };
  const Expr first = 4 * highest_bit(noise) - 2;
  const Expr t = fraction_bits(noise, 10);
  const Expr curve = (((entry(first + 2) * t) >> 5) + (entry(first + 1) << 5)) * t;
  return cast(DType::int16, select(noise <= 2, entry(cast(word, min(noise, 2))),
                                   ((curve + (1 << 14)) >> 15) + entry(first)));
}

/// The ratio of signal to noise has 12 bits of fraction. It shrinks to x * x / 4 below 2 and to
/// x - 1 above, with 6 bits of fraction.
Tensor control_gain(const Call& op) {
  const Tensor table = conform(op[2], {125}, "the table of gains");
  return map(unsigned_word, {op[0], conform(op[1], op[0].shape(), "the noise estimate")},
             [&](const Exprs& v) {
               const Expr ratio = scaled(v[0], cast(unsigned_word, gain_at(table, v[1])),
                                         setting(op, "snr_shift"));
               return select(ratio < (2 << 12), (ratio * ratio) >> 20, (ratio >> 6) - (1 << 6));
             });
}

/// log2(1 + t) is t plus a correction from a table of 128 pieces, all with 16 bits of fraction.
Tensor logarithm(const Call& op) {
  constexpr int pieces = 128;
  constexpr int ln_2 = 45426;
  std::vector<double> knots;
  for (int i = 0; i <= pieces; ++i) {
    const double t = static_cast<double>(i) / pieces;
    knots.push_back(std::round(std::ldexp(std::log2(1 + t) - t, 16)));
  }
  const Tensor corrections = constant(Array::of(DType::int16, knots));
  return map(DType::int16, {op[0]}, [&](const Exprs& v) {
    const Expr x = v[0] << setting(op, "input_correction_bits");
    const Expr t = fraction_bits(x, 16);
    const Expr left = cast(word, corrections(to_dim(t >> 9)));
    const Expr rise = cast(word, corrections(to_dim(t >> 9) + 1)) - left;
    const Expr binary_log = (highest_bit(x) << 16) + t + left + ((rise * (t & 511)) >> 16);
    const Expr natural = cast(unsigned_word, (cast(wide, binary_log) * ln_2 + (1 << 15)) >> 16);
    return select(x > 1, min((natural * setting(op, "output_scale") + (1 << 15)) >> 16, INT16_MAX),
                  0);
  });
}

}  // namespace

void add_tflite_signal_ops(OpTable& table) {
  table.custom("SignalWindow", "input:int16 weights:int16; shift", window);
  table.custom("SignalFftAutoScale", "input:int16", auto_scale);
  table.custom("SignalRfft", "input:int16; T fft_length", real_fourier);
  table.custom("SignalEnergy", "input:int16; end_index start_index", energy);
  table.custom("SignalFilterBank",
               "input:uint32 weights:T unweights:T first_bins:T first_weights:T widths:T T=int16; "
               "num_channels",
               filter_bank);
  table.custom("SignalFilterBankSquareRoot", "input:uint64 shift:int32", square_root);
  table.custom("SignalFilterBankSpectralSubtraction",
               "input:uint32 state:uint32; alternate_one_minus_smoothing alternate_smoothing "
               "clamping min_signal_remaining num_channels one_minus_smoothing smoothing "
               "smoothing_bits spectral_subtraction_bits",
               subtract_noise);
  table.custom("SignalPCAN", "input:uint32 noise:uint32 gains:int16; snr_shift", control_gain);
  table.custom("SignalFilterBankLog", "input:uint32; input_correction_bits output_scale",
               logarithm);
}

}  // namespace kpack
