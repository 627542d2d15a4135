// Sequences and optionals, which exist only while a graph is lowered.
//
// Most sequences have a length that is known, and are just lists of tensors. Any other is a padded
// stack: items of [2, 3] and [2, 5] are one tensor of [2, 2, 5], with a table of their extents. An
// optional is a sequence of at most one item.
#include "compiler/ops/sequences.h"

#include <algorithm>

namespace kpack {
namespace {

/// A longer list would bloat the code, so it is left as a stack.
constexpr int64_t max_listed_items = 256;

const Sequence& form_of(const Tensor& sequence) { return std::get<Sequence>(sequence->definition); }

Dim length_of(const Tensor& sequence) {
  return form_of(sequence).is_stacked ? sequence->operands[0].dim(0)
                                      : std::ssize(sequence->operands);
}

Tensor extents_table(const Dim& count, int64_t rank,
                     const std::function<Expr(const Dim& item, int64_t axis)>& extent) {
  return compute(DType::int64, {count, rank}, [&](const Index& i) {
    Expr value = extent(i[0], 0);
    for (int64_t axis = 1; axis < rank; ++axis)
      value = select(i[1] < Dim(axis), value, extent(i[0], axis));
    return value;
  });
}

struct PaddedStack {
  Tensor items;                 ///< [item, ...]
  Tensor extents;               ///< [item, axis]
  std::vector<bool> is_ragged;  ///< By axis: whether an item may be shorter than its padding.

  /// The subtensors along the first axis.
  static PaddedStack of_rows(const Tensor& rows) {
    const int64_t rank = rows.rank() - 1;
    return {rows,
            extents_table(rows.dim(0), rank,
                          [&](const Dim&, int64_t axis) { return Expr(rows.dim(axis + 1)); }),
            std::vector<bool>(static_cast<size_t>(rank))};
  }
  static PaddedStack of_item(const Tensor& item) { return of_rows(stack({item}, 0)); }

  static PaddedStack of(const Tensor& sequence) {
    const Tensors& operands = sequence->operands;
    if (form_of(sequence).is_stacked)
      return {operands[0], operands[1], form_of(sequence).is_ragged};
    if (operands.empty()) throw Error("the sequence is empty");
    std::vector<PaddedStack> parts;
    std::ranges::transform(operands, std::back_inserter(parts), of_item);
    return joined(parts);
  }

  static PaddedStack joined(const std::vector<PaddedStack>& parts) {
    Shape room = parts[0].items.shape();
    std::vector<bool> is_ragged = parts[0].is_ragged;
    for (const PaddedStack& each : parts) {
      if (each.items.dtype() != parts[0].items.dtype() || each.rank() != parts[0].rank())
        throw Error("the items of a sequence that a run decides must agree in type and rank");
      for (size_t axis = 0; axis < is_ragged.size(); ++axis) {
        const Dim& dim = each.items.shape()[axis + 1];
        is_ragged[axis] = is_ragged[axis] || each.is_ragged[axis] || dim != room[axis + 1];
        room[axis + 1] = max(room[axis + 1], dim);
      }
    }
    Tensors items;
    Tensors extents;
    for (const PaddedStack& each : parts) {
      items.push_back(
          pad(each.items, Index(room.size()), splice(room, 0, each.count()), "constant", 0));
      extents.push_back(each.extents);
    }
    return {concat(items, 0), concat(extents, 0), is_ragged};
  }

  const Dim& count() const { return items.dim(0); }
  int64_t rank() const { return items.rank() - 1; }
  bool is_ragged_at(int64_t axis) const { return is_ragged[static_cast<size_t>(axis)]; }

  Tensor sequence(bool is_optional = false) const {
    return make_tensor(DType::none, {}, Sequence{true, is_ragged, is_optional}, {items, extents});
  }

  PaddedStack part(const Dim& first, const Dim& length) const {
    return {slice(items, 0, first, length), slice(extents, 0, first, length), is_ragged};
  }

