// A softmax needs the largest of all scores first. A sweep uses the largest so far instead, and
// whenever a block raises that, it scales down what the earlier blocks have added up:
//
//   scores = queries * keys + mask           peak = max(old peak, scores)
//   weights = exp(scores - peak)             decay = exp(old peak - peak)
//   total = decay * total + sum(weights)     sums = decay * sums + weights * values
//
// With many queries the lanes run along them. Only the queries are then transposed, each element of
// a key is broadcast from where it lies, and no step has to add up the lanes of a vector.
#include "compiler/passes/chains/sweep_keys.h"

#include <cfloat>

namespace kpack {
namespace {

constexpr DType real = DType::float32;
/// Keys in a block. Tiles of any usual height divide it and its half, which larger heads take.
constexpr int64_t full_block = 96;
constexpr int64_t max_small_head = 96;
constexpr int64_t streamed_block = 32;

int64_t features_of(const AttentionForm& form) {
  return (form.depth.extent() + form.feature.extent()).constant();
}

/// So few that a block's values stay in L1. For one query, so must the next block that it fetches.
int64_t keys_in_block(const AttentionForm& form, int64_t width) {
  if (width == 1) return streamed_block;
  return features_of(form) <= 2 * max_small_head ? full_block : full_block / 2;
}

Tensor scratch(DType dtype, const Shape& shape) { return make_tensor(dtype, shape, Scratch{}); }

/// The load in `x`, if `x` does no more than widen it and its elements along `var` are neighbours.
Expr row_load(const Expr& x, const Var& var) {
  const Expr& load = x.is(Op::cast) ? x[0] : x;
  return load.is(Op::load) && stride_of(position_of(load), var) == Dim(1) ? load : Expr();
}

class Sweep {
 public:
  Sweep(const AttentionForm& form, const AttentionBand& band, BandBuilder& builder)
      : form_(form), band_(band), out_(builder) {}

  KeySums run() {
    queries_ = copy_for(form_.queries, form_.depth.extent());
    find_terms(form_.score);
    clear_padding();
    out_.set(in_order(form_.depth, used_), element(queries_, form_.depth, used_),
             in_band(form_.queries, 0));
    out_.set({head_, lane_}, peaks_(head_, lane_), -FLT_MAX);
    out_.set({head_, lane_}, totals_(head_, lane_), 0);
    out_.set({head_, lane_, feature_}, sums_(head_, lane_, feature_), 0);
    out_.scoped([&] {
      const Dim blocks = ceil_divide(band_.end_key - band_.first_key, block_);
      const Dim all = form_.key.extent();
      const Dim first = band_.first_key + block_ * Dim(out_.loop(0, blocks, 0, all));
      first_ = out_.named(first, 0, all - 1);
      const Dim length = out_.named(min(band_.end_key - first_, block_), 1, block_);
      const Var key = Var::index(form_.mask.defined() ? open_keys(length) : length);
      find_scores(key);
      add_values(key);
    });
    return {peaks_, totals_, sums_};
  }

 private:
  bool is_wide() const { return band_.width > 1; }

  /// A part of the form for the band's own axes, at a key of the block.
  Expr in_band(const Expr& x, const Dim& key, Rewriter rewrite = {}) const {
    return rewrite.replace(form_.batch, band_.batch)
        .replace(form_.query, band_.first_query + used_)
        .replace(form_.key, first_ + key)(x);
  }

  /// The axis that fills the lanes comes last.
  template <typename Item>
  std::vector<Item> in_order(const Item& along, const Item& head, const Item& query) const {
    return is_wide() ? std::vector{along, head, query} : std::vector{head, query, along};
  }
  std::vector<Var> in_order(const Var& along, const Var& query) const {
    return in_order(along, head_, query);
  }

  /// Room for `x` at each of some keys or depths and each query, and for each head if they differ.
  Tensor copy_for(const Expr& x, const Dim& extent) const {
    return scratch(x.dtype(),
                   in_order<Dim>(extent, x.mentions(head_) ? head_.extent() : 1, band_.width));
  }
  bool has_heads(const Tensor& copy) const { return copy.dim(is_wide() ? 1 : 0) != 1; }
  Expr element(const Tensor& copy, const Var& along, const Var& query) const {
    return copy.stored(in_order<Dim>(along, has_heads(copy) ? Dim(head_) : 0, query));
  }

  /// The largest parts of a score that do not need its product, such as a mask. They are copied,
  /// which turns them to suit the lanes, and keeps their conditions out of the product's tiles.
  void find_terms(const Expr& x) {
    if (x.is(Op::reduce)) return;
    if (x->has_reduce) {
      for (const Expr& operand : x->operands) find_terms(operand);
    } else if (x.mentions(form_.key) || x.mentions(form_.query)) {
      terms_.emplace_back(x, copy_for(x, block_));
    }
  }

  /// Lanes that have no query work on zeros.
  void clear_padding() {
    if (band_.queries == band_.width) return;
    out_.scoped([&] {
      out_.loop(0, min(band_.width - band_.queries, 1), 0, 1);
      const auto clear = [&](const Tensor& copy) {
        const Var i = Var::index(copy.size());
        out_.set({i}, copy.stored({i}), 0);
      };
      clear(queries_);
      for (const auto& [term, copy] : terms_) clear(copy);
    });
  }

