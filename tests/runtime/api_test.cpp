// KernelMod, SingleOp and external kernels.
#include <fmt/core.h>

#include <future>

#include "compiler/frontend/singleop.h"
#include "kpack/external.h"
#include "kpack/kernel_mod.hpp"
#include "kpack/single_op.hpp"
#include "tests/catch.h"
#include "tests/loaded_pack.h"

namespace kpack::test {
namespace {

using runtime::Buffer;

/// Muls of a vector by `value`. A length of -1 stands for 1 to 8.
LoadedPack scaling(int length, double value, const Placement& placement = {}) {
  const std::string tensor =
      fmt::format(R"([{{"format": "ND", "type": "float", "shape": [{}], "shape_range": [{}]}}])",
                  length, length < 0 ? "[1, 8]" : "");
  const std::string json =
      fmt::format(R"([{{"op": "Muls", "name": "n{}", "input_desc": {}, "output_desc": {},
      "attr": [{{"name": "value", "type": "float", "value": {}}}]}}])",
                  length, tensor, tensor, value);
  return LoadedPack(lower_models(read_singleop(json, {}), {}, placement)[0]);
}

runtime::OpDesc muls(int64_t length, double value) {
  return {"Muls",
          {{KPACK_FLOAT32, {length}}},
          {{KPACK_FLOAT32, {length}}},
          {{"value", {.reals = {value}}}}};
}

std::vector<float> floats(const Buffer& buffer) {
  const std::span values(static_cast<float*>(buffer.data), buffer.size / sizeof(float));
  return {values.begin(), values.end()};
}

}  // namespace

TEST_CASE("a KernelMod lists its sizes, makes a task and refuses a short buffer") {
  const LoadedPack pack = scaling(2, 3);
  const runtime::KernelMod kernel(pack.pack());
  CHECK(kernel.input_sizes() == std::vector<size_t>{8});
  CHECK(kernel.gen_parameters() == std::vector<size_t>{0, 0});
  const Buffer y = Buffer::of<float>({0, 0});
  const runtime::TaskList list = kernel.gen_task({Buffer::of<float>({1, 2})}, {}, {y}, 5);
  REQUIRE(list.tasks().size() == 1);
  CHECK(list.tasks()[0]->stream == 5);
  REQUIRE(kpack_execute(list.tasks()[0], nullptr, nullptr) == KPACK_OK);
  CHECK(floats(y) == std::vector<float>{3, 6});
  runtime::Stream stream;
  CHECK_THROWS_WITH(kernel.launch({y}, {}, {Buffer::of<float>({0})}, stream),
                    "buffer 1 has 4 bytes, but needs 8");
}

TEST_CASE("a static op is matched before a range, and a miss names the field that differs") {
  const LoadedPack ranged = scaling(-1, 3);
  const LoadedPack fixed = scaling(2, 3);
  const std::vector<runtime::Pack> packs = {ranged.pack(), fixed.pack()};
  const auto found_in = [&](int64_t length) {
    return runtime::OpHandle(packs, muls(length, 3)).session().variant().bytes;
  };
  CHECK(found_in(2) == fixed.variant().bytes);
  CHECK(found_in(8) == ranged.variant().bytes);
  CHECK_THROWS_WITH(
      runtime::OpHandle(packs, muls(5, 4)),
      "no compiled Muls matches; the nearest is \"n-1\", where attribute value is [3], not [4]");
  CHECK_THROWS_WITH(runtime::OpHandle({ranged.pack()}, muls(9, 3)),
                    mentions("input 0 shape's dim 0 is 1..8, not 9"));
  CHECK_THROWS_WITH(runtime::OpHandle(packs, {"Adds"}),
                    mentions("no loaded pack has an op of type \"Adds\""));
}

TEST_CASE("a SingleOp shares its buffers until the stream is done with them") {
  const LoadedPack pack = scaling(-1, 3);
  const auto stream = std::make_shared<runtime::Stream>();
  std::promise<void> gate;
  stream->enqueue([&](runtime::Queue&) { gate.get_future().wait(); });
  runtime::SingleOp op({pack.pack()});
  std::weak_ptr<void> input;
  {
    const Buffer x = Buffer::of<float>({1, 2, 3});
    input = x.owner;
    op.set_op_type("Muls")
        .set_input_descs(muls(3, 3).inputs)
        .set_output_descs(muls(3, 3).outputs)
        .set_attribute("value", {.reals = {3}});
    op.set_stream(stream).set_inputs({x}).create_handle().run();
    op.set_inputs({});
  }
  CHECK(!input.expired());
  gate.set_value();
  CHECK(floats(op.output_data(0)) == std::vector<float>{3, 6, 9});
  CHECK(input.expired());
}

