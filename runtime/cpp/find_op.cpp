#include "runtime/cpp/find_op.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "runtime/cpp/from_core.h"

namespace kpack::runtime {
namespace {

using core::DescriptionField;
using core::OpField;
using core::Table;

template <typename... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

std::string text_of(const Attribute& value) {
  std::string items;
  const auto add = [&](const auto& list) {
    for (const auto& item : list) items += text(items.empty() ? "" : ", ", item);
  };
  add(value.integers);
  add(value.reals);
  add(value.strings);
  return '[' + items + ']';
}

/// How a compiled op differs from the one that is wanted.
class Comparison {
 public:
  Comparison(const Table& compiled, const OpDesc& wanted) {
    compare(compiled, OpField::inputs, wanted.inputs, "input");
    compare(compiled, OpField::outputs, wanted.outputs, "output");
    const Attributes attributes = attributes_of(compiled);
    for (const auto& [name, value] : attributes) {
      const auto other = wanted.attributes.find(name);
      if (other != wanted.attributes.end() && same(value, other->second)) continue;
      differ("attribute " + name, text_of(value),
             other != wanted.attributes.end() ? text_of(other->second) : "unset");
    }
    for (const auto& [name, value] : wanted.attributes) {
      if (!attributes.contains(name)) differ("attribute " + name, "unset", text_of(value));
    }
  }

  std::vector<std::string> differences;
  bool is_static = true;

 private:
  template <typename Compiled, typename Wanted>
  void differ(const std::string& field, const Compiled& compiled, const Wanted& wanted) {
    differences.push_back(text(field, " is ", compiled, ", not ", wanted));
  }

  static bool same(const Attribute& a, const Attribute& b) {
    return a.integers == b.integers && a.strings == b.strings &&
           std::ranges::equal(a.reals, b.reals,
                              [](double x, double y) { return x == y || std::abs(x - y) <= 1e-6; });
  }

  void compare(const Table& op, int field, const std::vector<TensorDesc>& wanted,
               const std::string& role) {
    if (op.count(field) != wanted.size())
      differ("the " + role + " count", op.count(field), wanted.size());
    for (uint32_t i = 0; i < std::min<size_t>(op.count(field), wanted.size()); ++i)
      compare(op.table(field, i), wanted[i], text(role, ' ', i));
  }

  void compare(const Table& tensor, const TensorDesc& wanted, const std::string& name) {
    const int dtype = tensor.get<uint8_t>(DescriptionField::dtype);
    const int wanted_dtype = wanted.dtype ? *wanted.dtype : 0;
    if (dtype != wanted_dtype) differ(name + " dtype", dtype_name(dtype), dtype_name(wanted_dtype));
    if (dtype == 0 || wanted_dtype == 0) return;
    const std::string format = tensor.string(DescriptionField::format);
    if (!std::ranges::equal(format, wanted.format, {}, {},
                            [](unsigned char c) { return std::toupper(c); }))
      differ(name + " format", format, wanted.format);

    const bool is_constant = tensor.get<uint8_t>(DescriptionField::is_constant) != 0;
    if (is_constant != wanted.value.has_value())
      differ(name, is_constant ? "a constant" : "a variable",
             is_constant ? "a variable" : "a constant");
    if (is_constant && wanted.value &&
        !std::ranges::equal(tensor.vector<uint8_t>(DescriptionField::value), *wanted.value)) {
      differences.push_back(name + " has another constant value");
    }

    const auto low = tensor.vector<int64_t>(DescriptionField::low);
    const auto high = tensor.vector<int64_t>(DescriptionField::high);
    if (low.size != wanted.shape.size() || high.size != low.size) {
      differ(name + " shape's rank", low.size, wanted.shape.size());
      return;
    }
    for (uint32_t axis = 0; axis < low.size; ++axis) {
      const int64_t dim = wanted.shape[axis];
      const bool is_fixed = low[axis] == high[axis];
      is_static = is_static && is_fixed;
      if (dim >= low[axis] && (dim <= high[axis] || high[axis] < 0)) continue;
      differ(text(name, " shape's dim ", axis),
             is_fixed ? text(low[axis])
                      : text(low[axis], "..", high[axis] < 0 ? "" : text(high[axis])),
             dim);
    }
  }
};

}  // namespace

std::pair<Pack, std::string> find_op(const std::vector<Pack>& packs, const OpDesc& op,
                                     const std::string& soc) {
  struct Candidate {
    const Pack* pack;
    std::string entry;
    Comparison comparison;
  };
  std::vector<Candidate> candidates;
  for (const Pack& pack : packs) {
    const kpack_pack* opened = kpack_module_pack(pack.module());
    const Table index = core::index_of(opened->bytes);
    for (uint32_t i = 0; i < kpack_entry_count(opened); ++i) {
      const Table compiled = index.table(core::IndexField::entries, i).table(core::EntryField::op);
      if (!compiled.exists() || op.type != compiled.string(OpField::type)) continue;
      Candidate& candidate = candidates.emplace_back(
          Candidate{&pack, kpack_entry_name(opened, i), Comparison(compiled, op)});
      kpack_variant variant;
      kpack_error error;
      if (kpack_select_ascend(opened, candidate.entry.c_str(), soc.c_str(), kpack_host_cpu(),
                              &variant, &error) != KPACK_OK) {
        candidate.comparison.differences.emplace_back(Error(error).what());
      }
    }
  }
  if (candidates.empty())
    throw Error(KPACK_NOT_FOUND, "no loaded pack has an op of type \"" + op.type + '"');
  const Candidate& best = *std::ranges::min_element(candidates, {}, [](const Candidate& c) {
    return std::pair(c.comparison.differences.size(), !c.comparison.is_static);
  });
  if (best.comparison.differences.empty()) return {*best.pack, best.entry};
  throw Error(KPACK_NOT_FOUND, text("no compiled ", op.type, " matches; the nearest is \"",
                                    best.entry, "\", where ", best.comparison.differences[0]));
}

}  // namespace kpack::runtime