  Tensor item(const Dim& position) const {
    Tensor x = pick(items, 0, position);
    for (int64_t axis = 0; axis < rank(); ++axis) {
      if (!is_ragged_at(axis)) continue;
      x = slice(x, axis, 0, as_dim(extents(position, axis), 0, x.dim(axis), "a dim of the item"));
    }
    return x;
  }

  /// Demands that all items fill their padding along an axis.
  void require_even(int64_t axis) const {
    if (!is_ragged_at(axis)) return;
    const Dim& room = items.dim(axis + 1);
    const Expr least =
        reduce_over(Op::minimum, {count()}, [&](const Index& i) { return extents(i[0], axis); });
    require_equal(as_dim(min(least, Expr(room)), 0, room, "the least dim of an item"), room,
                  "the dims of the items must be equal");
  }
};

/// A position from the front. `count` is how many there are.
Dim position_in(const Expr& given, const Dim& length, const Dim& count) {
  const Expr wide = cast(DType::int64, given);
  const Dim position =
      as_dim(select(wide < 0, wide + Expr(length), wide), 0, count - 1, "the position");
  require(min(position, count - 1 - position), "the position must be below the length", position,
          length);
  return position;
}

Tensor item_of(const Tensor& sequence, const Expr& given) {
  const Dim position = position_in(given, length_of(sequence), length_of(sequence));
  if (!form_of(sequence).is_stacked && position.is_constant())
    return at(sequence->operands, position.constant());
  return PaddedStack::of(sequence).item(position);
}

/// `sequence`, with `added` in place of `removed` items at a position.
Tensor spliced(const Tensor& sequence, const Dim& position, int64_t removed, const Tensors& added) {
  if (!form_of(sequence).is_stacked && (position.is_constant() || sequence->operands.empty())) {
    Tensors items = sequence->operands;
    const auto place = items.begin() + (items.empty() ? 0 : position.constant());
    items.insert(items.erase(place, place + removed), added.begin(), added.end());
    return sequence_of(std::move(items));
  }
  const PaddedStack all = PaddedStack::of(sequence);
  std::vector<PaddedStack> parts = {all.part(0, position)};
  std::ranges::transform(added, std::back_inserter(parts), PaddedStack::of_item);
  parts.push_back(all.part(position + removed, all.count() - position - removed));
  return PaddedStack::joined(parts).sequence();
}

Integers moving_first_axis_to(int64_t axis, int64_t rank) {
  Integers order = axes_from(1, rank);
  order.insert(order.begin() + axis, 0);
  return order;
}

Tensor concat_from_sequence(const Call& op) {
  const bool adds_axis = op.flag("new_axis");
  if (const Tensors& items = op[0]->operands; !form_of(op[0]).is_stacked && !items.empty()) {
    const int64_t axis = normalise_axis(op.integer("axis"), items[0].rank() + (adds_axis ? 1 : 0));
    return adds_axis ? stack(items, axis) : concat(items, axis);
  }
  const PaddedStack all = PaddedStack::of(op[0]);
  const int64_t axis = normalise_axis(op.integer("axis"), all.rank() + (adds_axis ? 1 : 0));
  for (int64_t other = 0; other < all.rank(); ++other) {
    if (adds_axis || other != axis) all.require_even(other);
  }
  Tensor stacked = transpose(all.items, moving_first_axis_to(axis, all.items.rank()));
  if (adds_axis) return stacked;
  const Dim room = all.items.dim(axis + 1);
  const Tensor padded =
      reshape(stacked, splice(part(all.items.shape(), 1), axis, all.count() * room));
  if (!all.is_ragged_at(axis)) return padded;
  return compress(padded, axis, padded.dim(axis),
                  [&](const Dim& i) { return Expr(i % room) < all.extents(i / room, axis); });
}

/// Pieces of `x` along an axis, each with room for `longest` elements.
PaddedStack pieces_of(const Tensor& x, int64_t axis, const Dim& count, const Dim& longest,
                      bool is_even, const std::function<Expr(const Dim&)>& start,
                      const std::function<Expr(const Dim&)>& length) {
  PaddedStack pieces;
  pieces.items =
      compute(x.dtype(), join(count, splice(x.shape(), axis, longest)), [&](const Index& i) {
        const Dim position = to_dim(start(i[0])) + at(i, axis + 1);
        const Expr element = x.stored(splice(part(i, 1), axis, position));
        return is_even ? element : when(inside(position, x.dim(axis)), element, 0);
      });
  pieces.extents = extents_table(count, x.rank(), [&](const Dim& item, int64_t a) {
    return a == axis ? length(item) : Expr(x.dim(a));
  });
  for (int64_t a = 0; a < x.rank(); ++a) pieces.is_ragged.push_back(a == axis && !is_even);
  return pieces;
}

Tensor split_by_list(const Call& op, int64_t axis) {
  const Tensor& x = op[0];
  const Tensor& lengths = op.ranked(1, 1);
  const char* uneven_split = "the sum of the parts and the dim that is split must be equal";
  if (lengths.size().is_constant() && lengths.size().constant() <= max_listed_items) {
    Shape dims;
    for (const Expr& length : op.values(1))
      dims.push_back(as_dim(length, 0, x.dim(axis), "a length"));
    return sequence_of(split(x, axis, dims));
  }
  // PyTorch's `repeat_interleave` splits by a list of ones, and relies on the pieces' shape.
  if (const auto* filled = lengths.as<Compute>(); filled && filled->body.is(Op::literal)) {
    const Dim each = as_dim(filled->body, 0, std::nullopt, "a length");
    require(each, "a length must be at least 0", each, 0);
    require_equal(each * lengths.dim(0), x.dim(axis), uneven_split);
    return pieces_of(
               x, axis, lengths.dim(0), each, true, [&](const Dim& i) { return Expr(i * each); },
               [&](const Dim&) { return Expr(each); })
        .sequence();
  }
  const auto length = [&](const Dim& i) { return cast(DType::int64, lengths(i)); };
  const auto over_all = [&](Op combiner) {
    return reduce_over(combiner, lengths.shape(), [&](const Index& i) { return length(i[0]); });
  };
  require_equal(as_dim(select(over_all(Op::minimum) < 0, -1, over_all(Op::add)), 0, x.dim(axis),
                       "the sum of the lengths"),
                x.dim(axis), uneven_split);
  const Tensor starts = compute(DType::int64, lengths.shape(), [&](const Index& i) {
    return sum_over(lengths.shape(),
                    [&](const Index& k) { return select(k[0] < i[0], length(k[0]), 0); });
  });
  const Dim longest = as_dim(max(over_all(Op::maximum), 0), 0, x.dim(axis), "the greatest length");
  return pieces_of(
             x, axis, lengths.dim(0), longest, false, [&](const Dim& i) { return starts(i); },
             length)
      .sequence();
}

Tensor split_to_sequence(const Call& op) {
  const Tensor& x = op[0];
  const int64_t axis = op.axis("axis", 0);
  if (op.has(1) && op[1].rank() > 0) return split_by_list(op, axis);
  const Dim& extent = x.dim(axis);
  const Dim each = op.has(1) ? as_dim(op.scalar(1), 1, INT32_MAX, "the length of a piece") : 1;
  require(each - 1, "the length of a piece must be at least 1", each, 1);
  const bool drops_axis = !op.has(1) && !op.flag("keepdims", true);
  const Dim count = ceil_divide(extent, each);
  const auto length = [&](const Dim& i) { return min(each, extent - i * each); };
  if (count.is_constant() && count.constant() <= max_listed_items) {
    Tensors items;
    for (int64_t i = 0; i < count.constant(); ++i)
      items.push_back(drops_axis ? pick(x, axis, i) : slice(x, axis, each * i, length(i)));
    return sequence_of(std::move(items));
  }
  const PaddedStack pieces = pieces_of(
      x, axis, count, min(each, max(extent, 1)), count * each == extent,
      [&](const Dim& i) { return Expr(i * each); }, [&](const Dim& i) { return Expr(length(i)); });
  return (drops_axis ? PaddedStack::of_rows(pick(pieces.items, axis + 1, 0)) : pieces).sequence();
}

Results sequence_map(const Call& op) {
  const Dim length = length_of(op[0]);
  for (const Tensor& input : op.inputs()) {
    if (input.as<Sequence>() != nullptr)
      require_equal(length_of(input), length, "the lengths of the sequences must be equal");
  }
  const auto append = [&](const Dim& i, Tensors results) {
    Tensors inputs = op.inputs();
    for (Tensor& input : inputs) {
      if (input.as<Sequence>() != nullptr) input = item_of(input, Expr(i));
    }
    const Tensors items = op.surroundings().lower(op.graph("body"), inputs);
    for (size_t k = 0; k < std::min(items.size(), results.size()); ++k)
      results[k] = spliced(results[k], length_of(results[k]), 0, {items[k]});
    return Trip{std::move(results), {}};
  };
  Tensors results(op.output_count(), sequence_of({}));
  if (!length.is_constant()) return iterate_with_sequences(length, results, append);
  for (int64_t i = 0; i < length.constant(); ++i) results = append(i, results).state;
  return results;
}

bool is_optional(const Tensor& value) {
  return value.as<Sequence>() != nullptr && form_of(value).is_optional;
}

/// A plain tensor or sequence stands for an optional that has it.
void add_optional_ops(OpTable& table) {
  table.onnx("Optional", "input:any|sequence?; type", [](const Call& op) {
    if (op.has(0) && op[0].as<Sequence>() != nullptr) return op[0];
    return make_tensor(DType::none, {}, Sequence{false, {}, true}, op.inputs());
  });
  table.onnx("OptionalGetElement", "input:any|sequence", [](const Call& op) {
    if (!is_optional(op[0])) return op[0];
    require(length_of(op[0]) - 1, "the optional must have one element", length_of(op[0]), 1);
    return item_of(op[0], Expr(Dim(0)));
  });
  table.onnx("OptionalHasElement", "input:any|sequence?", [](const Call& op) {
    const Dim count = !op.has(0) ? 0 : is_optional(op[0]) ? length_of(op[0]) : 1;
    return fill(DType::boolean, {}, count > Dim(0));
  });
}

}  // namespace

Tensor sequence_of(Tensors items) {
  return make_tensor(DType::none, {}, Sequence{}, std::move(items));
}

Tensor extended(const Tensor& first, const Tensor& more) {
  const PaddedStack rows = PaddedStack::of_rows(more);
  return (length_of(first) == 0 ? rows : PaddedStack::joined({PaddedStack::of(first), rows}))
      .sequence();
}

bool SequenceCarrier::learn(const Tensors& values, const Var& start) {
  bool is_looser = false;
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i].as<Sequence>() == nullptr) continue;
    const bool optional = is_optional(values[i]);
    Form& form = forms_.try_emplace(i, Form{DType::none, {}, {true, {}, optional}}).first->second;
    if (form.sequence.is_optional != optional)
      throw Error("an optional sequence must be known at compile time to be there or not");
    if (values[i]->operands.empty()) continue;
    const PaddedStack seen = PaddedStack::of(values[i]);
    if (form.dtype == DType::none)
      form = {seen.items.dtype(), part(seen.items.shape(), 1), {true, seen.is_ragged, optional}};
    if (std::ssize(form.shape) != seen.rank())
      throw Error("the items of a sequence must agree in rank");
    for (size_t axis = 0; axis < form.shape.size(); ++axis) {
      const Dim& dim = seen.items.shape()[axis + 1];
      if (dim == form.shape[axis] && is_older(dim, start) && !seen.is_ragged[axis]) continue;
      form.shape[axis] = 0;
      is_looser = is_looser || !form.sequence.is_ragged[axis];
      form.sequence.is_ragged[axis] = true;
    }
  }
  return is_looser;
}

