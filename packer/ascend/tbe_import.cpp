#include "packer/ascend/tbe_import.h"

#include <fmt/format.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/SHA256.h>

#include <algorithm>
#include <set>

#include "packer/ascend/tbe_metadata.h"
#include "packer/elf.h"
#include "packer/support/json_reader.h"

namespace kpack {
namespace {

namespace fs = std::filesystem;

constexpr uint16_t ascend_machine = 0x1029;

/// The vendor's two loaders look for the binary under different names.
fs::path find_binary(const fs::path& metadata_path, const TbeMetadata& metadata) {
  const fs::path named = metadata_path.parent_path() / (metadata.file_name + metadata.suffix);
  const fs::path beside =
      metadata_path.parent_path() /
      ((metadata.suffix == ".so" ? "lib" : "") + metadata_path.stem().string() + metadata.suffix);
  return !fs::exists(named) && fs::exists(beside) ? beside : named;
}

/// Gives the sizes of argument block that the binary records, in slots; none in the old generation.
std::set<size_t> check_binary(const std::string& binary, const TbeMetadata& metadata,
                              const TbePlatform& platform) {
  const std::string digest =
      llvm::toHex(llvm::SHA256::hash(llvm::arrayRefFromStringRef(binary)), true);
  if (digest != metadata.sha256)
    throw Error("its SHA-256 is {}, but the metadata's sha256 is {}", digest, metadata.sha256);
  const auto elf = open_elf(binary);
  if (elf->getEMachine() != ascend_machine || !elf->is64Bit() || !elf->isLittleEndian()) {
    throw Error("its ELF machine is {:#x}, expected Ascend's {:#x}, 64-bit and little-endian",
                elf->getEMachine(), ascend_machine);
  }
  if (const auto other = platform.foreign_elf_flags.find(elf->getPlatformFlags());
      other != platform.foreign_elf_flags.end()) {
    throw Error(
        "its ELF flags, {:#x}, show that it is built for {}, but the target is {}\n  name a kernel "
        "that is built for that chip",
        other->first, other->second, platform.soc);
  }

  std::set<std::string> defined;
  for (const llvm::object::ELFSymbolRef symbol : elf->symbols()) {
    const bool is_defined =
        (unwrap(symbol.getFlags()) & llvm::object::SymbolRef::SF_Undefined) == 0;
    if (is_defined && symbol.getELFType() == llvm::ELF::STT_FUNC &&
        symbol.getBinding() != llvm::ELF::STB_LOCAL)
      defined.insert(unwrap(symbol.getName()).str());
  }
  for (const auto& [name, key] : metadata.functions.empty()
                                     ? std::vector<TbeMetadata::Function>{{metadata.kernel_name, 0}}
                                     : metadata.functions) {
    if (defined.contains(name) || defined.contains(name + "_mix_aic") ||
        defined.contains(name + "_mix_aiv"))
      continue;
    throw Error("it has no function symbol \"{}\"; it defines [{}]", name,
                fmt::join(defined, ", "));
  }

  std::set<size_t> slot_counts;
  for (const llvm::object::SectionRef& section : elf->sections()) {
    if (unwrap(section.getName()) != "__CCE_KernelArgSize") continue;
    const llvm::StringRef sizes = unwrap(section.getContents());
    for (size_t at = 0; at + 4 <= sizes.size(); at += 4)
      slot_counts.insert(llvm::support::endian::read32le(sizes.substr(at).data()) / 8);
  }
  return slot_counts;
}

class Importer {
 public:
  Importer(const TbeMetadata& metadata, const TbeUse& use, const std::set<size_t>& recorded,
           PrebuiltKernel& kernel)
      : metadata_(metadata), use_(use), recorded_(recorded), kernel_(kernel) {
    kernel.tbe.synchronises = metadata.synchronises && use.platform.has_sync_address;
    kernel.tbe.takes_overflow_status =
        metadata.shares_workspace && use.platform.has_overflow_status;
    for (uint32_t i = 0; i < use.inputs.size(); ++i) {
      if (!use.inputs[i] && metadata.keeps_absent_inputs) kernel.tbe.null_slots.push_back(i);
    }
    input_slots_ =
        static_cast<size_t>(std::ranges::count(use.inputs, true)) + kernel.tbe.null_slots.size();
  }

