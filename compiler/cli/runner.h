#pragma once

#include <optional>

#include "compiler/ir/array.h"
#include "kpack/session.hpp"
#include "packer/error.h"

namespace kpack::cli {

/// `within`, for the runtime's errors too.
template <typename Action>
decltype(auto) about(const std::string& pack, Action&& action) {
  try {
    return within(pack, std::forward<Action>(action));
  } catch (const runtime::Error& error) {
    throw Error("{}: {}", pack, error.what());
  }
}

/// What `run` and `bench` both take.
struct RunOptions {
  std::string pack;
  std::string entry;
  std::vector<std::string> inputs;
  unsigned threads = 1;
  std::string device;
};

/// One entry of a verified pack, with the device, threads and memory to run it on.
class Runner {
 public:
  explicit Runner(const RunOptions& options);

  runtime::Session& session() { return *session_; }
  kpack_tensor_info input(uint32_t index) const;

  /// Reads `[NAME=]FILE` arguments, in the entry's order if unnamed. An input left out is empty.
  std::vector<Array> read_inputs(const std::vector<std::string>& arguments) const;

  /// Infers shapes from the inputs, and allocates and binds everything.
  void bind(std::vector<Array> inputs);
  std::vector<std::pair<std::string, Array>> outputs() const;

 private:
  std::shared_ptr<kpack_pool> pool_;
  std::optional<runtime::Session> session_;
  std::vector<runtime::Buffer> inputs_;
  std::vector<runtime::Buffer> outputs_;
};

}  // namespace kpack::cli
