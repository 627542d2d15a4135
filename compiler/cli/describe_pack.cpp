#include "compiler/cli/describe_pack.h"

#include "compiler/cli/runner.h"
#include "packer/error.h"
#include "packer/pack_reader.h"

namespace kpack::cli {
namespace {

using Json = nlohmann::ordered_json;

Json bound_of(const schema::Size* size) {
  return size == nullptr || size->bound() < 0 ? Json() : Json(size->bound());
}

class VariantDescriber {
 public:
  explicit VariantDescriber(const schema::VariantT& variant) : variant_(variant) {}

  Json signature(const std::vector<std::string>& names, size_t first) const {
    Json list = Json::array();
    for (const std::string& name : names) {
      const schema::Tensor& tensor = variant_.tensors.at(first++);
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

  Json describe(const schema::IndexT& index) const {
    Json kernels = Json::array();
    for (const auto& kernel : variant_.kernels) kernels.push_back(describe(*kernel));
    return {{"target", variant_.target},
            {"arena_bytes", bound_of(variant_.arena_bytes.get())},
            {"host_arena_bytes", bound_of(variant_.host_arena_bytes.get())},
            {"arena_alignment", variant_.arena_alignment},
            {"stack_bytes", variant_.stack_bytes},
            {"code_bytes", index.segments.at(variant_.code_segment).size()},
            {"constant_bytes", index.segments.at(variant_.constants_segment).size()},
            {"kernels", kernels},
            {"streams", streams()}};
  }

 private:
  Json bytes_of(uint32_t tensor) const { return bound_of(&variant_.tensors.at(tensor).bytes()); }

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
        task["phase"] = number;
        lists.at(step.stream())["tasks"].push_back(std::move(task));
      }
      ++number;
    }
    return lists;
  }

  const schema::VariantT& variant_;
};

}  // namespace

Json describe_pack(const std::string& path) {
  const runtime::Pack opened = about(path, [&] { return runtime::Pack(path); });
  const kpack_pack* pack = kpack_module_pack(opened.module());
  const schema::IndexT index = within(path, [&] {
    return read_index({reinterpret_cast<const std::byte*>(pack->bytes), kpack_pack_size(pack)});
  });
  Json entries = Json::array();
  try {
    for (const auto& entry : index.entries) {
      const schema::VariantT& first = *entry->variants.at(0);
      const VariantDescriber describer(first);
      Json variants = Json::array();
      for (const auto& variant : entry->variants)
        variants.push_back(VariantDescriber(*variant).describe(index));
      entries.push_back(
          {{"name", entry->name},
           {"inputs", describer.signature(first.input_names, 0)},
           {"outputs", describer.signature(first.output_names, first.input_names.size())},
           {"dims", describer.dims()},
           {"variants", variants}});
    }
  } catch (const std::out_of_range&) {
    throw Error("{}: the pack is damaged: its index is malformed", path);
  }
  return {{"bytes", kpack_pack_size(pack)}, {"entries", entries}};
}

}  // namespace kpack::cli