TEST_CASE("a SingleOp tells what it was told") {
  const auto stream = std::make_shared<runtime::Stream>();
  const runtime::OpDesc told = muls(3, 2);
  runtime::SingleOp op({});
  CHECK(op.stream()->mode() == runtime::Stream::Mode::immediate);
  op.set_op_type("Muls").set_input_descs(told.inputs).set_output_descs({});
  op.set_attribute("value", {.reals = {2}}).set_stream(stream).set_inputs({Buffer::of<float>({7})});
  CHECK(op.op_type() == "Muls");
  CHECK((op.input_descs() == told.inputs && op.output_descs().empty()));
  CHECK((op.attributes() == told.attributes));
  CHECK(op.stream() == stream);
  CHECK(floats(op.inputs().at(0)) == std::vector<float>{7});
}

TEST_CASE("a Session shares a buffer until another is bound in its place") {
  const LoadedPack pack = scaling(2, 3);
  runtime::Session session(pack.pack());
  const std::vector<Buffer> outputs = session.allocate_outputs();
  const auto bind_new = [&](std::vector<float> values) {
    const Buffer x = Buffer::of(std::move(values));
    session.bind({&x, 1}, outputs);
    return std::weak_ptr(x.owner);
  };
  const std::weak_ptr<void> first = bind_new({1, 2});
  CHECK_THROWS_WITH(bind_new({1}), mentions("needs 8"));
  REQUIRE(!first.expired());
  session.run();
  CHECK(floats(outputs[0]) == std::vector<float>{3, 6});
  CHECK(outputs[0].owner.use_count() == 2);
  CHECK(!bind_new({3, 4}).expired());
  CHECK(first.expired());
}

TEST_CASE("what an external kernel throws reaches the caller") {
  struct Broken : runtime::Kernel {
    void execute() override {
      throw std::range_error(type() + " of " + std::to_string(inputs()[0].info.shape[0]));
    }
  };
  const LoadedPack pack = scaling(-1, 3, {{"Muls"}, {}, false});
  runtime::KernelRegistry kernels;
  kernels.add<Broken>("Muls", {KPACK_FLOAT16});
  CHECK_THROWS_WITH(runtime::Session(pack.pack(), "", runtime::host_device(), kernels),
                    mentions("Muls(float32)"));
  kernels.add<Broken>("Muls", {KPACK_FLOAT32});
  const Buffer x = Buffer::of<float>({1, 2});
  runtime::Stream stream;
  runtime::OpHandle({pack.pack()}, muls(2, 3), stream.device(), kernels)
      .launch({&x, 1}, {&x, 1}, stream);
  CHECK_THROWS_WITH(stream.synchronize(), "Muls of 2");
}

TEST_CASE("firmware implements an external op through C callbacks") {
  const LoadedPack pack = scaling(1, 3, {{"Muls"}, {}, false});
  const BoundRun run(pack.variant(), {Array::of<double>(DType::float32, {7})});
  CHECK_THROWS_WITH(run.run(), mentions("\"Muls\" has no implementation"));
  float factor = 0;
  const kpack_dtype dtypes[] = {KPACK_FLOAT32};
  const kpack_external external = {
      "Muls",
      dtypes,
      1,
      &factor,
      [](void* self, const kpack_context* context, uint32_t kernel) {
        kpack_attribute value;
        if (kpack_kernel_attribute(context, kernel, 0, &value) != KPACK_OK) return 1;
        *static_cast<float*>(self) = static_cast<float>(value.reals[0]);
        return 0;
      },
      nullptr,
      [](void* self, const kpack_launch_task* launch) {
        void* const* addresses = kpack_launch_addresses(launch);
        *static_cast<float*>(addresses[1]) =
            *static_cast<float*>(addresses[0]) * *static_cast<float*>(self);
        return 0;
      }};
  REQUIRE(kpack_bind_externals(run.context(), &external, 1, nullptr) == KPACK_OK);
  CHECK(values_of(run.run()[0]) == std::vector<double>{21});
}

}  // namespace kpack::test