  /// How many of the block's keys it takes to reach the last that some query sees. What follows is
  /// skipped if that is none.
  Dim open_keys(const Dim& length) {
    const Expr floor = scratch(real, {}).stored({});
    const Expr lowest = reduce(Op::minimum, {head_, lane_}, peaks_(head_, lane_));
    out_.set({}, floor, min(lowest, 0) - shut_out_gap);
    const Var key = Var::index(length);
    const Expr mask = in_band(form_.mask, key);
    const Expr count = scratch(DType::int32, {}).stored({});
    out_.set({}, count,
             reduce(Op::maximum, mentioned({head_, used_, key}, mask),
                    select(mask < floor, 0, to_real(DType::int32, Dim(key) + 1))));
    return out_.loop(max(to_dim(count), 1), to_dim(count) + 1, 1, block_);
  }

  /// Keys or values for the block. They are copied only if tiles could not read them well in place.
  Expr rows_of(const Expr& x, const Var& key, const Var& along, bool must_be_dense) {
    const Expr rows = in_band(x, key);
    const Expr load = row_load(rows, along);
    const std::optional<Dim> stride = load.defined() ? stride_of(position_of(load), key) : Dim(0);
    const bool suits_many =
        load.defined() && load.dtype() == real && (!must_be_dense || stride == along.extent());
    if (load.defined() && stride && (!is_wide() || suits_many)) return rows;
    const Expr copy = scratch(real, {block_, along.extent()}).stored({key, along});
    out_.set({key, along}, copy, rows);
    return copy;
  }

  /// A single query waits for memory, which is quickest when it has several streams that never
  /// pause. So each of the block's two products fetches one half of the next keys and values.
  std::vector<Lookahead> fetching(const Expr& read, int64_t half) const {
    std::vector<Lookahead> lookaheads;
    const std::vector<Tensor> sources = tensors_read(read);
    if (is_wide() || sources.size() != 1) return {};
    for (const auto& [rows, along] :
         {std::pair(form_.keys, form_.depth), {form_.values, feature_}}) {
      const Expr load = row_load(rows, along);
      if (!load.defined() || position_of(load).reads_data()) continue;
      const Var step = Var::index(block_ / 2 * along.extent());
      const Expr fetched = in_band(load, block_ + half * block_ / 2 + step / along.extent(),
                                   Rewriter().replace(along, step % along.extent()));
      lookaheads.push_back({sources[0], by_position(fetched), step});
    }
    return lookaheads;
  }

  void find_scores(const Var& key) {
    Rewriter from_copies;
    for (const auto& [term, copy] : terms_) {
      out_.set(in_order(key, has_heads(copy) ? head_ : Var::index(1), used_),
               element(copy, key, used_), in_band(term, key));
      from_copies.replace(term, element(copy, key, lane_));
    }
    const Expr keys = rows_of(form_.keys, key, form_.depth, false);
    Expr products = reduce(Op::add, {form_.depth}, keys * element(queries_, form_.depth, lane_));
    const Expr score = element(scores_, key, lane_);
    if (!is_wide()) {
      // Each product comes as a scalar, so what follows it does better in a nest of its own.
      out_.set(in_order(key, lane_), score, products, fetching(keys, 0));
      products = score;
    }
    const Expr value = in_band(form_.score, key, from_copies.replace(form_.products, products));
    if (!value.same_as(score)) out_.set(in_order(key, lane_), score, value);
  }

  void add_values(const Var& key) {
    const std::vector<Var> rows = {head_, lane_};
    const Expr score = element(scores_, key, lane_);
    const Expr old_peak = peaks_(rows);
    const Expr peak = scratch(real, peaks_.shape())(rows);
    const Expr decay = scratch(real, peaks_.shape())(rows);
    out_.set(rows, peak, max(reduce(Op::maximum, {key}, score), old_peak));
    out_.set(rows, decay, exp_normal(old_peak - peak));
    out_.set(rows, old_peak, peak);
    out_.set(in_order(key, lane_), score, exp_normal(score - peak));
    out_.set(rows, totals_(rows), fma(totals_(rows), decay, reduce(Op::add, {key}, score)));
    const Expr values = rows_of(form_.values, key, feature_, true);
    const Expr sum = sums_(rows, feature_);
    out_.set({head_, lane_, feature_}, sum, fma(sum, decay, reduce(Op::add, {key}, score * values)),
             fetching(values, 1));
  }

  const AttentionForm& form_;
  const AttentionBand& band_;
  BandBuilder& out_;
  int64_t block_ = keys_in_block(form_, band_.width);
  Var head_ = form_.group;
  Var feature_ = form_.feature;
  Var lane_ = Var::index(band_.width);
  Var used_ = Var::index(band_.queries);  ///< The lanes that have a query.
  Dim first_;                             ///< The block's first key.

  Tensor queries_;
  std::vector<std::pair<Expr, Tensor>> terms_;
  Tensor scores_ = scratch(real, in_order<Dim>(block_, head_.extent(), band_.width));
  Tensor peaks_ = scratch(real, {head_.extent(), band_.width});
  Tensor totals_ = scratch(real, peaks_.shape());
  Tensor sums_ = scratch(real, join(peaks_.shape(), feature_.extent()));
};

}  // namespace

KeySums sweep_keys(const AttentionForm& form, const AttentionBand& band, BandBuilder& builder) {
  return Sweep(form, band, builder).run();
}

int64_t sweep_scratch_bytes(const AttentionForm& form, int64_t width) {
  const int64_t features = features_of(form);
  const int64_t block = keys_in_block(form, width);
  const int64_t rows = form.group.extent().constant() * width;
  // The queries and the sums, a block of scores and one of masks, and copies of keys and values.
  return size_of(real) * (rows * (features + 2 * block) + block * features);
}

}  // namespace kpack
