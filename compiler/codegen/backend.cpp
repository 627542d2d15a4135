#include "compiler/codegen/backend.h"

#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>

#include <mutex>

#include "compiler/codegen/emit_kernel.h"

namespace kpack {
namespace {

/// Vectors, tiles and unrolling are ours already. LLVM only has to tidy up and hoist.
constexpr const char* passes =
    "function(sroa,early-cse<memssa>,simplifycfg,instsimplify,loop-mssa(licm),"
    "instcombine<no-verify-fixpoint>,early-cse,simplifycfg),always-inline,globaldce";

std::unique_ptr<llvm::TargetMachine> make_machine(const Target& target) {
  static std::once_flag registered;
  std::call_once(registered, [] {
    llvm::InitializeAllTargetInfos();
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
  });
  const llvm::Triple triple(target.triple);
  std::string problem;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (backend == nullptr) throw std::logic_error(problem);
  llvm::TargetOptions options;
  options.EmitStackSizeSection = true;
  return std::unique_ptr<llvm::TargetMachine>(
      backend->createTargetMachine(triple, target.llvm_cpu, target.llvm_features, options,
                                   llvm::Reloc::PIC_, llvm::CodeModel::Small));
}

void optimise(llvm::Module& module, llvm::TargetMachine& machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  llvm::ModulePassManager manager;
  llvm::cantFail(builder.parsePassPipeline(manager, passes));
  manager.run(module, modules);
}

}  // namespace

std::string generate_code(const Kernel& kernel, const Target& target, const std::string& symbol,
                          CodeForm form) {
  const std::unique_ptr<llvm::TargetMachine> machine = make_machine(target);
  llvm::LLVMContext context;
  llvm::Module module("kpack", context);
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
  emit_kernel(kernel, target, symbol, module);

  llvm::SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  if (llvm::verifyModule(module, &stream)) throw std::logic_error(text.str().str());
  optimise(module, *machine);
  if (form == CodeForm::llvm_ir) {
    module.print(stream, nullptr);
  } else {
    llvm::legacy::PassManager manager;
    machine->addPassesToEmitFile(manager, stream, nullptr,
                                 form == CodeForm::object ? llvm::CodeGenFileType::ObjectFile
                                                          : llvm::CodeGenFileType::AssemblyFile);
    manager.run(module);
  }
  return text.str().str();
}

}  // namespace kpack
