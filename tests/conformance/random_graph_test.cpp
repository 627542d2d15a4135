#include <cmath>

#include "compiler/cli/execute/emulate.h"
#include "compiler/frontend/tensor_file.h"
#include "compiler/ir/evaluate.h"
#include "compiler/passes/graph/widen_halves.h"
#include "tests/catch.h"
#include "tests/conformance/random_model.h"

namespace kpack::test {
namespace {

/// KPACK_SEEDS=FIRST,COUNT searches further.
std::pair<uint32_t, uint32_t> seeds(uint32_t count) {
  const char* setting = std::getenv("KPACK_SEEDS");
  if (setting == nullptr) return {0, count};
  const std::string text = setting;
  const auto first = static_cast<uint32_t>(std::stoul(text));
  return {first, first + static_cast<uint32_t>(std::stoul(text.substr(text.find(',') + 1)))};
}

/// Neither fused, nor laid out, nor folded.
std::vector<Array> evaluate_plainly(const RandomModel& random) {
  const Graph graph = widen_halves(lower_models({random.model}, {})[0].graph);
  Evaluator evaluator;
  for (size_t i = 0; i < random.inputs.size(); ++i)
    evaluator.bind(graph.inputs[i], random.inputs[i]);
  std::vector<Array> outputs;
  outputs.reserve(graph.outputs.size());
  for (const Tensor& output : graph.outputs) outputs.push_back(evaluator.evaluate(output));
  return outputs;
}

void compare(const Array& actual, const Array& expected) {
  REQUIRE(actual.shape() == expected.shape());
  REQUIRE(actual.dtype() == expected.dtype());
  double largest = 1;
  for (const double value : values_of(expected))
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  const double tolerance =
      !is_float(actual.dtype()) ? 0 : largest * (is_half(actual.dtype()) ? 0x1p-7 : 1e-4);
  for (int64_t i = 0; i < actual.size(); ++i) {
    const double got = actual.real(i);
    const double wanted = expected.real(i);
    if (got == wanted || std::abs(got - wanted) <= tolerance ||
        (std::isnan(got) && std::isnan(wanted)))
      continue;
    FAIL_CHECK("element " << i << " is " << got << ", expected " << wanted);
    return;
  }
}

/// Every third one has special values. Winograd's method would spread those over a whole tile.
RandomModel random_model(uint32_t seed, CompileOptions& options) {
  RandomModel random(seed);
  options.avoids_winograd = seed % 3 == 1;
  if (options.avoids_winograd) random.add_special_values();
  return random;
}

/// The last of the models is the one that runs.
void test_random_graphs(uint32_t count,
                        const std::function<std::vector<Model>(const RandomModel&)>& models_of) {
  std::vector<Target> targets = runnable_targets();
  // The narrowest vectors fill at the smallest sizes, and so take most paths on small graphs.
  targets.insert(targets.end(), 2, targets.front());
  for (auto [seed, end] = seeds(count); seed < end; ++seed) {
    CompileOptions options;
    const RandomModel random = random_model(seed, options);
    options.targets = {targets[seed % targets.size()]};
    // With tiny caches, a small graph takes the paths of a large one: bands, chunks and copies.
    // With next to none, its results bypass the cache too, into buffers of every alignment.
    if (const size_t mode = seed / targets.size() % 5; mode >= 2) {
      options.targets[0].l1_bytes = 256;
      options.targets[0].l2_bytes = mode < 4 ? 8 << 10 : 16;
    }
    INFO(options.targets[0].name << ", " << random.text());
    CHECK_NOTHROW([&] {
      const std::vector<Array> expected = evaluate_plainly(random);
      const std::vector<Model> models = models_of(random);
      const LoadedPack pack(pack_of(lower_models(models), options), models.back().name.c_str());
      const BoundRun run(pack.variant(), random.inputs);
      run.run();  // The second run meets what the first left in the arena.
      for (size_t i = 0; const Array& output : run.run()) compare(output, expected[i++]);
    }());
  }
}

}  // namespace

TEST_CASE("generated code agrees with the evaluator on random graphs") {
  test_random_graphs(150, [](const RandomModel& random) { return std::vector{random.model}; });
}

TEST_CASE("generated code agrees with the evaluator on random graphs with symbolic dims") {
  test_random_graphs(
      150, [](const RandomModel& random) { return std::vector{random.with_symbolic_dims()}; });
}

TEST_CASE("generated code agrees with the evaluator on random graphs beside a smaller entry") {
  test_random_graphs(60, [](const RandomModel& random) {
    std::vector models = {random.with_bounded_dims(0.5), random.with_bounded_dims(1)};
    try {
      lower_models({models[0]});
    } catch (const Error&) {
      models.erase(models.begin());  // A constant operand fixes one of its dims.
    }
    return models;
  });
}

TEST_CASE("generated code agrees with the evaluator on emulated boards") {
  const std::vector<std::string> targets = {"cortex-m4",      "cortex-m55",    "rv32imac",
                                            "aarch64",        "cortex-m0plus", "rv64gcv",
                                            "aarch64+dotprod"};
  for (auto [seed, end] = seeds(84); seed < end; ++seed) {
    CompileOptions options;
    const RandomModel random = random_model(seed, options);
    options.targets = {find_target(targets[seed % targets.size()]).value()};
    INFO(options.targets[0].name << ", " << random.text());
    CHECK_NOTHROW([&] {
      // The entry's name comes before the pack in the board's memory, so this moves the pack.
      Model model = seed % 2 == 0 ? random.model : random.with_symbolic_dims();
      model.name.resize(size_t{64} * (seed % 67 + 1), '_');
      const ScratchFolder folder;
      cli::RunOptions run;
      run.pack = folder.path("pack");
      write_file(run.pack, pack_of(lower_models({model}), options).finish());
      for (const Array& input : random.inputs)
        run.inputs.push_back(folder.write(std::to_string(run.inputs.size()), encode_npy(input)));
      const std::vector<Array> expected = evaluate_plainly(random);
      try {
        for (size_t i = 0; const auto& [name, output] : cli::emulate(run, false).outputs)
          compare(output, expected[i++]);
      } catch (const Error& error) {
        // Only a fault of the emulator's own may keep a graph from running.
        CHECK_THAT(error.what(), mentions("newer QEMU"));
      }
    }());
  }
}

}  // namespace kpack::test
