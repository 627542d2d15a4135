// The key covers every field that code generation can reach, the bounds of each variable included:
// they decide widths, masks and the size of the stack. Only identities are left out. Variables and
// tensors are numbered as they are met, so that equal kernels of different layers have equal keys.
#include <algorithm>
#include <bit>

#include "compiler/ir/kernel.h"
#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

class KeyMaker {
 public:
  explicit KeyMaker(const Kernel& kernel) : kernel_(kernel) {}

  Fingerprint make() {
    Fingerprint key = Fingerprint().add(kernel_.has_overlaps ? 1 : 0);
    for (const auto* tensors :
         {&kernel_.inputs, &kernel_.outputs, &kernel_.constants, &kernel_.scratch}) {
      key.add(tensors->size());
      for (const Tensor& tensor : *tensors) key.add(of(tensor));
    }
    for (const Tensor& scratch : kernel_.scratch) key.add(most_bytes(scratch));
    if (kernel_.block_index)
      key.add(of(*kernel_.block_index.get())).add(of(*kernel_.block_count.get()));
    for (const auto& [dim, slot] : kernel_.dim_slots) key.add(of(*dim.get())).add(slot);
    return key.add(of(kernel_.body));
  }

 private:
  template <typename Make>
  Fingerprint once(FingerprintMap<Fingerprint>& known, const Fingerprint& identity,
                   const Make& make) {
    if (const auto found = known.find(identity); found != known.end()) return found->second;
    const Fingerprint key = make();
    return known[identity] = key;
  }

  Fingerprint of(const Tensor& tensor) {
    return once(tensors_, Fingerprint().add(tensor->id), [&] {
      return of(tensor.size()).add(tensors_.size()).add(static_cast<uint64_t>(tensor.dtype()));
    });
  }

  Fingerprint of(const Atom& atom) {
    return once(atoms_, atom.fingerprint, [&] {
      if (atom.value) return of(Expr(atom.value));
      Fingerprint key = of(atom.left);
      key.add(of(atom.right)).add(static_cast<uint64_t>(atom.kind)).add(atom.lanes);
      return key.add(atom.is_var() ? ++variables_ : 0);
    });
  }

  Fingerprint of(const Dim& dim) {
    Fingerprint key;
    for (const Term& term : dim.terms()) {
      key.add(term.coefficient).add(term.factors.size());
      for (const AtomRef& factor : term.factors) key.add(of(*factor));
    }
    return key.add(dim.constant());
  }

  Fingerprint of(const Expr& x) {
    if (!x.defined()) return {};
    return once(exprs_, x->fingerprint, [&] {
      Fingerprint key;
      key.add(static_cast<uint64_t>(x->op)).add(static_cast<uint64_t>(x->combiner));
      key.add(static_cast<uint64_t>(x.dtype())).add(std::bit_cast<uint64_t>(x->value));
      key.add(std::ranges::find(kernel_.failures, x->message) - kernel_.failures.begin());
      if (x.is(Op::load)) return key.add(of(tensor_of(x))).add(of(position_of(x)));
      for (const Dim& dim : x->dims) key.add(of(dim));
      for (const Var& var : x->bound) key.add(of(*var.get()));
      for (const Expr& operand : x->operands) key.add(of(operand));
      return key;
    });
  }

  Fingerprint of(const Stmts& stmts) {
    Fingerprint key;
    for (const Stmt& stmt : stmts) {
      key.add(static_cast<uint64_t>(stmt.kind)).add(stmt.bypasses_cache ? 1 : 0);
      for (const auto& [target, value] : stmt.assignments) key.add(of(target)).add(of(value));
      if (stmt.var) key.add(of(*stmt.var.get())).add(of(stmt.begin)).add(of(stmt.end));
      key.add(of(stmt.condition)).add(of(stmt.fetched)).add(of(stmt.body));
    }
    return key;
  }

  const Kernel& kernel_;
  FingerprintMap<Fingerprint> tensors_;
  FingerprintMap<Fingerprint> atoms_;
  FingerprintMap<Fingerprint> exprs_;
  uint64_t variables_ = 0;
};

}  // namespace

Fingerprint Kernel::key() const { return KeyMaker(*this).make(); }

}  // namespace kpack
