#include "compiler/ir/procedure.h"
#include "compiler/ops/library.h"

namespace kpack {
namespace {

/// Gaussian elimination with partial pivoting.
Tensor determinant(const Call& op) {
  const Tensor& x = op.ranked(0, 2, max_rank);
  const Dim n = require_equal(x.dim(-2), x.dim(-1), "the last two dims must be equal");
  const Shape batch = part(x.shape(), 0, x.rank() - 2);
  ProcedureBuilder p;
  const Tensor a = p.buffer(widen(x));
  const Tensor result = p.buffer(x.dtype(), batch);
  p.loop(batch, [&](const Index& b) {
    const Expr product = p.variable(literal(a.dtype(), 1));
    p.loop(0, n, [&](const Dim& k) {
      const Expr pivot = p.variable(Expr(k));
      p.loop(k + 1, n, [&](const Dim& row) {
        p.set(pivot, select(abs(a(b, row, k)) > abs(a(b, to_dim(pivot), k)), Expr(row), pivot));
      });
      p.loop(k, n, [&](const Dim& column) {
        const Expr held = p.variable(a(b, k, column));
        p.set(a(b, k, column), a(b, to_dim(pivot), column));
        p.set(a(b, to_dim(pivot), column), held);
      });
      p.set(product, product * select(equal(pivot, Expr(k)), a(b, k, k), -a(b, k, k)));
      p.loop(k + 1, n, [&](const Dim& row) {
        const Expr factor = p.variable(select(equal(a(b, k, k), 0), 0, a(b, row, k) / a(b, k, k)));
        p.loop(k, n, [&](const Dim& column) {
          p.set(a(b, row, column), a(b, row, column) - factor * a(b, k, column));
        });
      });
    });
    p.set(result(b), product);
  });
  return p.finish()[1];
}

}  // namespace

void add_determinant_ops(OpTable& table) { table.onnx("Det", "X:float", determinant); }

}  // namespace kpack
