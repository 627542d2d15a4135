#include "compiler/passes/analysis/borders.h"

namespace kpack {

std::optional<Border> Border::of(const Dim& at_least_zero, const Var& var) {
  const Dim stride = stride_of(at_least_zero, var).value_or(0);
  if (stride == 0 || !stride.is_constant() || at_least_zero.reads_data()) return std::nullopt;
  return Border{stride.constant(), at_least_zero - stride * var};
}

std::optional<Border> Border::at_worst() const {
  const std::optional<Dim> deficit = capacity_of(-rest);
  return deficit ? std::optional(Border{stride, -*deficit}) : std::nullopt;
}

void Span::limit(const Border& border) {
  if (border.stride > 0) {
    begin = max(begin, border.place());
  } else {
    end = min(end, border.place());
  }
}

}  // namespace kpack
