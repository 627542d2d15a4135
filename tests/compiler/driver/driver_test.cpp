#include "compiler/driver/driver.h"

#include <fmt/format.h>

#include <atomic>

#include "packer/support/threads.h"
#include "tests/catch.h"

namespace kpack::test {
namespace {

constexpr std::string_view layers = R"(
op Layer(x: float32[M, K], w: float32[K, N]) -> (y: float32[M, N]) {
  y[m, n] = max(sum(k < K: x[m, k] * w[k, n]), 0)
}
op Squash(x: float32[N]) -> (y: float32[N]) { y[n] = tanh(x[n]) }
)";

std::string bytes_for(const Request& request) {
  std::string all;
  Compiled<PackWriter> pack = compile(request);
  for (const Bytes part : pack.product.finish())
    all.append(reinterpret_cast<const char*>(part.data()), part.size());
  return all;
}

Request request_for(const ScratchFolder& folder) {
  Request request;
  request.inputs = {folder.write("layers.kop", layers)};
  request.targets = {"x86-64-v3", "cortex-m4"};
  return request;
}

}  // namespace

TEST_CASE("compiles that run at once on tiny stacks give the pack of one that runs alone") {
  const ScratchFolder folder;
  const Request request = request_for(folder);
  const std::string alone = bytes_for(request);
  std::atomic<int> equal = 0;
  run_on_threads(3, 128 << 10, [&] { equal += bytes_for(request) == alone ? 1 : 0; });
  CHECK(equal == 3);
}

TEST_CASE("the driver tells a bad request from a bad file, and reports the files that it read") {
  const ScratchFolder folder;
  Request request = request_for(folder);
  CHECK(compile(request).files_read == request.inputs);
  request.targets = {"z80"};
  CHECK_THROWS_AS(compile(request), BadRequest);
  request.targets = {"native"};
  request.inputs = {folder.path("absent.onnx")};
  CHECK_THROWS_WITH(compile(request), mentions("absent.onnx"));
}

}  // namespace kpack::test
