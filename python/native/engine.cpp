#include "python/native/engine.h"

#include <pthread.h>

#include <algorithm>
#include <cstring>

#include "python/native/arrays.h"

namespace kpack::python {
namespace {

/// How many forks lie between the process that loaded this module and the present one.
unsigned fork_depth() {
  static unsigned depth = 0;
  [[maybe_unused]] static const int watching = pthread_atfork(nullptr, nullptr, [] { ++depth; });
  return depth;
}

/// Unlike the C++ API's queries, this gives -1 for a size that is not known yet.
kpack_tensor_info tensor_of(const runtime::Session& session, kpack_role role, uint32_t index,
                            kpack_sizing sizing) {
  kpack_tensor_info info = {};
  kpack_tensor(session.context(), role, index, sizing, &info, nullptr);
  return info;
}

/// The session must not have been resized yet.
std::vector<Engine::Port> describe(const runtime::Session& session, kpack_role role,
                                   uint32_t count) {
  const auto known = [](int64_t dim) { return dim >= 0 ? nb::cast(dim) : nb::none(); };
  std::vector<Engine::Port> ports(count);
  for (uint32_t i = 0; i < count; ++i) {
    const kpack_tensor_info actual = tensor_of(session, role, i, KPACK_ACTUAL);
    const kpack_tensor_info bound = tensor_of(session, role, i, KPACK_BOUND);
    // Names in Python source are interned too, so a dict then finds them by address.
    PyObject* name = text_of(actual.name).release().ptr();
    PyUnicode_InternInPlace(&name);
    ports[i].name = nb::steal(name);
    ports[i].dtype = numpy_dtype(actual.dtype);
    ports[i].quantization =
        role == KPACK_INPUT ? session.input_quantization(i) : session.output_quantization(i);
    for (uint32_t axis = 0; axis < actual.shape.rank; ++axis) {
      const char* symbol = kpack_dim_name(session.context(), role, i, axis);
      ports[i].dims.append(symbol != nullptr ? text_of(symbol) : known(actual.shape.dims[axis]));
      ports[i].bounds.append(known(bound.shape.dims[axis]));
    }
  }
  return ports;
}

std::string spelled(const runtime::Shape& shape) {
  std::string text;
  for (const int64_t dim : shape) text += (text.empty() ? "" : ", ") + std::to_string(dim);
  return '[' + text + ']';
}

}  // namespace

struct Engine::State {
  unsigned made_at = fork_depth();
  std::mutex mutex;
  std::shared_ptr<kpack_pool> pool;
  std::unique_ptr<runtime::Session> session;

  uint32_t seed = 0;

  std::vector<runtime::Shape> input_shapes;
  bool is_sized = false;  ///< The rest is for those shapes.
  std::vector<runtime::Shape> output_shapes;
  std::vector<runtime::Buffer> inputs;
  /// An output whose size depends on values has a buffer of its own, and is copied out.
  /// Any other is written straight into its array.
  std::vector<runtime::Buffer> outputs;
};

Engine::Engine(OpenPack pack, std::string entry, uint32_t threads, uint64_t max_memory)
    : pack_(std::move(pack)),
      entry_(std::move(entry)),
      threads_(threads),
      max_memory_(max_memory),
      state_(make_state()) {
  const runtime::Session& session = *state_->session;
  kept_ = session.state();
  inputs_ = describe(session, KPACK_INPUT, session.variant().input_count);
  outputs_ = describe(session, KPACK_OUTPUT, session.variant().output_count);
}

Engine::~Engine() { forget_state_of_parent(); }

std::unique_ptr<Engine::State> Engine::make_state() const {
  auto state = std::make_unique<State>();
  kpack_pool* pool = nullptr;
  if (kpack_error error; kpack_pool_create(threads_, &pool, &error) != KPACK_OK)
    throw runtime::Error(error);
  state->pool = {pool, kpack_pool_destroy};
  state->session = std::make_unique<runtime::Session>(
      pack_.pack, entry_, runtime::host_device(kpack_pool_executor(pool)));
  if (kept_.size > 0) state->session->bind_state(kept_);
  state->input_shapes.resize(state->session->variant().input_count);
  return state;
}

/// It is leaked: to destroy it would be to wait for threads that only the parent has.
void Engine::forget_state_of_parent() {
  if (state_ && state_->made_at != fork_depth()) std::ignore = state_.release();
}

/// Nobody waits for this lock while holding the GIL, so its holder can always get the GIL back.
std::unique_lock<std::mutex> Engine::lock() {
  forget_state_of_parent();
  if (!state_) state_ = make_state();
  std::unique_lock lock(state_->mutex, std::try_to_lock);
  if (!lock) {
    const WithoutGil waiting;
    lock.lock();
  }
  return lock;
}

void Engine::resize() {
  State& state = *state_;
  runtime::Session& session = *state.session;
  state.is_sized = false;
  try {
    session.resize(state.input_shapes);
  } catch (const runtime::Error& error) {
    std::string message = error.what();
    for (uint32_t i = 0; i < inputs_.size(); ++i) {
      message += "\n  input \"" +
                 std::string(tensor_of(session, KPACK_INPUT, i, KPACK_BOUND).name) +
                 "\" has the shape " + spelled(state.input_shapes[i]);
    }
    throw runtime::Error(error.status(), message);
  }
  session.set_max_memory(max_memory_);
  state.inputs.resize(inputs_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) state.inputs[i].size = session.input(i).bytes;
  state.outputs.assign(outputs_.size(), {});
  state.output_shapes.resize(outputs_.size());
  for (uint32_t i = 0; i < outputs_.size(); ++i) {
    const kpack_tensor_info bound = tensor_of(session, KPACK_OUTPUT, i, KPACK_BOUND);
    const kpack_shape actual = tensor_of(session, KPACK_OUTPUT, i, KPACK_ACTUAL).shape;
    state.output_shapes[i].assign(bound.shape.dims, bound.shape.dims + bound.shape.rank);
    const bool is_known =
        bound.bytes >= 0 &&
        std::ranges::equal(std::span(actual.dims, actual.rank), state.output_shapes[i]);
    const auto bytes = static_cast<size_t>(std::max<int64_t>(bound.bytes, 0));
    state.outputs[i] =
        is_known ? runtime::Buffer{nullptr, bytes} : session.device()->allocate(bytes);
  }
  state.is_sized = true;
}

// No Python code runs under the lock, since it could call this engine again.
bool Engine::run_locked(std::span<const nb::object> inputs, std::span<nb::object> outputs,
                        uint32_t seed) {
  const std::unique_lock turn = lock();
  State& state = *state_;
  state.inputs.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Elements elements = elements_of(inputs[i], inputs_[i].dtype);
    if (elements.data == nullptr) return false;
    state.inputs[i].data = elements.data;
    if (std::ranges::equal(elements.shape, state.input_shapes[i])) continue;
    state.is_sized = false;
    state.input_shapes[i].assign(elements.shape.begin(), elements.shape.end());
  }
  if (!state.is_sized) resize();

