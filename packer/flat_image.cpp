#include "packer/flat_image.h"

#include <lld/Common/Driver.h>

#include <llvm/Support/DataExtractor.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <numeric>

#include "packer/elf.h"
#include "packer/support/files.h"

LLD_HAS_DRIVER(elf)

namespace kpack {
namespace {

using llvm::object::ELFSectionRef;
using llvm::object::ObjectFile;

/// They differ in every bit above the image's alignment that an absolute reference could use,
/// those within a page included.
constexpr uint64_t link_addresses[] = {0x1000'0000, 0x2345'6fc0};

uint16_t machine_of(kpack_architecture architecture) {
  switch (architecture) {
    case KPACK_AARCH64: return llvm::ELF::EM_AARCH64;
    case KPACK_ARM_M:
    case KPACK_ARMV7_A: return llvm::ELF::EM_ARM;
    case KPACK_RISCV32:
    case KPACK_RISCV64: return llvm::ELF::EM_RISCV;
    default: return llvm::ELF::EM_X86_64;
  }
}

std::vector<uint32_t> frames_of(const std::string& object) {
  const auto file = open_elf(object);
  std::vector<uint32_t> frames = {0};
  for (const llvm::object::SectionRef& section : file->sections()) {
    if (unwrap(section.getName()) != ".stack_sizes") continue;
    // Each record is a function's address, then its frame's size.
    const llvm::DataExtractor data(unwrap(section.getContents()), true, file->getBytesInAddress());
    for (uint64_t offset = 0; data.isValidOffset(offset += file->getBytesInAddress());)
      frames.push_back(static_cast<uint32_t>(data.getULEB128(&offset)));
  }
  return frames;
}

FlatImage extract(const std::string& linked, uint64_t address,
                  const std::vector<std::string>& functions) {
  FlatImage image;
  const std::unique_ptr<ObjectFile> file = open_elf(linked);
  for (const ELFSectionRef section : file->sections()) {
    if ((section.getFlags() & llvm::ELF::SHF_ALLOC) == 0 || section.getSize() == 0) continue;
    const std::string name = unwrap(section.getName()).str();
    if ((section.getFlags() & llvm::ELF::SHF_WRITE) != 0)
      throw Error("the code has writable data or needs relocation, in section {}", name);
    if (name != ".image") throw Error("the code has a section that an image cannot hold: {}", name);
    if (section.getAlignment().value() > 64)
      throw Error("the code needs an alignment above 64 bytes");
    const llvm::StringRef contents = unwrap(section.getContents());
    const auto bytes = std::as_bytes(std::span(contents.data(), contents.size()));
    image.bytes.assign(bytes.begin(), bytes.end());
  }

  std::map<std::string, uint64_t> symbols;
  for (const llvm::object::SymbolRef& symbol : file->symbols()) {
    const std::string name = unwrap(symbol.getName()).str();
    if ((unwrap(symbol.getFlags()) & llvm::object::SymbolRef::SF_Undefined) != 0 &&
        std::ranges::count(functions, name) == 0)
      throw Error("the code imports \"{}\"", name);
    if (unwrap(symbol.getType()) == llvm::object::SymbolRef::ST_Function)
      symbols[name] =
          unwrap(symbol.getAddress()) | (file->getArch() == llvm::Triple::arm ? 1 : 0);  // Thumb.
  }
  for (const std::string& function : functions) {
    if (!symbols.contains(function)) throw Error("the code defines no function \"{}\"", function);
    image.offsets.push_back(static_cast<uint32_t>(symbols[function] - address));
  }
  return image;
}

}  // namespace

std::string link_objects(const std::vector<std::string>& objects, const std::string& script,
                         const std::vector<std::string>& roots, bool merges_constants) {
  const ScratchFolder folder;
  std::vector<std::string> words = {
      "ld.lld",     "--static",           "--threads=1", "--gc-sections",
      "--no-relax",
      "--nmagic",  // No padding to pages.
      "--entry",    roots.at(0),          "--script",    folder.write("script", script),
      "-o",         folder.path("linked")};
  if (!merges_constants) words.emplace_back("-O0");
  for (const std::string& root : roots) words.push_back("--undefined=" + root);
  for (size_t i = 0; i < objects.size(); ++i)
    words.push_back(folder.write(fmt::format("{}.o", i), objects[i]));
  std::vector<const char*> arguments(words.size());
  std::ranges::transform(words, arguments.begin(),
                         [](const std::string& word) { return word.c_str(); });

  static std::mutex linker_has_global_state;
  const std::scoped_lock lock(linker_has_global_state);
  std::string log;
  llvm::raw_string_ostream stream(log);
  if (lld::lldMain(arguments, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode != 0) {
    throw Error("the code cannot be linked on its own:\n{}", llvm::StringRef(log).rtrim().str());
  }
  return read_file(folder.path("linked"));
}

FlatImage link_flat_image(const std::vector<std::string>& objects,
                          const std::vector<std::string>& functions,
                          kpack_architecture architecture) {
  if (objects.empty()) return {};
  for (const std::string& object : objects) {
    const auto elf = open_elf(object);
    if (elf->getEMachine() != machine_of(architecture))
      throw Error("the object is for another architecture: {}", elf->getFileFormatName().str());
    if (!elf->isRelocatableObject()) throw Error("not an object file: it has been linked already");
  }
  // AArch64 code reaches only 1 MiB for its constants, so each object's own must stay beside it.
  const bool gathers_constants = architecture != KPACK_AARCH64;
  const auto link_at = [&](uint64_t address) {
    const std::string script = fmt::format(
        "SECTIONS {{ .image {:#x} : {{ *(.text .text.*{} .rodata .rodata.* .srodata .srodata.*) "
        "}}\n"
        "  /DISCARD/ : {{ *(.eh_frame .note .note.* .comment .stack_sizes .ARM.exidx*) }} }}\n",
        address, gathers_constants ? ") *(" : "");
    return extract(link_objects(objects, script, functions, gathers_constants), address, functions);
  };
  FlatImage image = link_at(link_addresses[0]);
  if (image.bytes != link_at(link_addresses[1]).bytes) {
    throw Error(
        "the code needs relocation: it holds an absolute address\n  compile it with -fPIE "
        "-fno-jump-tables, and keep pointers out of its data");
  }
  return image;
}

uint32_t stack_bytes_of(const std::string& object) {
  const std::vector<uint32_t> frames = frames_of(object);
  return std::reduce(frames.begin(), frames.end());
}

uint32_t largest_frame_of(const std::string& object) { return std::ranges::max(frames_of(object)); }

bool has_imports(const std::string& object) {
  const auto file = open_elf(object);
  return std::any_of(
      file->symbol_begin(), file->symbol_end(), [](const llvm::object::SymbolRef& symbol) {
        return (unwrap(symbol.getFlags()) & llvm::object::SymbolRef::SF_Undefined) != 0;
      });
}

}  // namespace kpack
