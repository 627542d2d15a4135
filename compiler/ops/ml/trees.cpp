// Ensembles of decision trees. Both of ONNX's encodings become one set of tables, which a short
// loop walks for each sample and tree.
#include <algorithm>
#include <cmath>
#include <set>

#include "compiler/ir/procedure.h"
#include "compiler/ops/ml/scores.h"

namespace kpack {
namespace {

/// How a feature compares with a threshold. A test is the set of outcomes for which it is true.
enum Outcome : uint8_t { below = 1, same = 2, above = 4, missing = 8 };

/// In the order of their numbers.
constexpr std::pair<std::string_view, int> tests[] = {
    {"BRANCH_LEQ", below | same}, {"BRANCH_LT", below}, {"BRANCH_GTE", above | same},
    {"BRANCH_GT", above},         {"BRANCH_EQ", same},  {"BRANCH_NEQ", below | above | missing}};

/// A place in a tree is the number of a fork or, if negative, the complement of that of a leaf.
struct Forest {
  struct Fork {
    int64_t feature;
    double threshold;
    int64_t test;
    int64_t if_true;
    int64_t if_false;
  };
  struct Vote {
    int64_t target;
    double weight;
  };

  /// Throws an Error unless every walk ends at a leaf, having stayed within the tables.
  void check(int64_t targets) const {
    enum State : uint8_t { unseen, open, done };
    std::vector<State> states(forks.size());
    // A fork is pushed a second time, as closing, to mark when all below it is done.
    std::vector<std::pair<int64_t, bool>> pending;
    for (const int64_t root : roots) pending.emplace_back(root, false);
    while (!pending.empty()) {
      const auto [place, is_closing] = pending.back();
      pending.pop_back();
      if (place >= std::ssize(forks) || ~place >= std::ssize(leaves))
        throw Error("a tree names a node that it does not have");
      if (place < 0 || at(states, place) == done) continue;
      if (at(states, place) == open && !is_closing) throw Error("a tree has a cycle");
      at(states, place) = is_closing ? done : open;
      const Fork& fork = at(forks, place);
      if (fork.feature < 0 || fork.feature >= INT32_MAX) throw Error("a feature is out of range");
      if (!is_closing)
        pending.insert(pending.end(),
                       {{place, true}, {fork.if_true, false}, {fork.if_false, false}});
    }
    for (const std::vector<Vote>& votes : leaves) {
      if (std::ranges::any_of(
              votes, [&](const Vote& vote) { return vote.target < 0 || vote.target >= targets; }))
        throw Error("a leaf names a class or target that is out of range");
    }
  }

  Integers roots;
  std::vector<Fork> forks;
  std::vector<std::vector<Vote>> leaves;
};

/// One field of each item, as a constant.
template <typename Item, typename Field>
Tensor column(DType dtype, const std::vector<Item>& items, Field Item::* field) {
  std::vector<Field> values(items.size());
  std::ranges::transform(items, values.begin(), field);
  return constant(Array::of(dtype, values));
}

/// [samples, targets]: for each target, the weights in the leaves that a sample reaches, combined.
Tensor walk(const Forest& forest, const Tensor& x, int64_t targets, Op combiner) {
  using Fork = Forest::Fork;
  using Vote = Forest::Vote;
  constexpr DType word = DType::int32;
  forest.check(targets);
  std::vector<Vote> votes;
  Integers vote_ends = {0};
  for (const std::vector<Vote>& leaf : forest.leaves) {
    votes.insert(votes.end(), leaf.begin(), leaf.end());
    vote_ends.push_back(std::ssize(votes));
  }
  const int64_t needed =
      forest.forks.empty() ? 0 : std::ranges::max(forest.forks, {}, &Fork::feature).feature + 1;
  require(x.dim(1) - needed, "the features must be at least as many as the trees use", x.dim(1),
          needed);
  const Tensor ends = constant(Array::of(word, vote_ends));

  ProcedureBuilder p;
  const Tensor scores =
      p.buffer(fill(x.dtype(), {x.dim(0), targets}, identity_of(combiner, x.dtype())));
  p.loop({x.dim(0), std::ssize(forest.roots)}, [&](const Index& i) {
    const Expr place = p.variable(constant(Array::of(word, forest.roots))(i[1]));
    p.repeat(place >= 0, [&] {
      const auto field = [&](DType dtype, auto member) {
        return column(dtype, forest.forks, member)(to_dim(place));
      };
      const Expr value = p.variable(x(i[0], to_dim(field(word, &Fork::feature))));
      const Expr threshold = p.variable(field(x.dtype(), &Fork::threshold));
      const Expr outcome =
          select(value < threshold, literal(DType::uint8, below),
                 select(value > threshold, literal(DType::uint8, above),
                        select(is_nan(value), literal(DType::uint8, missing), +same)));
      p.set(place, select((field(DType::uint8, &Fork::test) & outcome) > 0,
                          field(word, &Fork::if_true), field(word, &Fork::if_false)));
    });
    const Dim leaf = to_dim(-1 - place);
    const Expr vote = p.variable(ends(leaf));
    p.repeat(vote < ends(leaf + 1), [&] {
      const Expr score = scores(i[0], to_dim(column(word, votes, &Vote::target)(to_dim(vote))));
      p.set(score, binary(combiner, score, column(x.dtype(), votes, &Vote::weight)(to_dim(vote))));
      p.set(vote, vote + 1);
    });
  });
  return p.finish()[0];
}

/// In the order of their numbers.
const std::vector<std::string> aggregates = {"AVERAGE", "SUM", "MIN", "MAX"};

/// A target for which no leaf has a weight gets 0.
Tensor aggregate(const Forest& forest, const Tensor& x, int64_t targets, const std::string& how) {
  const Op combiner = how == "MIN" ? Op::minimum : how == "MAX" ? Op::maximum : Op::add;
  return map(walk(forest, x, targets, combiner), [&](const Expr& score) {
    if (combiner != Op::add)
      return select(equal(score, identity_of(combiner, score.dtype())), 0, score);
    return how == "AVERAGE" ? score / forest.roots.size() : score;
  });
}

/// Reads attributes that are lists of one length.
struct Columns {
  template <typename Item>
  std::vector<Item> checked(std::vector<Item> items, const std::string& name) const {
    if (items.size() != length)
      throw Error("{} must have {} values, but has {}", name, length, items.size());
    return items;
  }
  Integers integers(const std::string& name) const { return checked(op.integers(name), name); }
  std::vector<double> numbers(const std::string& name) const {
    return checked(numbers_of(op, name), name);
  }
  /// The outcomes that each node adds to its test.
  Integers missing_outcomes() const {
    const std::string name = "nodes_missing_value_tracks_true";
    Integers flags = op.integers(name, Integers{}).empty() ? Integers(length) : integers(name);
    for (int64_t& flag : flags) flag = flag != 0 ? missing : 0;
    return flags;
  }