  for (size_t i = 0; i < outputs.size(); ++i) {
    if (state.outputs[i].owner) continue;
    outputs[i] = new_array(outputs_[i].dtype, state.output_shapes[i]);
    state.outputs[i].data = data_of(outputs[i]);
  }
  if (std::exchange(state.seed, seed) != seed) state.session->set_seed(seed);
  {
    const WithoutGil running;
    state.session->bind(state.inputs, state.outputs);
    state.session->run();
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!state.outputs[i].owner) continue;
    const runtime::TensorInfo actual = state.session->output(i);
    outputs[i] = new_array(outputs_[i].dtype, actual.shape);
    state.outputs[i] = state.session->output_buffer(i);
    std::memcpy(data_of(outputs[i]), state.outputs[i].data, actual.bytes);
  }
  return true;
}

nb::object Engine::run(nb::handle inputs, uint32_t seed) {
  if (!PyDict_CheckExact(inputs.ptr()) || PyDict_Size(inputs.ptr()) != std::ssize(inputs_))
    return nb::none();
  // These references keep the inputs alive, whatever other threads do to the dict.
  std::vector<nb::object> arrays(inputs_.size() + outputs_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) {
    arrays[i] = nb::borrow(PyDict_GetItem(inputs.ptr(), inputs_[i].name.ptr()));
    if (!arrays[i]) return nb::none();
  }
  const std::span outputs = std::span(arrays).subspan(inputs_.size());
  if (!run_locked(std::span(arrays).first(inputs_.size()), outputs, seed)) return nb::none();

  nb::object named = checked(PyDict_New());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (PyDict_SetItem(named.ptr(), outputs_[i].name.ptr(), outputs[i].ptr()) < 0)
      throw nb::python_error();
  }
  return named;
}

void Engine::check_shapes(std::vector<runtime::Shape> shapes) {
  if (shapes.size() != inputs_.size()) throw nb::value_error("expected a shape for each input");
  const std::unique_lock turn = lock();
  if (state_->is_sized && shapes == state_->input_shapes) return;
  state_->input_shapes = std::move(shapes);
  resize();
}

void Engine::reset() {
  const std::unique_lock turn = lock();
  state_->is_sized = false;
  state_->seed = 0;
  state_->outputs.clear();
  state_->session =
      std::make_unique<runtime::Session>(pack_.pack, entry_, state_->session->device());
  if (kept_.size == 0) return;
  state_->session->bind_state(kept_);
  state_->session->reset_state();
}

nb::object Engine::save_state() {
  nb::object saved = new_array(numpy_dtype(KPACK_UINT8), {static_cast<int64_t>(kept_.size)});
  const std::unique_lock turn = lock();
  if (kept_.size > 0) std::memcpy(data_of(saved), kept_.data, kept_.size);
  return saved;
}

void Engine::restore_state(nb::handle saved) {
  const nb::object bytes = numpy_dtype(KPACK_UINT8);
  const std::unique_lock turn = lock();
  const Elements elements = elements_of(saved, bytes);
  if (elements.data == nullptr || elements.shape.size() != 1 ||
      static_cast<size_t>(elements.shape[0]) != kept_.size) {
    throw runtime::Error(KPACK_INVALID_ARGUMENT, "expected the " + std::to_string(kept_.size) +
                                                     " bytes that save_state gives for this entry");
  }
  if (kept_.size > 0) std::memcpy(kept_.data, elements.data, kept_.size);
}

int64_t Engine::state_length() {
  const std::unique_lock turn = lock();
  return state_->session->state_length();
}

void Engine::cut_state(int64_t length) {
  const std::unique_lock turn = lock();
  state_->session->cut_state(length);
}

}  // namespace kpack::python
