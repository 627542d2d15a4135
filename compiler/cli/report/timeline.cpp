#include "compiler/cli/report/timeline.h"

#include <algorithm>
#include <map>

namespace kpack::cli {
namespace {

// In pixels. A timeline with too many steps for `usual_width` grows, and scrolls.
constexpr double margin = 84;
constexpr double usual_width = 960;
constexpr double narrowest_step = 5;
constexpr double widest_step = 160;
constexpr double lane_height = 36;
constexpr double axis_height = 30;
constexpr double arena_height = 220;
constexpr double letter_width = 6.8;

bool fits(const std::string& text, double width) { return text.size() * letter_width + 2 <= width; }

struct Task {
  const Json* fields;
  size_t stream;
};

class Timeline {
 public:
  explicit Timeline(const Json& variant) : variant_(variant) {
    for (size_t stream = 0; stream < variant["streams"].size(); ++stream) {
      for (const Json& task : variant["streams"][stream]["tasks"])
        tasks_[task["step"]] = {&task, stream};
    }
    steps_ = tasks_.empty() ? 1 : tasks_.rbegin()->first + 1;
    step_width_ = std::clamp(usual_width / steps_, narrowest_step, widest_step);
    arena_top_ = variant["streams"].size() * lane_height + axis_height;
  }

  Markup draw() const {
    const bool has_arena = !variant_["arena_blocks"].empty();
    const double height = arena_top_ + (has_arena ? arena_height + 8 : 0);
    Markup shapes = lanes();
    if (has_arena) shapes += arena();
    shapes += axis(height);
    Markup events;
    for (const auto& [step, task] : tasks_)
      (task.fields->contains("event") ? events : shapes) += mark(step, task);
    shapes += arrows();
    shapes += events;
    return Markup(
        R"(<svg width="{:.0f}" height="{:.0f}" role="img" aria-label="Timeline">{}</svg>)",
        x_of(steps_) + 8, height, shapes);
  }

 private:
  double x_of(size_t step) const { return margin + step * step_width_; }
  double middle_of(size_t step) const { return x_of(step) + step_width_ / 2; }
  static double y_of(size_t stream) { return (stream + 0.5) * lane_height; }

  std::string title_of(size_t step) const {
    const auto found = tasks_.find(step);
    if (found == tasks_.end()) return "";
    const Json& task = *found->second.fields;
    return fmt::format("step {}: {} {}", step, text_of(task["kind"]), task_text(task));
  }

  /// A line across the chart, with its label in the margin.
  Markup rule(double y, const std::string& label) const {
    return Markup(R"(<path class="rule" d="M{0} {1:.1f}H{2:.1f}"/>)"
                  R"(<text class="side" x="{3}" y="{1:.1f}">{4}</text>)",
                  margin, y, x_of(steps_), margin - 8, label);
  }

  /// Nothing, unless the text fits the width.
  static Markup label(double x, double y, double width, const std::string& text) {
    if (!fits(text, width)) return {};
    return Markup(R"(<text class="label" x="{:.1f}" y="{:.1f}">{}</text>)", x + width / 2, y, text);
  }

  Markup lanes() const {
    Markup shapes;
    for (size_t stream = 0; stream < variant_["streams"].size(); ++stream)
      shapes += rule(y_of(stream), fmt::format("stream {}", stream));
    return shapes;
  }

  /// Step numbers, and a line where each phase begins.
  Markup axis(double height) const {
    const double y = arena_top_ - axis_height / 2;
    Markup shapes(R"(<text class="side" x="{}" y="{}">step</text>)", margin - 8, y);
    const size_t stride = step_width_ >= 28 ? 1 : step_width_ >= 9 ? 5 : 10;
    Json phase = tasks_.empty() ? Json() : (*tasks_.begin()->second.fields)["phase"];
    for (const auto& [step, task] : tasks_) {
      if (step % stride == 0)
        shapes += Markup(R"(<text x="{:.1f}" y="{}">{}</text>)", middle_of(step), y, step);
      if ((*task.fields)["phase"] == phase) continue;
      phase = (*task.fields)["phase"];
      shapes += Markup(R"(<path class="phase" d="M{:.1f} 0V{}"/>)", x_of(step), height);
    }
    return shapes;
  }

  /// A kernel's number in the page's table, and its op if there is room.
  std::string caption_of(const Json& task) const {
    if (!task.contains("kernel")) return "";
    const std::string number = text_of(task["kernel"]);
    const std::string name = task_text(task);
    const std::string both = number + ' ' + name.substr(0, name.find(' '));
    return fits(both, step_width_) ? both : number;
  }

  Markup mark(size_t step, const Task& task) const {
    const std::string kind = (*task.fields)["kind"];
    const double y = y_of(task.stream);
    if (task.fields->contains("event")) {
      return Markup(
          R"(<circle class="{}" cx="{:.1f}" cy="{}" r="{:.1f}"><title>{}</title></circle>)", kind,
          middle_of(step), y, std::min(5.0, step_width_ / 2), title_of(step));
    }
    return Markup(R"(<rect class="{}" x="{:.1f}" y="{}" width="{:.1f}" height="24" rx="2">)"
                  "<title>{}</title></rect>{}",
                  kind, x_of(step) + 0.5, y - 12, step_width_ - 1, title_of(step),
                  label(x_of(step), y, step_width_, caption_of(*task.fields)));
  }

  /// From each event's record to its waits.
  Markup arrows() const {
    Markup shapes;
    std::map<Json, size_t> records;
    for (const auto& [step, task] : tasks_) {
      const Json& fields = *task.fields;
      if (fields["kind"] == "event_record") records[fields["event"]] = step;
      if (fields["kind"] != "event_wait" || !records.contains(fields["event"])) continue;
      const size_t record = records[fields["event"]];
      const double from = y_of(tasks_.at(record).stream);
      const double to = y_of(task.stream);
      shapes +=
          Markup(R"(<path class="arrow" d="M{0:.1f} {1}C{0:.1f} {2} {3:.1f} {2} {3:.1f} {4}"/>)",
                 middle_of(record), from, (from + to) / 2, middle_of(step), to);
    }
    return shapes;
  }

  Markup arena() const {
    const int64_t size = variant_["arena_bytes"];
    const auto y_at = [&](int64_t offset) {
      return arena_top_ + arena_height * (size - offset) / size;
    };
    Markup shapes;
    for (const int64_t offset : {int64_t{0}, size / 2, size})
      shapes += rule(y_at(offset), fmt::format("{} B", offset));
    for (const Json& block : variant_["arena_blocks"]) {
      const int64_t offset = block["offset"];
      const int64_t bytes = block["bytes"];
      const size_t first = block["first_step"];
      const size_t last = block["last_step"];
      const double top = y_at(offset + bytes);
      const double height = std::max(y_at(offset) - top, 1.5);
      const double width = x_of(last + 1) - x_of(first);
      shapes +=
          Markup(R"(<rect class="block" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}">)"
                 "<title>{} bytes at offset {}\nfrom {}\nuntil {}</title></rect>",
                 x_of(first), top, width, height, bytes, offset, title_of(first), title_of(last));
      if (height >= 14)
        shapes += label(x_of(first), top + height / 2, width, std::to_string(bytes));
    }
    return shapes;
  }

  const Json& variant_;
  std::map<size_t, Task> tasks_;  ///< By step.
  size_t steps_;
  double step_width_;
  double arena_top_;
};

}  // namespace

Markup draw_timeline(const Json& variant) { return Timeline(variant).draw(); }

}  // namespace kpack::cli