  void settle_tiling(FileLog& files) {
    const uint32_t capacity = has_tiling_built_in() ? 0 : metadata_.tiling_capacity;
    kernel_.tbe.tiling_capacity = capacity;
    const bool is_dynamic = metadata_.block_dim < 0 || capacity > 0 ||
                            metadata_.functions.size() > 1 ||
                            std::ranges::count(metadata_.workspace_sizes, -1) > 0;
    if (is_dynamic && !use_.tiling && !use_.tiled_at_run_time) {
      throw Error(
          "the kernel is dynamic, and needs tiling\n  give the op \"tiling\": {{\"key\": 0, "
          "\"block_dim\": 8, \"workspace_sizes\": [0], "
          "\"data\": \"t.bin\"}},\n  or \"tiling\": \"runtime\" to supply it from a callback");
    }
    const TbeUse::Tiling tiling = use_.tiling.value_or(TbeUse::Tiling());
    const int64_t block_dim =
        tiling.block_dim.value_or(use_.tiled_at_run_time ? 1 : metadata_.block_dim);
    if (block_dim < 1 || block_dim > UINT16_MAX)
      throw Error("the tiling must give a block_dim from 1 to {}", UINT16_MAX);
    kernel_.block_dim = static_cast<uint32_t>(block_dim);

    kernel_.workspace_sizes = tiling.workspace_sizes.value_or(metadata_.workspace_sizes);
    if (use_.tiled_at_run_time)
      std::ranges::replace(kernel_.workspace_sizes, int64_t{-1}, int64_t{0});
    if (kernel_.workspace_sizes.size() != metadata_.workspace_sizes.size() ||
        std::ranges::any_of(kernel_.workspace_sizes, [](int64_t n) { return n < 0; })) {
      throw Error("the tiling must give {} workspace_sizes", metadata_.workspace_sizes.size());
    }

    kernel_.tbe.tiled_at_run_time = use_.tiled_at_run_time;
    if (!tiling.data.empty()) {
      const std::string data = read_file(files.emplace_back(tiling.data));
      if (has_tiling_built_in()) throw Error("the kernel is static, and takes no tiling data");
      if (data.size() > metadata_.tiling_capacity)
        throw Error("the tiling data has {} bytes, but opParaSize is {}", data.size(),
                    metadata_.tiling_capacity);
      kernel_.tbe.tiling.assign(data.begin(), data.end());
    }
    choose_function(tiling.key);
  }

  void check_argument_count() {
    const size_t tensors = tensor_slots();
    if (metadata_.generated) {
      if (metadata_.parameters.size() == tensors) return;
      throw Error("the kernel takes {} tensors, but the op gives {}", metadata_.parameters.size(),
                  tensors);
    }
    // The new generation may have a slot for tiling even in a kernel that needs none.
    if (recorded_.contains(slots_without_tiling() + 1) && metadata_.parameters.size() <= tensors)
      kernel_.tbe.tiling_capacity = std::max(kernel_.tbe.tiling_capacity, 8U);
    const size_t slots = slots_without_tiling() + (kernel_.tbe.tiling_capacity > 0 ? 1 : 0);
    if (recorded_.empty() ? metadata_.parameters.size() <= slots : recorded_.contains(slots))
      return;
    throw Error(
        "the kernel takes {} arguments, but the op gives {}: {} inputs, {} outputs, {} workspaces "
        "and {} for tiling, synchronisation and overflow",
        recorded_.empty() ? metadata_.parameters.size() : *recorded_.begin(), slots, input_slots_,
        use_.output_count, kernel_.workspace_sizes.size(), slots - tensors);
  }

  void find_cleans() {
    for (const auto& parameter : metadata_.parameters)
      kernel_.tbe.parameters.push_back(parameter ? 1 : 0);
    const Cleans late = cleans_for(false);
    const Cleans early = cleans_for(true);
    if (late != early && use_.parameter_order == TbeUse::Order::unknown &&
        !metadata_.has_new_parameters) {
      throw Error(
          "the order of its \"parameters\" is ambiguous, and decides which buffers are cleaned\n  "
          "give the op \"parameter_order\": "
          "\"outputs_first\" (GE, and MindSpore from 2022) or \"workspaces_first\" (MindSpore "
          "2020)");
    }
    for (const auto& [slot, pattern] :
         use_.parameter_order == TbeUse::Order::workspaces_first ? early : late) {
      kernel_.cleans.emplace_back(slot - kernel_.tbe.null_slots.size(), pattern);
    }
  }

  void add_generated_arguments(const TbeMetadata::Generated& generated) {
    if (!kernel_.tbe.null_slots.empty()) throw Error("a generated kernel has no optional input");
    kernel_.tbe.synchronises = generated.takes_sync_address;
    for (uint32_t i = 0; i < generated.leading_nulls; ++i) kernel_.tbe.null_slots.push_back(i);
    kernel_.tbe.scalars = generated.scalars;
  }