  const Call& op;
  size_t length;
};

/// The older encoding lists forks and leaves together, each under the ids of its tree and node. A
/// tree's first node is its root. The attributes of the votes start with `prefix`.
Forest read_listed_nodes(const Call& op, const std::string& prefix) {
  const std::vector<std::string> modes = op.texts("nodes_modes", {});
  const Columns nodes{op, modes.size()};
  const Integers trees = nodes.integers("nodes_treeids");
  const Integers ids = nodes.integers("nodes_nodeids");
  Forest forest;
  std::map<std::pair<int64_t, int64_t>, int64_t> places;
  std::set<int64_t> seen;
  for (size_t i = 0, forks = 0; i < modes.size(); ++i) {
    const int64_t place =
        modes[i] == "LEAF" ? ~std::ssize(forest.leaves) : static_cast<int64_t>(forks++);
    if (place < 0) forest.leaves.emplace_back();
    if (seen.insert(trees[i]).second) forest.roots.push_back(place);
    places[{trees[i], ids[i]}] = place;
  }
  const auto place_of = [&](int64_t tree, int64_t id) {
    if (!places.contains({tree, id})) throw Error("tree {} has no node {}", tree, id);
    return places[{tree, id}];
  };

  const Integers features = nodes.integers("nodes_featureids");
  const std::vector<double> thresholds = nodes.numbers("nodes_values");
  const Integers extras = nodes.missing_outcomes();
  const Integers if_true = nodes.integers("nodes_truenodeids");
  const Integers if_false = nodes.integers("nodes_falsenodeids");
  for (size_t i = 0; i < modes.size(); ++i) {
    if (modes[i] == "LEAF") continue;
    const auto* test =
        std::ranges::find(tests, modes[i], [](const auto& each) { return each.first; });
    if (test == std::end(tests)) throw Error("the mode \"{}\" is not supported", modes[i]);
    forest.forks.push_back({features[i], thresholds[i], test->second | extras[i],
                            place_of(trees[i], if_true[i]), place_of(trees[i], if_false[i])});
  }

  const Integers targets = op.integers(prefix + "ids");
  const Columns votes{op, targets.size()};
  const Integers vote_trees = votes.integers(prefix + "treeids");
  const Integers vote_nodes = votes.integers(prefix + "nodeids");
  const std::vector<double> weights = votes.numbers(prefix + "weights");
  for (size_t i = 0; i < targets.size(); ++i) {
    if (const int64_t place = place_of(vote_trees[i], vote_nodes[i]); place < 0)
      at(forest.leaves, ~place).push_back({targets[i], weights[i]});
  }
  return forest;
}

/// The newer encoding numbers forks and leaves apart. Its test for membership of a set becomes a
/// chain of tests for equality.
Forest read_numbered_nodes(const Call& op) {
  constexpr auto membership = static_cast<double>(std::size(tests));
  const Integers features = op.integers("nodes_featureids");
  const Columns nodes{op, features.size()};
  const auto places = [&](const std::string& side) {
    Integers ids = nodes.integers("nodes_" + side + "nodeids");
    std::ranges::transform(ids, nodes.integers("nodes_" + side + "leafs"), ids.begin(),
                           [](int64_t id, int64_t is_leaf) { return is_leaf != 0 ? ~id : id; });
    return ids;
  };
  const Integers if_true = places("true");
  const Integers if_false = places("false");
  const std::vector<double> modes = nodes.numbers("nodes_modes");
  const std::vector<double> thresholds = nodes.numbers("nodes_splits");
  const Integers extras = nodes.missing_outcomes();
  const std::vector<double> members = numbers_of(op, "membership_values");

  Forest forest{op.integers("tree_roots"), std::vector<Forest::Fork>(features.size()), {}};
  for (size_t i = 0, member = 0; i < features.size(); ++i) {
    if (!(modes[i] >= 0 && modes[i] <= membership))
      throw Error("the mode {} is not supported", modes[i]);
    const int test = modes[i] == membership ? 0 : tests[static_cast<size_t>(modes[i])].second;
    forest.forks[i] = {features[i], thresholds[i], test | extras[i], if_true[i], if_false[i]};
    while (modes[i] == membership && member < members.size()) {
      const double value = members[member++];
      if (std::isnan(value)) break;  // That ends each set.
      forest.forks.push_back({features[i], value, same, if_true[i], forest.forks[i].if_false});
      forest.forks[i].if_false = std::ssize(forest.forks) - 1;
    }
  }
  const Integers targets = op.integers("leaf_targetids");
  for (size_t i = 0; const double weight : Columns{op, targets.size()}.numbers("leaf_weights"))
    forest.leaves.push_back({{targets[i++], weight}});
  return forest;
}

Tensor plus_base_values(const Call& op, const Tensor& scores) {
  if (numbers_of(op, "base_values").empty()) return scores;
  return zip(Op::add, scores, parameter_of(op, "base_values", scores.dtype(), {scores.dim(1)}));
}

Tensor tree_regressor(const Call& op) {
  const std::string how =
      op.has("aggregate_function") ? op.choice("aggregate_function", aggregates) : "SUM";
  return regress(op, plus_base_values(op, aggregate(read_listed_nodes(op, "target_"),
                                                    samples_of(op), op.integer("n_targets"), how)));
}

/// Where all leaves vote for one of two classes, their sum speaks for the second class: as its
/// probability if it is not transformed and no weight is negative, and otherwise as its margin.
Results tree_classifier(const Call& op) {
  const Integers labels = op.integers("classlabels_int64s");
  const Integers voted = op.integers("class_ids");
  Tensor scores =
      aggregate(read_listed_nodes(op, "class_"), samples_of(op), std::ssize(labels), "SUM");
  if (labels.size() != 2 || std::set(voted.begin(), voted.end()).size() != 1) {
    scores = plus_base_values(op, scores);
    return classify(op, labels, scores, scores);
  }
  const std::vector<double> bases = numbers_of(op, "base_values");
  const Tensor sum = map(slice(scores, 1, voted[0], 1),
                         [&](const Expr& x) { return bases.empty() ? x : x + bases[0]; });
  const bool is_probability = op.choice("post_transform", post_transforms) == "NONE" &&
                              std::ranges::min(numbers_of(op, "class_weights")) >= 0;
  scores = is_probability ? concat({map(sum, [](const Expr& x) { return 1 - x; }), sum}, 1)
                          : with_opposite(sum);
  return classify(op, labels, scores, scores);
}

Tensor tree_ensemble(const Call& op) {
  const auto numbered = [&](const std::string& name, const std::vector<std::string>& options,
                            int64_t fallback) {
    const int64_t number = op.integer(name, fallback);
    if (number < 0 || number >= std::ssize(options))
      throw Error("{} {} is not supported", name, number);
    return at(options, number);
  };
  const Tensor scores = aggregate(read_numbered_nodes(op), samples_of(op), op.integer("n_targets"),
                                  numbered("aggregate_function", aggregates, 1));
  return convert(op[0].dtype(),
                 post_transform(numbered("post_transform", post_transforms, 0), scores));
}

}  // namespace

void add_ml_tree_ops(OpTable& table) {
  const std::string shared =
      "nodes_falsenodeids nodes_featureids nodes_hitrates nodes_missing_value_tracks_true "
      "nodes_modes nodes_truenodeids post_transform";
  const std::string listed = "X:float32|float64|index; " + shared +
                             " base_values base_values_as_tensor nodes_hitrates_as_tensor "
                             "nodes_nodeids nodes_treeids nodes_values nodes_values_as_tensor";
  table.custom("ai.onnx.ml.TreeEnsembleClassifier",
               listed +
                   " class_ids class_nodeids class_treeids class_weights class_weights_as_tensor "
                   "classlabels_int64s",
               tree_classifier);
  table.custom("ai.onnx.ml.TreeEnsembleRegressor",
               listed +
                   " aggregate_function n_targets target_ids target_nodeids target_treeids "
                   "target_weights target_weights_as_tensor",
               tree_regressor);
  table.custom("ai.onnx.ml.TreeEnsemble",
               "X:float; " + shared +
                   " aggregate_function leaf_targetids leaf_weights membership_values n_targets "
                   "nodes_falseleafs nodes_splits nodes_trueleafs tree_roots",
               tree_ensemble);
}

}  // namespace kpack
