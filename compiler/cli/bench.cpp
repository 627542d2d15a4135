#include <algorithm>
#include <chrono>
#include <map>
#include <nlohmann/json.hpp>

#include "compiler/cli/execute/emulate.h"
#include "compiler/cli/execute/peaks.h"
#include "compiler/cli/run_options.h"

#include "kpack/tasks.h"
#include "packer/support/error.h"

namespace kpack::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::ordered_json;

struct Arguments : RunOptions {
  double seconds = 0.5;
  bool profile = false;
  bool json = false;
};

double microseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

/// Short actions are timed in batches, so that reading the clock does not count.
double median_microseconds(double seconds, const std::function<void()>& action) {
  const auto time = [&](int count) {
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < count; ++i) action();
    return microseconds_since(start) / count;
  };
  time(1);
  const int batch = static_cast<int>(std::clamp(50 / time(1), 1.0, 1000.0));
  std::vector<double> samples;
  for (const Clock::time_point start = Clock::now();
       samples.size() < 5 || microseconds_since(start) < seconds * 1e6;)
    samples.push_back(time(batch));
  return median(samples);
}

/// Passes tasks on, and adds up the time and the launches of each kernel.
class TimingQueue : public runtime::Queue {
 public:
  explicit TimingQueue(const runtime::Session& session)
      : times(session.variant().kernel_count),
        launches(times.size()),
        queue_(session.device()->make_queue()) {}

  void execute(const kpack_task& task) override {
    const Clock::time_point start = Clock::now();
    queue_->execute(task);
    queue_->finish();
    if (task.kind != KPACK_TASK_LAUNCH) return;
    const uint32_t kernel = reinterpret_cast<const kpack_launch_task&>(task).kernel;
    times[kernel] += microseconds_since(start);
    ++launches[kernel];
  }
  std::shared_ptr<void> record() override { return nullptr; }
  void wait(const std::shared_ptr<void>&) override {}
  void finish() override {}

  std::vector<double> times;
  std::vector<double> launches;

 private:
  std::unique_ptr<runtime::Queue> queue_;
};

/// A kernel is held against whichever limit it comes nearer: arithmetic, or copying its tensors.
Json profile(runtime::Session& session, const Arguments& arguments, double peak) {
  std::vector<std::vector<double>> samples(session.variant().kernel_count);
  std::vector<double> launches;
  median_microseconds(arguments.seconds, [&] {
    TimingQueue queue(session);
    session.run(queue);
    for (size_t i = 0; const double time : queue.times) samples[i++].push_back(time);
    launches = queue.launches;
  });
  Json kernels = Json::array();
  std::map<int64_t, double> copy_rates;
  for (uint32_t i = 0; i < samples.size(); ++i) {
    kpack_kernel_info kernel = {};
    kpack_kernel(session.context(), i, KPACK_BOUND, &kernel, nullptr);
    int64_t bytes = 0;
    for (const kpack_role role : {KPACK_INPUT, KPACK_OUTPUT}) {
      kpack_tensor_info tensor = {};
      for (uint32_t k = 0; kpack_kernel_tensor(session.context(), i, role, k, KPACK_BOUND, &tensor,
                                               nullptr) == KPACK_OK;
           ++k)
        bytes += tensor.bytes;
    }
    const double time = median(samples[i]);
    const auto rate = [&](int64_t count) {
      return time > 0 ? launches[i] * static_cast<double>(count) / time / 1e3 : 0;
    };
    double& copy_rate = copy_rates[bytes];
    if (copy_rate == 0) copy_rate = peak_gb_per_s(static_cast<size_t>(bytes), arguments.threads);
    kernels.push_back(
        {{"name", kernel.name},
         {"median_us", time},
         {"gflop_per_s", rate(kernel.operations)},
         {"gb_per_s", rate(bytes)},
         {"memcpy_gb_per_s", copy_rate},
         {"share_of_peak", std::max(rate(kernel.operations) / peak, rate(bytes) / copy_rate)}});
  }
  return kernels;
}

