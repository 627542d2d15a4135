// `kpack compile`, for another program to call in its own process.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace kpack::cli {

/// What stands in for the terminal and the process.
struct Caller {
  /// The contents of inputs that are named like files, but are none.
  std::map<std::filesystem::path, std::string_view> files_in_memory;
  /// The program that a depfile lists.
  std::filesystem::path program;
  std::function<void(const std::string&)> on_note;
  /// Hears how many kernels are done, on any thread. If it throws, nothing is written.
  std::function<void(size_t done, size_t total)> on_progress;
};

/// Takes the words that follow `kpack compile`, and leaves the process's signals alone.
/// Throws std::invalid_argument for bad usage, and
/// std::runtime_error for bad input or a fault in kpack.
void run_compile(const std::vector<std::string>& words, const Caller& caller);

}  // namespace kpack::cli
