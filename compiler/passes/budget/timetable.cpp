#include "compiler/passes/budget/timetable.h"

#include "compiler/passes/plan/plan_arena.h"

namespace kpack {
namespace {

/// A stage that reads some buffer.
struct Reader {
  size_t stage;
  const Bands::Need* need;
};

class Simulator {
 public:
  Simulator(const Steps& steps, Timetable& table) : steps_(steps), table_(table) {
    for (size_t i = 0; i < count_; ++i) {
      for (const Bands::Need& need : table.bands[i]->needs)
        readers_[steps.plan().whole_of(need.buffer)].push_back({i, &need});
    }
    for (size_t i = 0; i < count_; ++i) {
      result_readers_.push_back(&readers_[result_of(i)]);
      const bool is_inner = dies_here(result_of(i)) && !result_readers_[i]->empty();
      table.lines.push_back(is_inner ? std::optional(Line()) : std::nullopt);
    }
  }

  void run() {
    std::vector<int64_t> next(count_);
    table_.progress.resize(count_);
    do {
      for (size_t i = 0; i < count_; ++i) table_.progress[i].push_back(next[i]);
    } while (take_trip(next));
    lay_out_lines();

    const Step& first = table_.stages[0];
    table_.peak_bytes = first.alive_bytes - first.copy_bytes + table_.line_bytes - choose_overlap();
    for (size_t i = 0; i < count_; ++i) {
      const size_t result = result_of(i);
      const bool is_counted = steps_.life(result).first <= first.last;
      table_.peak_bytes +=
          steps_.bytes(result) * ((table_.lines[i] ? 0 : 1) - (is_counted ? 1 : 0));
    }
  }

 private:
  size_t result_of(size_t stage) const { return table_.stages[stage].writes[0]; }
  bool dies_here(size_t buffer) const {
    return steps_.is_plain(buffer) && steps_.life(buffer).last <= table_.stages.back().last;
  }
  int64_t made_before(size_t stage, size_t trip) const {
    return table_.bands[stage]->start(table_.progress[stage][trip]);
  }
  /// The lowest byte of a buffer that this trip or a later one reads.
  int64_t needed_from(const std::vector<Reader>& readers, size_t trip) const {
    int64_t lowest = INT64_MAX;
    for (const auto& [stage, need] : readers)
      lowest = std::min(lowest, need->from[table_.progress[stage][trip]]);
    return lowest;
  }

  /// Of the whole results, those that lag most ask for a band, and a stage that asks has those ask
  /// that it waits for. False if nothing is left to do.
  bool take_trip(std::vector<int64_t>& next) {
    const auto share_done = [&](size_t i) {
      return static_cast<double>(next[i]) / static_cast<double>(table_.bands[i]->count());
    };
    const auto holds_up = [&](size_t i, const Reader& reader) {
      return asks_[reader.stage] != 0 &&
             reader.need->until[next[reader.stage]] > table_.bands[i]->start(next[i]);
    };
    double least = 1;
    for (size_t i = 0; i < count_; ++i) {
      if (!table_.lines[i]) least = std::min(least, share_done(i));
    }
    if (least == 1) return false;
    for (size_t i = count_; i-- > 0;) {
      asks_[i] = (!table_.lines[i] && share_done(i) == least) ||
                 std::ranges::any_of(*result_readers_[i],
                                     [&](const Reader& reader) { return holds_up(i, reader); });
    }
    for (size_t i = 0; i < count_; ++i) {
      next[i] += asks_[i];
      for (const Reader& reader : *result_readers_[i]) {
        if (holds_up(i, reader)) asks_[reader.stage] = 0;
      }
    }
    return true;
  }

  /// Rows move down only when the next band would not fit. Gives whether any outlast a trip.
  bool fill_line(size_t stage, Line& line) const {
    bool keeps_rows = false;
    for (size_t trip = 0; trip < table_.trips(); ++trip) {
      const int64_t made = made_before(stage, trip);
      const int64_t lowest = std::min(needed_from(*result_readers_[stage], trip), made);
      keeps_rows = keeps_rows || lowest < made;
      line.bases.push_back(lowest / piece_bytes * piece_bytes);
      line.kept.push_back(lowest < made ? made - line.bases.back() : 0);
      line.bytes = std::max(line.bytes, made_before(stage, trip + 1) - line.bases.back());
    }
    line.bytes = round_up(line.bytes, arena_alignment);
    for (size_t trip = 1; trip < table_.trips(); ++trip) {
      if (made_before(stage, trip + 1) - line.bases[trip - 1] > line.bytes) continue;
      line.bases[trip] = line.bases[trip - 1];
      line.kept[trip] = 0;
    }
    return keeps_rows;
  }

  /// Lines that are used up within each trip take turns at the room above the others.
  void lay_out_lines() {
    std::vector<size_t> passing;
    for (size_t i = 0; i < count_; ++i) {
      if (!table_.lines[i]) continue;
      Line& line = *table_.lines[i];
      line.offset = table_.line_bytes;
      if (fill_line(i, line)) {
        table_.line_bytes += line.bytes;
      } else {
        passing.push_back(i);
      }
    }
    const int64_t floor = table_.line_bytes;
    for (const size_t i : passing) {
      std::map<int64_t, int64_t> taken;
      for (const size_t other : passing) {
        if (other < i && result_readers_[other]->back().stage >= i)
          taken[table_.lines[other]->offset] = table_.lines[other]->bytes;
      }
      Line& line = *table_.lines[i];
      line.offset = floor;
      for (const auto& [offset, bytes] : taken) {
        if (offset < line.offset + line.bytes) line.offset = std::max(line.offset, offset + bytes);
      }
      table_.line_bytes = std::max(table_.line_bytes, line.offset + line.bytes);
    }
  }

  /// What a trip writes stays below all that it reads, so its stages may run in any order.
  int64_t distance_to_keep(size_t stage, const std::vector<Reader>& readers) const {
    int64_t distance = 1;
    for (size_t trip = 0; trip < table_.trips(); ++trip)
      distance = std::max(distance, made_before(stage, trip + 1) - needed_from(readers, trip));
    return round_up(distance, arena_alignment);
  }

  /// Gives the bytes that the best overlap saves.
  int64_t choose_overlap() {
    int64_t most = 0;
    for (const auto& [operand, readers] : readers_) {
      if (!dies_here(operand) || steps_.life(operand).first >= table_.stages[0].first) continue;
      for (size_t i = 0; i < count_; ++i) {
        if (table_.lines[i] || !steps_.is_plain(result_of(i))) continue;
        const int64_t distance = distance_to_keep(i, readers);
        const int64_t saved =
            std::min(steps_.bytes(result_of(i)) - distance, steps_.bytes(operand));
        if (saved <= most) continue;
        most = saved;
        table_.overlap = {result_of(i), operand, distance};
      }
    }
    return most;
  }

  const Steps& steps_;
  Timetable& table_;
  size_t count_ = table_.stages.size();
  std::map<size_t, std::vector<Reader>> readers_;  ///< By buffer.
  std::vector<const std::vector<Reader>*> result_readers_;
  std::vector<uint8_t> asks_ = std::vector<uint8_t>(count_);
};

}  // namespace

Timetable::Timetable(const Steps& steps, size_t first, std::vector<const Bands*> bands)
    : stages(std::span(steps.all()).subspan(first, bands.size())), bands(std::move(bands)) {
  Simulator(steps, *this).run();
}

}  // namespace kpack
