// The graph under construction. Op definitions are plain functions of tensors, so what they have
// to say besides their results (guards, late dims) goes to the innermost Scope of their thread.
#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

class Scope {
 public:
  Scope();
  ~Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  static Scope& current();

  /// The op being lowered; empty outside any scope.
  static Origin origin();
  static std::string label() { return origin().text; }
  void start_op(std::string label);
  void resume_op(Origin origin) { origin_ = std::move(origin); }

  void add(Guard guard);
  void add(Report report) { graph_.reports.push_back(std::move(report)); }

  void add(Pin pin) { graph_.pins.push_back(std::move(pin)); }

  Graph finish(std::vector<Tensor> inputs, std::vector<Tensor> outputs);

  /// Finishes the body of a branch or loop. Each run-time tensor from outside the scope that it
  /// reads is added to `captured`, and has a new input stand in for it.
  Graph finish_nested(std::vector<Tensor> inputs, std::vector<Tensor> outputs,
                      std::vector<Tensor>& captured);

 private:
  Scope* outer_;
  Tensor start_;  ///< Whatever is older was made outside.
  Origin origin_;
  Graph graph_;
  FingerprintSet guarded_;
};

/// Demands `at_least_zero >= 0`: now if that can be decided, or else once the dims are known.
/// `message` says what must be true of `first` and `second`.
void require(const Dim& at_least_zero, const std::string& message, const Dim& first,
             const Dim& second);

/// Demands that two dims are equal, and gives the simpler one.
Dim require_equal(const Dim& a, const Dim& b, const std::string& message);

/// An integer as a dim. If only a run can tell its value, a kernel reports it, and it must then be
/// from `low` to `high`.
Dim as_dim(const Expr& value, const Dim& low, const std::optional<Dim>& high,
           const std::string& what);

/// `x`, with every element that does not depend on an input replaced by its definition.
Expr resolve(const Expr& x);

}  // namespace kpack
