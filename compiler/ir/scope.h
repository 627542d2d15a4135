// The graph under construction. Op definitions are plain functions of tensors, so what they have
// to say besides their results (guards, late dims) goes to the innermost Scope of their thread.
#pragma once

#include <map>

#include "compiler/ir/tensor.h"

namespace kpack {

/// What is known of dims beforehand, by their names.
using DimRanges = std::map<std::string, Interval>;

class Scope {
 public:
  /// The op being lowered, and the names of its outputs.
  struct Place {
    Origin origin;
    std::vector<std::string> outputs;
  };

  Scope() : Scope(DimRanges()) {}
  /// An entry's own scope.
  explicit Scope(DimRanges ranges);
  /// That of a loop's body.
  explicit Scope(const Var& counter);
  ~Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  static bool exists();
  static Scope& current();

  /// Empty outside any scope.
  static Origin origin();
  static std::string label() { return origin().text; }
  void start_op(std::string label, std::vector<std::string> outputs = {});
  const Place& place() const { return place_; }
  void resume_op(Place place) { place_ = std::move(place); }
  /// What the user calls a dim of an output of the present op.
  std::string dim_name(size_t output, int64_t axis) const;

  void add(Guard guard);
  void add(Report report) { graph_.reports.push_back(std::move(report)); }
  void add(Pin pin) { graph_.pins.push_back(std::move(pin)); }
  const Graph& so_far() const { return graph_; }
  /// Forgets all that has been added.
  void clear();

  /// A new late dim, within what is known of its name too. With no upper bound it is growing.
  Var late_dim(const std::string& name, Dim low, std::optional<Dim> high);
  Interval range_named(const std::string& name) const;
  /// Every one that has been made for the entry, in any scope.
  const std::vector<Var>& late_dims() const;
  /// The one dim that has this formula.
  Var derived_dim(const Expr& formula, const Dim& low, const Dim& high);

  /// The dim that an integer has been found to be, here or in a scope outside.
  std::optional<Dim> dim_of(const Expr& integer) const;
  void note_dim(const Expr& integer, const Dim& dim) { dims_[integer->fingerprint] = dim; }

  /// Takes a condition on dims, which is 0 or 1, to be so in this scope and those inside it.
  void assume(const Dim& condition, bool holds) { assumed_[condition.fingerprint()] = holds; }
  std::optional<bool> assumed(const Dim& condition) const;

  /// For random ops: the entry's seed, a new number for each use of it, and the counters of the
  /// loops around, which tell one trip's numbers from another's.
  struct Draw {
    Var seed;
    uint32_t number;
    std::vector<Var> counters;
  };
  Draw draw();
  /// Null if nothing has been drawn.
  Var seed() const;

  Graph finish(std::vector<Tensor> inputs, std::vector<Tensor> outputs);

  /// Finishes the body of a branch or loop. Each run-time tensor from outside the scope that it
  /// reads is added to `captured`, and has a new input stand in for it.
  Graph finish_nested(std::vector<Tensor> inputs, std::vector<Tensor> outputs,
                      std::vector<Tensor>& captured);

 private:
  struct Shared;

  Scope* outer_;
  std::shared_ptr<Shared> shared_;  ///< By all scopes of an entry.
  Tensor start_;                    ///< Whatever is older was made outside.
  Var counter_;
  Place place_;
  Graph graph_;
  FingerprintSet guarded_;
  FingerprintMap<Dim> dims_;
  FingerprintMap<bool> assumed_;
};

/// Thrown by an op whose result has a rank, or exists at all, only on one side of a condition that
/// input shapes decide. The entry is then lowered anew, with each side assumed in turn.
struct Undecided : std::exception {
  Undecided(Dim condition, std::string label)
      : condition(std::move(condition)), label(std::move(label)) {}
  Dim condition;
  std::string label;
};

/// Demands `at_least_zero >= 0`: now if that can be decided, or else once the dims are known.
/// `message` says what must be true of `first` and `second`.
void require(const Dim& at_least_zero, const std::string& message, const Dim& first,
             const Dim& second);

/// Demands that two dims are equal, and gives the simpler one.
Dim require_equal(const Dim& a, const Dim& b, const std::string& message);

/// An integer as a dim. If only a run can tell its value, a kernel reports it, and it must then be
/// from `low` to `high`. `what` describes it in messages, and flags know it by `name`.
Dim as_dim(const Expr& value, const Dim& low, const std::optional<Dim>& high,
           const std::string& what, std::string name = {});

/// `x`, with the elements of shapes and other short lists replaced by their definitions.
Expr resolve(const Expr& x);

}  // namespace kpack