Tensors SequenceCarrier::pack(Tensors values) const {
  for (const auto& [i, form] : forms_) {
    if (values[i].as<Sequence>() == nullptr)
      throw Error("value {} must always be a sequence, or never", i);
    const DType dtype = form.dtype != DType::none ? form.dtype : DType::float32;
    const PaddedStack stack = values[i]->operands.empty()
                                  ? PaddedStack::of_rows(fill(dtype, join(0, form.shape), 0))
                                  : PaddedStack::of(values[i]);
    values[i] = stack.items;
    values.push_back(stack.extents);
  }
  return values;
}

Tensors SequenceCarrier::unpack(Tensors tensors) const {
  for (size_t next = tensors.size() - forms_.size(); const auto& [i, form] : forms_) {
    const Tensor& table = tensors[next++];
    const Tensor extents = conform(table, {tensors[i].dim(0), table.dim(1)}, "the extents");
    tensors[i] = make_tensor(DType::none, {}, form.sequence, {tensors[i], extents});
  }
  tensors.resize(tensors.size() - forms_.size());
  return tensors;
}

Tensors iterate_with_sequences(const Dim& trips, const Tensors& state, const LoopBody& body,
                               const Expr& proceed, const std::optional<Dim>& room) {
  if (std::ranges::none_of(state, &Tensor::as<Sequence>))
    return iterate(trips, state, body, proceed, room);
  SequenceCarrier carrier;
  const Var start(Atom::Kind::late, "trip", 0, Interval::infinity);
  {
    const Scope trial(start);
    carrier.learn(state, start);
    carrier.learn(body(start, state).state, start);
  }
  // The other state may turn out to change its shape, and the items with it.
  struct LooserItems : std::exception {};
  const auto packed = [&](const Dim& i, const Tensors& tensors) {
    Trip trip = body(i, carrier.unpack(tensors));
    if (carrier.learn(trip.state, start)) throw LooserItems();
    trip.state = carrier.pack(trip.state);
    return trip;
  };
  Tensors results;
  while (results.empty()) {
    try {
      results = iterate(trips, carrier.pack(state), packed, proceed, room);
    } catch (const LooserItems&) {
      continue;
    }
  }
  const auto stacks =
      results.begin() + static_cast<ptrdiff_t>(state.size() + carrier.extra_count());
  Tensors values = carrier.unpack({results.begin(), stacks});
  values.insert(values.end(), stacks, results.end());
  return values;
}

