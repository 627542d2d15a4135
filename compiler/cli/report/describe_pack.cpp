#include "compiler/cli/report/describe_pack.h"

#include <fmt/format.h>
#include <llvm/Support/JSON.h>

#include "compiler/cli/execute/runner.h"
#include "compiler/cli/report/arena_blocks.h"
#include "compiler/ir/dtype.h"
#include "packer/pack_reader.h"
#include "packer/resizable_variants.h"
#include "packer/support/error.h"
#include "schema/file_header.h"

namespace kpack::cli {
namespace {

/// Spells out control characters, which would drive a terminal, and mends bad UTF-8.
std::string printable(const std::string& name) {
  std::string text;
  for (const unsigned char c : llvm::json::isUTF8(name) ? name : llvm::json::fixUTF8(name))
    text += std::iscntrl(c) != 0 ? fmt::format("\\x{:02x}", c) : std::string(1, c);
  return text;
}

Json bound_of(const schema::Size* size) {
  return size == nullptr || size->bound() < 0 ? Json() : Json(size->bound());
}

Json describe_quantization(const schema::QuantizationT& record) {
  if (record.scales.empty()) return Json::object();
  if (record.scales.size() == 1)
    return {{"scale", record.scales[0]}, {"zero_point", record.zero_points.at(0)}};
  return {{"scale", record.scales},
          {"zero_point", record.zero_points},
          {"quantized_axis", record.axis}};
}

class VariantDescriber {
 public:
  explicit VariantDescriber(const schema::VariantT& variant) : variant_(variant) {}

  Json signature(const std::vector<std::string>& names, size_t first) const {
    Json list = Json::array();
    for (const std::string& name : names) {
      const schema::Tensor& tensor = variant_.tensors.at(first);
      Json shape = Json::array();
      Json symbols = Json::array();
      for (uint32_t axis = 0; axis < tensor.rank(); ++axis) {
        const schema::Size& dim = variant_.dims.at(tensor.first_dim() + axis);
        const auto slot = static_cast<size_t>(dim.actual());
        shape.push_back(bound_of(&dim));
        symbols.push_back(
            dim.actual() < 0
                ? Json()
                : Json(slot < variant_.symbols.size() ? variant_.symbols[slot]->name : "?"));
      }
      list.push_back({{"name", name},
                      {"dtype", name_of(static_cast<DType>(tensor.dtype()))},
                      {"shape", shape},
                      {"dim_names", symbols},
                      {"bytes", bound_of(&tensor.bytes())}});
      if (first < variant_.quantizations.size())
        list.back().update(describe_quantization(*variant_.quantizations[first]));
      ++first;
    }
    return list;
  }

  Json dims() const {
    Json list = Json::array();
    for (const auto& symbol : variant_.symbols) {
      list.push_back({{"name", symbol->name},
                      {"low", symbol->low},
                      {"high", symbol->high < 0 ? Json() : Json(symbol->high)}});
    }
    return list;
  }

  Json describe(const schema::IndexT& index, size_t context_bytes) const {
    Json kernels = Json::array();
    for (const auto& kernel : variant_.kernels) kernels.push_back(describe(*kernel));
    return {{"target", variant_.target},
            {"arena_bytes", bound_of(variant_.arena_bytes.get())},
            {"host_arena_bytes", bound_of(variant_.host_arena_bytes.get())},
            {"arena_alignment", variant_.arena_alignment},
            {"context_bytes", context_bytes},
            {"state_bytes", state_bytes()},
            {"ram_bytes", ram_bytes(context_bytes)},
            {"shares_io", !variant_.shared_tensors.empty()},
            {"stack_bytes", variant_.stack_bytes},
            {"code_bytes", index.segments.at(variant_.code_segment).size()},
            {"constant_bytes", index.segments.at(variant_.constants_segment).size()},
            {"state", state()},
            {"regions", regions()},
            {"kernels", kernels},
            {"streams", streams()},
            {"arena_blocks", arena_blocks()}};
  }

 private:
  Json bytes_of(uint32_t tensor) const { return bound_of(&variant_.tensors.at(tensor).bytes()); }

  Json state_bytes() const {
    return variant_.state_bytes ? bound_of(variant_.state_bytes.get()) : Json(0);
  }

