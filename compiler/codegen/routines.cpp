#include "compiler/codegen/routines.h"

#include <llvm/AsmParser/Parser.h>
#include <llvm/Linker/Linker.h>
#include <llvm/Support/SourceMgr.h>

namespace kpack {
namespace {

// fmod is long division in base 2: double the divisor up to the dividend, then halve it back down,
// subtracting where it fits. Every step is exact.
constexpr const char* source = R"(
declare double @llvm.fabs.f64(double)
declare double @llvm.copysign.f64(double, double)

define double @kpack.fmod(double %x, double %y) alwaysinline nounwind {
entry:
  %dividend = call double @llvm.fabs.f64(double %x)
  %divisor = call double @llvm.fabs.f64(double %y)
  %finite = fcmp olt double %dividend, 0x7FF0000000000000
  %nonzero = fcmp ogt double %divisor, 0.0
  %valid = and i1 %finite, %nonzero
  br i1 %valid, label %grow, label %invalid
grow:
  %multiple = phi double [%divisor, %entry], [%doubled, %grow]
  %doubled = fmul double %multiple, 2.0
  %room = fcmp ole double %doubled, %dividend
  br i1 %room, label %grow, label %shrink
shrink:
  %step = phi double [%multiple, %grow], [%halved, %shrink]
  %rest = phi double [%dividend, %grow], [%left, %shrink]
  %fits = fcmp oge double %rest, %step
  %less = fsub double %rest, %step
  %left = select i1 %fits, double %less, double %rest
  %halved = fmul double %step, 0.5
  %more = fcmp ogt double %step, %divisor
  br i1 %more, label %shrink, label %done
done:
  %result = call double @llvm.copysign.f64(double %left, double %x)
  ret double %result
invalid:
  ret double 0x7FF8000000000000
}
)";

}  // namespace

llvm::Function* link_routine(llvm::Module& module, std::string_view name) {
  const std::string symbol = "kpack." + std::string(name);
  if (llvm::Function* known = module.getFunction(symbol)) return known;
  llvm::SMDiagnostic diagnostic;
  std::unique_ptr<llvm::Module> routines =
      llvm::parseAssemblyString(source, diagnostic, module.getContext());
  if (!routines) throw std::logic_error(diagnostic.getMessage().str());
  routines->setDataLayout(module.getDataLayout());
  routines->setTargetTriple(module.getTargetTriple());
  llvm::Linker::linkModules(module, std::move(routines));
  llvm::Function* routine = module.getFunction(symbol);
  routine->setLinkage(llvm::GlobalValue::InternalLinkage);
  return routine;
}

}  // namespace kpack
