#include "compiler/ops/window.h"

#include <fmt/format.h>

#include <algorithm>

namespace kpack {

Window::Settings Window::Settings::of(const Call& op) {
  return {op.integers("strides", Integers{}), op.integers("dilations", Integers{}),
          op.integers("pads", Integers{}),
          op.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"}),
          op.flag("ceil_mode")};
}

void Window::Settings::complete(size_t count) {
  const auto fit = [](Integers& values, std::string_view name, size_t size, int64_t least) {
    if (values.empty()) values.assign(size, least);
    if (values.size() != size ||
        std::ranges::any_of(values, [&](int64_t v) { return v < least || v > INT32_MAX; })) {
      throw Error("{} must be {} values of at least {}, but is [{}]", name, size, least,
                  fmt::join(values, ", "));
    }
  };
  fit(strides, "strides", count, 1);
  fit(dilations, "dilations", count, 1);
  if (auto_pad != "NOTSET") pads.clear();
  fit(pads, "pads", 2 * count, 0);
}

Window::Window(Shape input_dims, Shape kernel_dims, Settings settings)
    : input(std::move(input_dims)), kernel(std::move(kernel_dims)) {
  const size_t count = input.size();
  if (kernel.size() != count)
    throw Error("the window has {} axes, but the input has {} spatial ones", kernel.size(), count);
  settings.complete(count);
  strides = settings.strides;
  dilations = settings.dilations;
  for (size_t a = 0; a < count; ++a) {
    require(kernel[a] - 1, "a window's dim must be at least 1", kernel[a], 1);
    const Dim span = (kernel[a] - 1) * dilations[a] + 1;
    if (settings.auto_pad.starts_with("SAME")) {
      output.push_back(ceil_divide(input[a], strides[a]));
      const Dim total = max((output[a] - 1) * strides[a] + span - input[a], 0);
      before.push_back(settings.auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2);
      after.push_back(total - before[a]);
      continue;
    }
    before.emplace_back(settings.pads[a]);
    after.emplace_back(settings.pads[a + count]);
    const Dim padded = input[a] + before[a] + after[a];
    const Dim slack = padded - span + (settings.ceil_mode ? strides[a] - 1 : 0);
    require(slack, "the padded input must be at least as large as the window", padded, span);
    // Rounding up may not start a window in the padding.
    output.push_back(settings.ceil_mode ? min(slack / strides[a] + 1,
                                              ceil_divide(input[a] + before[a], strides[a]))
                                        : slack / strides[a] + 1);
  }
}

Index Window::source(const Index& position, const Index& tap) const {
  Index index;
  for (size_t a = 0; a < input.size(); ++a)
    index.push_back(position[a] * strides[a] + tap[a] * dilations[a] - before[a]);
  return index;
}

Dim Window::taps_inside(const Index& position, bool with_padding) const {
  const Index start = source(position, Index(input.size()));
  Dim count = 1;
  for (size_t a = 0; a < input.size(); ++a) {
    const Dim first = with_padding ? 0 : max(ceil_divide(-start[a], dilations[a]), 0);
    count =
        count * (min(ceil_divide(input[a] + (with_padding ? after[a] : 0) - start[a], dilations[a]),
                     kernel[a]) -
                 first);
  }
  return count;
}

Dim filters_per_group(const Dim& channels, const Dim& depth, const Dim& filters,
                      const Dim& groups) {
  require_equal(channels, depth * groups,
                "the input's channels and those that the weights take must be equal");
  require_equal(filters / groups * groups, filters,
                "the output channels in whole groups and in all must be equal");
  return filters / groups;
}

Integers spatial_items(const Call& op, const std::string& name, const std::string& letters,
                       std::optional<Integers> fallback) {
  Integers values = op.integers(name, std::move(fallback));
  if (values.size() == 1) values.push_back(values[0]);
  if (values.size() == 2) return values;
  if (values.size() != letters.size() || values[letters.find('N')] != 1 ||
      values[letters.find('C')] != 1) {
    throw Error("{} must be in {} order, with 1 for N and C, but is [{}]", name, letters,
                fmt::join(values, ", "));
  }
  return {values[letters.find('H')], values[letters.find('W')]};
}

}  // namespace kpack
