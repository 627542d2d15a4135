// kpack._compiler: `kpack compile`, inside this process. The compiler itself, with LLVM, is in a
// library that the package's program shares.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>
#include <pthread.h>

#include <atomic>
#include <future>
#include <shared_mutex>

#include "compiler/cli/compile.h"
#include "python/native/interpreter.h"

namespace kpack::python {
namespace {

/// Short enough that Ctrl-C seems to act at once.
constexpr std::chrono::milliseconds signal_period(50);

/// Each compile shares this lock, and a fork takes it whole. A child would otherwise find LLVM's
/// locks held by threads that it does not have.
std::shared_mutex compiling;

void make_forks_wait() {
  pthread_atfork([] { compiling.lock(); }, [] { compiling.unlock(); },
                 [] { new (&compiling) std::shared_mutex; });
}

/// An exit destroys LLVM's globals. So it stops the compiles of daemon threads, waits for them, and
/// keeps the lock.
std::atomic<bool> is_exiting = false;

void make_exit_wait() {
  Py_AtExit([] {
    is_exiting = true;
    compiling.lock();
  });
}

/// Runs Python's signal handlers meanwhile. If one raises, the work is asked to stop, and the
/// handler's exception is thrown when it has.
void wait_for(std::future<void> work, std::atomic<bool>& is_stopped) {
  for (bool is_done = false; !is_done;) {
    if (!is_stopped && PyErr_CheckSignals() != 0) is_stopped = true;
    const WithoutGil waiting;
    is_done = work.wait_for(signal_period) == std::future_status::ready;
  }
  if (is_stopped) throw nb::python_error();
  work.get();
}

/// Gives the compiler's notes.
nb::list compile(const std::vector<nb::bytes>& arguments,
                 const std::vector<std::pair<nb::bytes, nb::bytes>>& files,
                 const nb::bytes& program) {
  std::vector<std::string> words;
  for (const nb::bytes& argument : arguments) words.push_back(string_of(argument));
  std::vector<std::string> notes;
  std::atomic<bool> is_stopped = false;
  cli::Caller caller;
  for (const auto& [name, bytes] : files)
    caller.files_in_memory[string_of(name)] = {bytes.c_str(), bytes.size()};
  caller.program = string_of(program);
  caller.on_note = [&](const std::string& note) { notes.push_back(note); };
  caller.on_progress = [&](size_t, size_t) {
    if (is_stopped || is_exiting) throw std::runtime_error("interrupted");
  };

  try {
    wait_for(std::async(std::launch::async,
                        [&] {
                          const std::shared_lock lock(compiling);
                          cli::run_compile(words, caller);
                        }),
             is_stopped);
  } catch (const std::invalid_argument& error) {
    set_error("ArgumentError", error.what());
    throw nb::python_error();
  } catch (const std::runtime_error& error) {
    set_error("Error", error.what());
    throw nb::python_error();
  }
  nb::list texts;
  for (const std::string& note : notes) texts.append(text_of(note, "backslashreplace"));
  return texts;
}

}  // namespace
}  // namespace kpack::python

NB_MODULE(_compiler, module) {
  kpack::python::make_forks_wait();
  kpack::python::make_exit_wait();
  module.def("compile", kpack::python::compile);
}