void print(const Json& report) {
  if (report.contains("instructions")) {
    for (const char* key : {"instructions", "stack_bytes", "context_bytes", "firmware_bytes"})
      fmt::print("{:15}{:10}\n", key, report[key].get<int64_t>());
    return;
  }
  fmt::print("run     {:10.2f} us\nload    {:10.2f} us\nresize  {:10.2f} us\n",
             report["median_us"].get<double>(), report["load_us"].get<double>(),
             report["resize_us"].get<double>());
  if (!report.contains("kernels")) return;
  fmt::print("peak    {:10.1f} GFLOP/s\n", report["peak_gflop_per_s"].get<double>());
  fmt::print("\n{:>10} {:>6} {:>8} {:>7} {:>8}  kernel\n", "us", "share", "GFLOP/s", "GB/s",
             "of peak");
  for (const Json& kernel : report["kernels"]) {
    const auto time = kernel["median_us"].get<double>();
    fmt::print("{:10.2f} {:5.1f}% {:8.1f} {:7.1f} {:7.0f}%  {}\n", time,
               100 * time / report["median_us"].get<double>(), kernel["gflop_per_s"].get<double>(),
               kernel["gb_per_s"].get<double>(), 100 * kernel["share_of_peak"].get<double>(),
               kernel["name"].get<std::string>());
  }
}

Json measure_emulated(const Arguments& arguments) {
  const Emulation run = emulate(arguments, true);
  return {{"target", run.target},
          {"instructions", run.instructions},
          {"stack_bytes", run.stack_bytes},
          {"context_bytes", run.context_bytes},
          {"firmware_bytes", run.firmware_bytes}};
}

Json measure(const Arguments& arguments) {
  if (arguments.emulates) return measure_emulated(arguments);
  Runner runner(arguments);
  runtime::Session& session = runner.session();
  runner.bind(read_inputs(session.context(), arguments.inputs, true));
  std::vector<kpack_shape> shapes(session.variant().input_count);
  for (uint32_t i = 0; i < shapes.size(); ++i) {
    kpack_tensor_info info = {};
    kpack_tensor(session.context(), KPACK_INPUT, i, KPACK_ACTUAL, &info, nullptr);
    shapes[i] = info.shape;
  }

  std::vector<double> loads;
  while (loads.size() < 21) {
    const Clock::time_point start = Clock::now();
    const runtime::Session ready(runtime::Pack(arguments.pack), arguments.entry, session.device());
    loads.push_back(microseconds_since(start));
  }
  Json report = {{"target", session.variant().target}, {"threads", arguments.threads}};
  report["median_us"] = median_microseconds(arguments.seconds, [&] { session.run(); });
  report["load_us"] = median(loads);
  report["resize_us"] = median_microseconds(arguments.seconds / 100, [&] {
    kpack_resize(session.context(), shapes.data(), session.variant().input_count, nullptr);
  });
  if (arguments.profile) {
    const double peak = peak_gflop_per_s(arguments.threads);
    report["peak_gflop_per_s"] = peak;
    report["kernels"] = profile(session, arguments, peak);
  }
  return report;
}

}  // namespace

void add_bench(CLI::App& program) {
  const auto arguments = std::make_shared<Arguments>();
  CLI::App& command =
      *program.add_subcommand("bench", "Time one entry; inputs left out are made up");
  add_run_options(command, *arguments);
  command.add_option("--seconds", arguments->seconds, "How long to measure")
      ->check(CLI::PositiveNumber);
  command.add_flag("--profile", arguments->profile, "Time each kernel too");
  command.add_flag("--json", arguments->json, "Print JSON");
  command.callback([arguments] {
    const Json report = about(arguments->pack, [&] { return measure(*arguments); });
    if (arguments->json) {
      fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
    } else {
      print(report);
    }
  });
}

}  // namespace kpack::cli
