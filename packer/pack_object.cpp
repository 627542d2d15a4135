#include "packer/pack_object.h"

#include <llvm/BinaryFormat/ELF.h>
#include <llvm/Support/MathExtras.h>
#include <llvm/TargetParser/Triple.h>

#include <algorithm>
#include <cstring>

#include "kpack/abi.h"
#include "packer/pack_reader.h"
#include "packer/pack_writer.h"
#include "packer/support/error.h"

namespace kpack {
namespace {

using namespace llvm::ELF;

uint16_t machine_of(const llvm::Triple& triple) {
  if (triple.isRISCV()) return EM_RISCV;
  if (triple.isThumb()) return EM_ARM;
  return triple.isAArch64() ? EM_AARCH64 : EM_X86_64;
}

uint32_t flags_of(const llvm::Triple& triple, FloatAbi abi) {
  if (triple.isThumb()) return EF_ARM_EABI_VER5;
  if (!triple.isRISCV() || abi == FloatAbi::soft) return 0;
  return abi == FloatAbi::single_precision ? EF_RISCV_FLOAT_ABI_SINGLE : EF_RISCV_FLOAT_ABI_DOUBLE;
}

enum SectionNumber : uint8_t {
  pack_section = 1,
  symbol_table,
  string_table,
  stack_note,
  property_note,
};

/// Says which kinds of control-flow protection the object's code can run under. A linker leaves a
/// program only those that all of its objects have.
struct PropertyNote {
  Elf64_Nhdr header = {sizeof name, 4 * sizeof(uint32_t), NT_GNU_PROPERTY_TYPE_0};
  char name[4] = "GNU";
  uint32_t type = 0;
  uint32_t size = sizeof features;
  uint32_t features = 0;
  uint32_t padding = 0;
};

/// The bytes at `offset` of a file that is in pieces; 0 past its end.
uint32_t word_at(const std::vector<Bytes>& parts, uint64_t offset) {
  uint32_t word = 0;
  for (const Bytes part : parts) {
    if (offset < part.size()) {
      std::memcpy(&word, &part[offset], std::min<size_t>(sizeof word, part.size() - offset));
      break;
    }
    offset -= part.size();
  }
  return word;
}

/// The runtime calls kernels through pointers, and branch protection lets such a call land only on
/// one of these instructions. A kernel from the user's own object may lack it.
bool has_landing_pads(const std::vector<Bytes>& pack, kpack_architecture architecture,
                      std::initializer_list<uint32_t> pads) {
  const schema::IndexT index = read_index(pack.at(0));
  for (const auto& entry : index.entries) {
    for (const auto& variant : entry->variants) {
      if (variant->architecture != architecture) continue;
      const uint64_t code = index.segments.at(variant->code_segment).offset();
      for (const auto& kernel : variant->kernels) {
        if (kernel->kind == schema::KernelKind::cpu &&
            std::ranges::count(pads, word_at(pack, code + kernel->code_offset)) == 0)
          return false;
      }
    }
  }
  return true;
}

/// A kernel imports nothing, so it cannot unwind or switch stacks: each return matches its call,
/// which is all that a shadow stack asks. Signed return addresses are each function's own affair.
PropertyNote properties_of(const std::vector<Bytes>& pack, const llvm::Triple& triple) {
  constexpr uint32_t endbr64 = 0xfa1e0ff3;
  constexpr uint32_t bti_c = 0xd503245f;
  constexpr uint32_t bti_jc = 0xd50324df;
  constexpr uint32_t paciasp = 0xd503233f;
  constexpr uint32_t pacibsp = 0xd503237f;
  PropertyNote note;
  if (triple.isAArch64()) {
    note.type = GNU_PROPERTY_AARCH64_FEATURE_1_AND;
    note.features = GNU_PROPERTY_AARCH64_FEATURE_1_PAC | GNU_PROPERTY_AARCH64_FEATURE_1_GCS;
    if (has_landing_pads(pack, KPACK_AARCH64, {bti_c, bti_jc, paciasp, pacibsp}))
      note.features |= GNU_PROPERTY_AARCH64_FEATURE_1_BTI;
  } else if (triple.isX86()) {
    note.type = GNU_PROPERTY_X86_FEATURE_1_AND;
    note.features = GNU_PROPERTY_X86_FEATURE_1_SHSTK;
    if (has_landing_pads(pack, KPACK_X86_64, {endbr64}))
      note.features |= GNU_PROPERTY_X86_FEATURE_1_IBT;
  }
  return note;
}

template <typename Header>
Header file_header(const llvm::Triple& triple, FloatAbi abi) {
  Header header = {};
  std::memcpy(header.e_ident, ElfMagic, EI_CLASS);
  header.e_ident[EI_CLASS] = triple.isArch64Bit() ? ELFCLASS64 : ELFCLASS32;
  header.e_ident[EI_DATA] = ELFDATA2LSB;
  header.e_ident[EI_VERSION] = header.e_version = EV_CURRENT;
  header.e_type = ET_REL;
  header.e_machine = machine_of(triple);
  header.e_flags = flags_of(triple, abi);
  header.e_shoff = header.e_ehsize = sizeof header;
  header.e_shstrndx = string_table;
  return header;
}

/// The fixed tables, then the strings, then padding.
template <typename Header, typename Section, typename Symbol>
std::string lay_out(const ObjectOptions& options, const llvm::Triple& triple, uint64_t pack_bytes,
                    const PropertyNote& properties) {
  struct Tables {
    Header header;
    Section sections[1 + property_note];
    Symbol symbols[2];
    PropertyNote properties;
  } tables = {file_header<Header>(triple, options.float_abi), {}, {}, properties};
  // Without the stack's note, a host's linker makes the stack executable. With it, a firmware's
  // linker warns of every object that lacks one.
  const SectionNumber last_note = properties.type != 0 ? property_note : stack_note;
  tables.header.e_shnum = 1 + (triple.isArch64Bit() ? last_note : string_table);
  tables.header.e_shentsize = sizeof(Section);

  std::string strings(1, '\0');
  const auto add_string = [&](const std::string& text) {
    const size_t offset = strings.size();
    strings += text + '\0';
    return static_cast<uint32_t>(offset);
  };
  const auto add_section = [&](SectionNumber number, const std::string& name, uint32_t type) {
    tables.sections[number].sh_name = add_string(name);
    tables.sections[number].sh_type = type;
    tables.sections[number].sh_addralign = 1;
    return &tables.sections[number];
  };

  Symbol& symbol = tables.symbols[1];
  symbol.st_name = add_string(options.symbol);
  symbol.st_size = pack_bytes;
  symbol.st_shndx = pack_section;
  symbol.setBindingAndType(STB_GLOBAL, STT_OBJECT);

  Section* symbols = add_section(symbol_table, ".symtab", SHT_SYMTAB);
  symbols->sh_offset = offsetof(Tables, symbols);
  symbols->sh_size = sizeof tables.symbols;
  symbols->sh_entsize = sizeof(Symbol);
  symbols->sh_addralign = alignof(Symbol);
  symbols->sh_link = string_table;
  symbols->sh_info = 1;  // The first symbol that is not local.

  add_section(stack_note, ".note.GNU-stack", SHT_PROGBITS);
  Section* note = add_section(property_note, ".note.gnu.property", SHT_NOTE);
  note->sh_offset = offsetof(Tables, properties);
  note->sh_size = sizeof tables.properties;
  note->sh_flags = SHF_ALLOC;
  note->sh_addralign = sizeof(uint64_t);
  Section* pack = add_section(pack_section, options.section, SHT_PROGBITS);
  Section* names = add_section(string_table, ".strtab", SHT_STRTAB);
  names->sh_offset = sizeof tables;
  names->sh_size = strings.size();
  pack->sh_offset = llvm::alignTo(sizeof tables + strings.size(), segment_alignment);
  pack->sh_size = pack_bytes;
  pack->sh_flags = SHF_ALLOC;
  pack->sh_addralign = segment_alignment;

  std::string bytes = std::string(reinterpret_cast<const char*>(&tables), sizeof tables) + strings;
  bytes.resize(pack->sh_offset);
  return bytes;
}

}  // namespace

std::string object_preamble(const ObjectOptions& options, const std::vector<Bytes>& pack) {
  const llvm::Triple triple(options.triple);
  uint64_t pack_bytes = 0;
  for (const Bytes part : pack) pack_bytes += part.size();
  if (triple.isArch64Bit())
    return lay_out<Elf64_Ehdr, Elf64_Shdr, Elf64_Sym>(options, triple, pack_bytes,
                                                      properties_of(pack, triple));
  if (pack_bytes > INT32_MAX)
    throw Error("the pack takes {} bytes, more than a 32-bit object can hold", pack_bytes);
  return lay_out<Elf32_Ehdr, Elf32_Shdr, Elf32_Sym>(options, triple, pack_bytes, {});
}

}  // namespace kpack
