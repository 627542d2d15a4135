#include <algorithm>
#include <random>
#include <set>

#include "tests/catch.h"
#include "tests/conformance/random_model.h"

namespace kpack::test {
namespace {

using runtime::Queue;
using runtime::Stream;

/// Runs a phase with one stream always as far ahead as the events let it be, and the others at
/// random.
void run_adversarially(const runtime::Session& session, uint32_t favourite, std::mt19937& random) {
  std::vector<runtime::TaskList> lists;
  std::vector<std::vector<const kpack_task*>> pending;
  for (uint32_t stream = 0; stream < session.variant().stream_count; ++stream) {
    std::ranges::reverse(pending.emplace_back(lists.emplace_back(session.tasks(stream)).tasks()));
  }
  std::set<uint32_t> recorded;
  const auto event_of = [](const kpack_task* task) {
    return reinterpret_cast<const kpack_event_task*>(task)->event;
  };
  while (std::ranges::any_of(pending, [](const auto& tasks) { return !tasks.empty(); })) {
    std::vector<uint32_t> ready;
    for (uint32_t i = 0; i < pending.size(); ++i) {
      if (!pending[i].empty() && (pending[i].back()->kind != KPACK_TASK_EVENT_WAIT ||
                                  recorded.contains(event_of(pending[i].back()))))
        ready.push_back(i);
    }
    REQUIRE(!ready.empty());  // Otherwise it is a deadlock.
    auto& tasks =
        pending[std::ranges::count(ready, favourite) > 0 ? favourite
                                                         : ready[random() % ready.size()]];
    if (tasks.back()->kind == KPACK_TASK_EVENT_RECORD) recorded.insert(event_of(tasks.back()));
    if (kpack_execute(tasks.back(), nullptr, nullptr) != KPACK_OK) FAIL("a task failed");
    tasks.pop_back();
  }
}

}  // namespace

TEST_CASE("random graphs give the serial result in any order that their events allow") {
  std::mt19937 random(1);
  uint32_t events = 0;
  for (uint32_t seed = 0; seed < 40; ++seed) {
    const RandomModel model(seed, 14);
    INFO(model.text());
    CompileOptions options;
    options.streams = 2 + seed % 3;
    const LoadedPack pack(model.model, options);
    events += pack.variant().event_count;
    const std::vector<Array> expected = BoundRun(pack.variant(), model.inputs).run();

    std::vector<runtime::Buffer> inputs;
    inputs.reserve(model.inputs.size());
    for (const Array& input : model.inputs)
      inputs.push_back({input.bytes().data(), input.bytes().size()});
    for (uint32_t favourite = 0; favourite <= options.streams + 1; ++favourite) {
      runtime::Session session(pack.pack());
      const std::vector<runtime::Buffer> outputs = session.allocate_outputs();
      session.bind(inputs, outputs);
      if (favourite > options.streams) {
        session.run();
      } else {
        REQUIRE(kpack_begin(session.context(), nullptr) == KPACK_OK);
        run_adversarially(session, favourite, random);
      }
      for (size_t i = 0; i < outputs.size(); ++i) {
        CHECK(std::ranges::equal(expected[i].bytes(),
                                 Bytes(static_cast<std::byte*>(outputs[i].data), outputs[i].size)));
      }
    }
  }
  CHECK(events > 20);
}

TEST_CASE("the stated room for a stream's tasks is enough, and no more") {
  for (uint32_t seed = 0; seed < 4; ++seed) {
    const RandomModel model(seed, 14);
    CompileOptions options;
    options.streams = 2;
    const LoadedPack pack(model.model, options);
    const BoundRun run(pack.variant(), model.inputs);
    for (const uint32_t stream : {0U, 1U, KPACK_ALL_STREAMS}) {
      const Fenced tasks(kpack_generate_size(run.context(), stream));
      REQUIRE(kpack_begin(run.context(), nullptr) == KPACK_OK);
      uint32_t cursor = 0;
      size_t used = 0;
      CHECK(kpack_generate(run.context(), stream, &cursor, tasks.data(), tasks.size(), &used,
                           nullptr) == KPACK_OK);
      CHECK(used == tasks.size());
    }
  }
}

TEST_CASE("a failure reaches the caller, and leaves no other stream waiting") {
  Stream first;
  Stream second;
  bool ran = false;
  first.enqueue([](Queue&) { throw runtime::Error(KPACK_KERNEL_FAILED, "broken"); });
  second.wait(first.record());
  second.enqueue([&](Queue&) { ran = true; });
  CHECK_THROWS_WITH(second.synchronize(), "broken");
  CHECK_THROWS_WITH(first.synchronize(), "broken");
  CHECK(!ran);
  second.enqueue([&](Queue&) { ran = true; });
  second.synchronize();
  CHECK(ran);
}

}  // namespace kpack::test
