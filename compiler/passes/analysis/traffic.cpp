// Loops are taken from the inside out. One that moves an access spreads it over more bytes. One
// that does not reads the same bytes again, and finds them in the cache if they are few enough.
#include "compiler/passes/analysis/traffic.h"

#include "compiler/ir/rewrite.h"
#include "compiler/passes/analysis/accesses.h"

namespace kpack {
namespace {

struct Footprint {
  Traffic traffic;
  double distinct = 0;  ///< Bytes.
  VarSet vars;          ///< Those that move it.

  void add(const Footprint& other) {
    traffic = {traffic.moved + other.traffic.moved, traffic.missed + other.traffic.missed};
    distinct += other.distinct;
    vars.add(other.vars);
  }
};

using Footprints = std::map<Tensor, Footprint>;

Footprints footprints_of(const Stmt& write) {
  FingerprintMap<int64_t> depths;
  Footprints footprints;
  visit(Stmts{write}, [&](const Expr& x) {
    if (x.is(Op::dot)) {
      for (const Expr& operand : x->operands)
        depths[(operand.is(Op::cast) ? operand[0] : operand)->fingerprint] = x->value.integer;
    }
    if (!x.is(Op::load)) return;
    const Var lane = lane_of(x->vars);
    const double bytes = (lane ? likely(lane.extent()) : 1) * size_of(x.dtype()) *
                         std::max<int64_t>(depths[x->fingerprint], 1);
    footprints[tensor_of(x)].add({{bytes, bytes}, bytes, x->vars});
  });
  return footprints;
}

Footprints footprints_of(const Stmts& stmts, double cache_bytes) {
  Footprints all;
  for (const Stmt& stmt : stmts) {
    Footprints inner = stmt.kind == Stmt::Kind::write ? footprints_of(stmt)
                                                      : footprints_of(stmt.body, cache_bytes);
    for (auto& [tensor, footprint] : inner) {
      if (stmt.kind == Stmt::Kind::loop) {
        const double trips = std::max(likely(stmt.end - stmt.begin), 1.0);
        const bool moves = footprint.vars.contains(stmt.var);
        footprint.traffic.moved *= trips;
        if (moves || footprint.distinct > cache_bytes) footprint.traffic.missed *= trips;
        if (moves) footprint.distinct = std::min(footprint.distinct * trips, bytes_of(tensor));
        if (footprint.distinct <= cache_bytes) footprint.traffic.missed = footprint.distinct;
        footprint.vars.add(stmt.begin.vars());
      }
      all[tensor].add(footprint);
    }
  }
  return all;
}

}  // namespace

std::map<Tensor, Traffic> traffic_of(const Kernel& kernel, double cache_bytes) {
  Rewriter one_block;
  if (kernel.block_index) one_block.replace(kernel.block_index, 0).replace(kernel.block_count, 1);
  std::map<Tensor, Traffic> traffic;
  for (const auto& [tensor, footprint] : footprints_of(one_block(kernel.body), cache_bytes))
    traffic[tensor] = footprint.traffic;
  return traffic;
}

}  // namespace kpack