  Json state() const {
    Json list = Json::array();
    for (const auto& part : variant_.state_parts)
      list.push_back(
          {{"name", part->name}, {"bytes", part->bytes}, {"is_length", part->is_length}});
    return list;
  }

  Json regions() const {
    Json list = Json::array();
    for (const auto& region : variant_.regions)
      list.push_back(
          {{"name", region->name}, {"offset", region->offset}, {"bytes", region->bytes}});
    return list;
  }

  /// All that the caller provides but the stack.
  Json ram_bytes(size_t context_bytes) const {
    std::vector<Json> parts = {bound_of(variant_.arena_bytes.get()), state_bytes()};
    if (variant_.host_arena_bytes) parts.push_back(bound_of(variant_.host_arena_bytes.get()));
    const size_t edges = variant_.input_names.size() + variant_.output_names.size();
    for (uint32_t i = 0; i < edges && variant_.shared_tensors.empty(); ++i)
      parts.push_back(bytes_of(i));
    auto total = static_cast<int64_t>(context_bytes);
    for (const Json& part : parts) {
      if (part.is_null() || __builtin_add_overflow(total, part.get<int64_t>(), &total)) return {};
    }
    return total;
  }

  Json describe(const schema::KernelT& kernel) const {
    const auto sizes = [&](size_t first, size_t end) {
      Json list = Json::array();
      for (size_t i = first; i < end; ++i) list.push_back(bytes_of(kernel.arguments.at(i)));
      return list;
    };
    const size_t workspaces = size_t{kernel.input_count} + kernel.output_count;
    return {{"name", kernel.name},
            {"kind", schema::EnumNameKernelKind(kernel.kind)},
            {"block_dim", bound_of(kernel.block_dim.get())},
            {"input_sizes", sizes(0, kernel.input_count)},
            {"output_sizes", sizes(kernel.input_count, workspaces)},
            {"workspace_sizes", sizes(workspaces, kernel.arguments.size())}};
  }

  Json describe(const schema::Step& step) const {
    Json task = {{"kind", schema::EnumNameStepKind(step.kind())}};
    if (step.kind() == schema::StepKind::launch) {
      task["kernel"] = step.first();
      task["name"] = variant_.kernels.at(step.first())->name;
    } else if (step.kind() == schema::StepKind::event_record ||
               step.kind() == schema::StepKind::event_wait) {
      task["event"] = step.first();
    } else {
      task["bytes"] = bytes_of(step.first());
    }
    return task;
  }

  Json streams() const {
    std::vector<Json> lists(std::min<uint32_t>(variant_.stream_count, UINT16_MAX),
                            {{"tasks", Json::array()}});
    for (size_t number = 0; const schema::Phase& phase : variant_.phases) {
      for (uint32_t i = 0; i < phase.step_count(); ++i) {
        const schema::Step& step = variant_.steps.at(phase.first_step() + i);
        Json task = describe(step);
        task["step"] = phase.first_step() + i;
        task["phase"] = number;
        lists.at(step.stream())["tasks"].push_back(std::move(task));
      }
      ++number;
    }
    return lists;
  }

  Json arena_blocks() const {
    Json list = Json::array();
    for (const ArenaBlock& block : find_arena_blocks(variant_)) {
      list.push_back({{"offset", block.offset},
                      {"bytes", block.bytes},
                      {"first_step", block.first_step},
                      {"last_step", block.last_step}});
    }
    return list;
  }

