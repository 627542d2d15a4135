#pragma once

#include "compiler/cli/commands.h"
#include "compiler/driver/write_pack.h"

namespace kpack::cli {

/// The files that `kpack compile` writes, and the flags that ask for them.
class Outputs {
 public:
  void add_options(CLI::App& command);
  void check_usage() const;

  /// Absent if the output is a pack, bare or in an object.
  std::optional<Listing> listing() const;

  /// An object is for `target`'s architecture. A depfile lists `program` and what was `read`.
  void write_pack(const std::vector<Bytes>& pack, const Target& target, const FileLog& read,
                  const std::filesystem::path& program) const;
  void write_listing(const std::string& text, const FileLog& read,
                     const std::filesystem::path& program) const;

 private:
  std::string prefix() const;
  std::string object_start(const Target& target, const std::vector<Bytes>& pack) const;
  void check_paths(const FileLog& read) const;
  void write_dependencies(FileLog read, const std::filesystem::path& program) const;

  std::string output_;
  std::string form_ = "pack";
  std::string after_;
  std::string header_;
  std::string object_;
  std::string depfile_;
  std::string depfile_format_ = "make";
  std::string prefix_;
  std::string section_;
  std::string float_abi_;
};

}  // namespace kpack::cli
