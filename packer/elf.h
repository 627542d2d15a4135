#pragma once

#include <llvm/Object/ELFObjectFile.h>

#include "packer/support/error.h"

namespace kpack {

template <typename T>
T unwrap(llvm::Expected<T> value) {
  if (!value) throw Error("not a valid ELF file: {}", llvm::toString(value.takeError()));
  return std::move(*value);
}

/// It points into `bytes`.
inline std::unique_ptr<llvm::object::ELFObjectFileBase> open_elf(const std::string& bytes) {
  if (!bytes.starts_with(llvm::ELF::ElfMagic))
    throw Error("not an ELF file: the magic number is missing");
  return llvm::cast<llvm::object::ELFObjectFileBase>(unwrap(
      llvm::object::ObjectFile::createELFObjectFile(llvm::MemoryBufferRef(bytes, "object"))));
}

}  // namespace kpack
