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
  bool emulates = false;
};

/// Also checks that the options name an entry, if they must.
runtime::Pack open_verified(const RunOptions& options);

/// Reads `[NAME=]FILE` arguments, in the entry's order if unnamed, and checks their dtypes. An
/// input that is left out is an error, or made up if `invents`.
std::vector<Array> read_inputs(const kpack_context* context,
                               const std::vector<std::string>& arguments, bool invents);

/// One entry of a verified pack, with the device, threads and memory to run it on.
class Runner {
 public:
  explicit Runner(const RunOptions& options);

  runtime::Session& session() { return *session_; }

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