  const schema::VariantT& variant_;
};

/// As this machine's runtime lays a context out. Narrower pointers need less.
size_t context_bytes(const kpack_pack& pack, const schema::EntryT& entry,
                     const schema::VariantT& variant, bool is_resizable) {
  kpack_variant selected;
  kpack_error error;
  if (kpack_select_ascend(&pack, entry.name.c_str(), variant.soc.c_str(),
                          {variant.architecture, variant.features}, &selected, &error) != KPACK_OK)
    throw runtime::Error(error);
  if (is_resizable) kpack_select_resizable(entry.name.c_str(), &selected, &selected, nullptr);
  return selected.context_size;
}

/// The entry's resizable variants or its others, with their signature. Null if there are none.
Json describe_variants(const kpack_pack& pack, const schema::IndexT& index,
                       const schema::EntryT& entry, bool resizable) {
  Json described;
  for (size_t i = 0; i < entry.variants.size(); ++i) {
    if (is_resizable_variant(entry, i) != resizable) continue;
    const schema::VariantT& variant = *entry.variants[i];
    const VariantDescriber describer(variant);
    if (described.is_null()) {
      described = {
          {"inputs", describer.signature(variant.input_names, 0)},
          {"outputs", describer.signature(variant.output_names, variant.input_names.size())},
          {"dims", describer.dims()}};
    }
    described["variants"].push_back(
        describer.describe(index, context_bytes(pack, entry, variant, resizable)));
  }
  return described;
}

Json describe_entry(const kpack_pack& pack, const schema::IndexT& index,
                    const schema::EntryT& entry) {
  if (entry.variants.empty()) throw std::out_of_range("the entry has no variant");
  Json metadata = Json::object();
  for (const auto& property : entry.metadata) metadata[property->key] = property->value;
  Json described = {{"name", entry.name}, {"metadata", metadata}};
  described.update(describe_variants(pack, index, entry, false));
  if (Json resizable = describe_variants(pack, index, entry, true); !resizable.is_null())
    described["resizable"] = std::move(resizable);
  return described;
}

/// What fills the file, by kind. The sizes add up to the file's.
Json describe_parts(const schema::FileHeader& header, const schema::IndexT& index) {
  Json parts = {{"header", sizeof header}, {"index", header.index_size}};
  uint64_t end = sizeof header + header.index_size;
  uint64_t padding = 0;
  for (const schema::Segment& segment : index.segments) {
    const std::string kind = schema::EnumNameSegmentKind(segment.kind());
    parts[kind] = parts.value(kind, uint64_t{0}) + segment.size();
    padding += segment.offset() - end;
    end = segment.offset() + segment.size();
  }
  parts["padding"] = padding;
  parts["signature"] = header.file_size - end;
  return parts;
}

}  // namespace

Json describe_pack(const runtime::Pack& opened) {
  const kpack_pack& pack = *kpack_module_pack(opened.module());
  const auto& header = *reinterpret_cast<const schema::FileHeader*>(pack.bytes);
  const schema::IndexT index = read_index(contents_of(opened));
  Json entries = Json::array();
  try {
    for (const auto& entry : index.entries) entries.push_back(describe_entry(pack, index, *entry));
  } catch (const std::out_of_range&) {
    throw Error("the pack is damaged: its index is malformed");
  }
  return {{"bytes", kpack_pack_size(&pack)},
          {"alignment", header.alignment},
          {"parts", describe_parts(header, index)},
          {"entries", entries}};
}

std::string text_of(const Json& value) {
  if (value.is_null()) return "unbounded";
  if (value.is_string()) return printable(value.get<std::string>());
  if (!value.is_array()) return value.dump();
  std::vector<std::string> items;
  for (const Json& item : value) items.push_back(text_of(item));
  return fmt::format("[{}]", fmt::join(items, ", "));
}

std::string excerpt_of(const Json& text) {
  constexpr size_t line_bytes = 72;
  const auto& whole = text.get_ref<const std::string&>();
  if (whole.size() <= line_bytes) return printable(whole);
  return fmt::format("{}... ({} bytes)", printable(whole.substr(0, line_bytes)), whole.size());
}

std::string type_text(const Json& tensor) {
  Json dims = tensor["shape"];
  for (size_t axis = 0; const Json& name : tensor["dim_names"]) {
    Json& dim = dims[axis++];
    if (!name.is_null()) dim = name != "?" || dim.is_null() ? text_of(name) : "<=" + text_of(dim);
  }
  std::string text = text_of(tensor["dtype"]) + ' ' + text_of(dims);
  if (tensor.contains("scale")) {
    text += fmt::format(", scale {}, zero point {}", text_of(tensor["scale"]),
                        text_of(tensor["zero_point"]));
  }
  if (tensor.contains("quantized_axis")) text += " along axis " + text_of(tensor["quantized_axis"]);
  return text;
}

std::string range_text(const Json& dim) {
  return text_of(dim["low"]) + ".." + (dim["high"].is_null() ? "" : text_of(dim["high"]));
}

std::string task_text(const Json& task) {
  if (task.contains("name")) return text_of(task["name"]);
  return task.contains("event") ? text_of(task["event"]) : text_of(task["bytes"]) + " bytes";
}

}  // namespace kpack::cli
