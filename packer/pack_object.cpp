#include "packer/pack_object.h"

#include <llvm/BinaryFormat/ELF.h>
#include <llvm/Support/MathExtras.h>
#include <llvm/TargetParser/Triple.h>

#include <cstring>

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

enum SectionNumber : uint8_t { pack_section = 1, symbol_table, string_table, stack_note };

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
  // Without the note, a host's linker makes the stack executable. With it, a firmware's linker
  // warns of every object that lacks one.
  header.e_shnum = 1 + (triple.isArch64Bit() ? stack_note : string_table);
  header.e_shstrndx = string_table;
  return header;
}

/// The fixed tables, then the strings, then padding.
template <typename Header, typename Section, typename Symbol>
std::string lay_out(const ObjectOptions& options, const llvm::Triple& triple, uint64_t pack_bytes) {
  struct Tables {
    Header header;
    Section sections[1 + stack_note];
    Symbol symbols[2];
  } tables = {file_header<Header>(triple, options.float_abi), {}, {}};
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
  uint64_t pack_bytes = 0;
  for (const Bytes part : pack) pack_bytes += part.size();
  return object_preamble(options, pack_bytes);
}

std::string object_preamble(const ObjectOptions& options, uint64_t pack_bytes) {
  const llvm::Triple triple(options.triple);
  if (triple.isArch64Bit())
    return lay_out<Elf64_Ehdr, Elf64_Shdr, Elf64_Sym>(options, triple, pack_bytes);
  if (pack_bytes > INT32_MAX)
    throw Error("the pack takes {} bytes, more than a 32-bit object can hold", pack_bytes);
  return lay_out<Elf32_Ehdr, Elf32_Shdr, Elf32_Sym>(options, triple, pack_bytes);
}

}  // namespace kpack