void add_sequence_ops(OpTable& table) {
  table.onnx("SequenceEmpty", "; dtype", [](const Call&) { return sequence_of({}); });
  table.onnx("SequenceConstruct", "inputs:T*",
             [](const Call& op) { return sequence_of(op.inputs()); });
  table.onnx("SequenceLength", "input_sequence:sequence",
             [](const Call& op) { return fill(DType::int64, {}, Expr(length_of(op[0]))); });
  table.onnx("SequenceAt", "input_sequence:sequence position:index",
             [](const Call& op) { return item_of(op[0], op.scalar(1)); });
  table.onnx(
      "SequenceInsert", "input_sequence:sequence tensor:any position:index?", [](const Call& op) {
        const Dim length = length_of(op[0]);
        return spliced(op[0], op.has(2) ? position_in(op.scalar(2), length, length + 1) : length, 0,
                       {op[1]});
      });
  table.onnx("SequenceErase", "input_sequence:sequence position:index?", [](const Call& op) {
    const Dim length = length_of(op[0]);
    return spliced(op[0], position_in(op.has(1) ? op.scalar(1) : Expr(Dim(-1)), length, length), 1,
                   {});
  });
  table.onnx("SequenceMap", "input_sequence:sequence additional_inputs:any|sequence?*; body",
             sequence_map);
  table.onnx("SplitToSequence", "input:any split:index?; axis keepdims", split_to_sequence);
  table.onnx("ConcatFromSequence", "input_sequence:sequence; axis new_axis", concat_from_sequence);
  add_optional_ops(table);
}

}  // namespace kpack
