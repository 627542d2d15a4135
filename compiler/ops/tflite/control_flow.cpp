// TFLite's IF and WHILE. Their subgraphs read nothing but their own inputs.
#include "compiler/ops/tflite/tflite.h"

namespace kpack {
namespace {

Tensors tflite_if(const Call& op) {
  return choose(op, [&](bool side) {
    return op.surroundings().lower(op.graph(side ? "then_subgraph" : "else_subgraph"),
                                   {op.inputs().begin() + 1, op.inputs().end()});
  });
}

/// A loop must list all that it reads as its state. What the body only hands on is not carried, so
/// that weights stay constants and sequences are not copied on each trip.
Tensors tflite_while(const Call& op) {
  const ModelGraph& body = op.graph("body_subgraph");
  if (body.inputs.size() != op.inputs().size() || body.outputs.size() != op.inputs().size())
    throw Error("the body must have as many inputs and outputs as the op");
  const auto is_carried = [&](size_t i) { return body.outputs[i] != body.inputs[i].name; };
  const auto carried_of = [&](const Tensors& all) {
    Tensors carried;
    for (size_t i = 0; i < all.size(); ++i) {
      if (is_carried(i)) carried.push_back(all[i]);
    }
    return carried;
  };
  const auto all_of = [&](const Tensors& carried) {
    Tensors all = op.inputs();
    for (size_t i = 0, next = 0; i < all.size(); ++i) {
      if (is_carried(i)) all[i] = carried[next++];
    }
    return all;
  };
  const auto proceeds = [&](const Tensors& all) {
    const Tensors verdict = op.surroundings().lower(op.graph("cond_subgraph"), all);
    if (verdict.size() != 1) throw Error("the condition must have one output");
    return resolve(cast(DType::boolean, reshape(verdict[0], {})()));
  };
  const auto trip = [&](const Dim&, const Tensors& carried) {
    const Tensors next = carried_of(op.surroundings().lower(body, all_of(carried)));
    return Trip{next, {}, proceeds(all_of(next))};
  };
  return all_of(iterate(endless, carried_of(op.inputs()), trip, proceeds(op.inputs())));
}

/// A start that would put the update past an end is moved back.
Tensor update_slice(const Call& op) {
  const Tensor& x = op[0];
  const Tensor& update = op.ranked(1, x.rank());
  const Exprs starts = op.values(2);
  if (std::ssize(starts) != x.rank()) throw Error("there must be {} start indices", x.rank());
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    require(x.dim(axis) - update.dim(axis), "a dim of the update must be at most that of the input",
            update.dim(axis), x.dim(axis));
  return compute(x.dtype(), x.shape(), [&](const Index& i) {
    Index inner;
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      const Dim room = x.dim(axis) - update.dim(axis);
      inner.push_back(at(i, axis) -
                      (room == 0 ? 0 : to_dim(clamp(at(starts, axis), 0, Expr(room)))));
    }
    return when(inside(inner, update.shape()), update.stored(inner), x.stored(i));
  });
}

}  // namespace

void add_tflite_control_flow_ops(OpTable& table) {
  table.tflite("IF", "condition:bool inputs:any?*; else_subgraph then_subgraph", tflite_if);
  table.tflite("WHILE", "inputs:any*; body_subgraph cond_subgraph", tflite_while);
  // This is how a loop collects its results.
  table.tflite("DYNAMIC_UPDATE_SLICE", "input:T update:T starts:index", update_slice);
}

}  // namespace kpack