 private:
  using Cleans = std::map<size_t, uint32_t>;

  size_t tensor_slots() const {
    return input_slots_ + use_.output_count + metadata_.workspace_sizes.size();
  }

  size_t slots_without_tiling() const {
    return tensor_slots() + (kernel_.tbe.synchronises ? 1 : 0) +
           (kernel_.tbe.takes_overflow_status ? 1 : 0);
  }

  /// A static Ascend C kernel states the size of its tiling, but takes no argument for it. An op
  /// with one tensor too many would fill the recorded slots as well, so "parameters" must agree.
  bool has_tiling_built_in() const {
    if (metadata_.block_dim < 0) return false;
    if (recorded_.empty()) return metadata_.is_static;
    const bool has_too_many =
        metadata_.has_new_parameters && metadata_.parameters.size() + 1 == tensor_slots();
    return recorded_.contains(slots_without_tiling()) && (metadata_.is_static || !has_too_many);
  }

  void choose_function(std::optional<uint64_t> key) {
    schema::TbeKernelT& tbe = kernel_.tbe;
    if (metadata_.functions.size() <= 1 && !key)
      tbe.function =
          metadata_.functions.empty() ? metadata_.kernel_name : metadata_.functions[0].name;
    if (metadata_.functions.empty()) tbe.function = metadata_.kernel_name;
    std::vector<uint64_t> keys;
    for (const TbeMetadata::Function& function : metadata_.functions) {
      keys.push_back(function.key);
      if (key == function.key) tbe.function = function.name;
      if (use_.tiled_at_run_time) tbe.functions.push_back(function.name);
    }
    if (use_.tiled_at_run_time) tbe.keys = keys;
    if (tbe.function.empty() && tbe.keys.empty())
      throw Error("the tiling key must be one of [{}]", fmt::join(keys, ", "));
  }

  /// By slot: inputs, outputs, workspaces. In the early order, one flagged workspace cleans all.
  Cleans cleans_for(bool workspaces_first) const {
    const size_t outputs = use_.output_count;
    const size_t workspaces = kernel_.workspace_sizes.size();
    // One writer of metadata gives the synchronisation slot an entry too.
    const bool has_leading =
        metadata_.synchronises && metadata_.parameters.size() > input_slots_ + outputs + workspaces;
    const size_t first = input_slots_ + (has_leading ? 1 : 0);
    Cleans cleans;
    for (size_t i = 0; i < outputs + workspaces && first + i < metadata_.parameters.size(); ++i) {
      const std::optional<uint32_t>& pattern = metadata_.parameters[first + i];
      if (!pattern) continue;
      if (!workspaces_first || i >= workspaces)
        cleans[input_slots_ + i - (workspaces_first ? workspaces : 0)] = *pattern;
      for (size_t k = 0; workspaces_first && i < workspaces && k < workspaces; ++k)
        cleans[input_slots_ + outputs + k] = *pattern;
    }
    return cleans;
  }

  const TbeMetadata& metadata_;
  const TbeUse& use_;
  const std::set<size_t>& recorded_;
  PrebuiltKernel& kernel_;
  size_t input_slots_ = 0;
};

}  // namespace

PrebuiltKernel import_tbe(const fs::path& metadata_path, const TbeUse& use, FileLog& files) {
  PrebuiltKernel kernel;
  kernel.kind = schema::KernelKind::tbe;
  kernel.tbe.metadata = read_file(files.emplace_back(metadata_path), max_json_bytes);
  within(metadata_path.string(), [&] {
    const TbeMetadata metadata = parse_tbe_metadata(kernel.tbe.metadata);
    const fs::path path = files.emplace_back(find_binary(metadata_path, metadata));
    kernel.binary = read_file(path);
    const std::set<size_t> slot_counts = within(path.filename().string(), [&] {
      return check_binary(kernel.binary, metadata, use.platform);
    });
    kernel.tbe.sha256 = metadata.sha256;
    kernel.tbe.magic = metadata.magic;
    kernel.tbe.file_name = metadata.file_name + metadata.suffix;
    Importer importer(metadata, use, slot_counts, kernel);
    importer.settle_tiling(files);
    importer.check_argument_count();
    importer.find_cleans();
    if (metadata.generated) importer.add_generated_arguments(*metadata.generated);
  });
  return kernel;
}

}  // namespace kpack
