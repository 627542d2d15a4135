#include "compiler/codegen/cpu/generate_code.h"

#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>

#include <mutex>

#include "compiler/codegen/cpu/emit_kernel.h"
#include "compiler/codegen/cpu/hide_binary_scales.h"
#include "compiler/codegen/cpu/hide_invariants.h"
#include "compiler/codegen/cpu/keep_nans_unordered.h"
#include "compiler/codegen/cpu/spare_registers.h"
#include "compiler/codegen/embedded.h"

namespace kpack {
namespace {

/// Before version 21, LLVM took a triple as text.
using Triple = std::conditional_t<LLVM_VERSION_MAJOR >= 21, llvm::Triple, std::string>;

/// Vectors, tiles and unrolling are ours already. LLVM only has to tidy up and hoist.
constexpr const char* passes =
    "function(sroa,early-cse<memssa>,simplifycfg,instsimplify,loop-mssa(licm),"
    "instcombine<no-verify-fixpoint>,early-cse,simplifycfg),always-inline,globaldce";

bool is_thumb(const Target& target) { return llvm::Triple(target.triple).isThumb(); }

/// How code reaches its constants relative to the program counter alone.
std::pair<llvm::Reloc::Model, llvm::CodeModel::Model> addressing_of(
    kpack_architecture architecture) {
  switch (architecture) {
    case KPACK_ARM_M:
    case KPACK_ARMV7_A: return {llvm::Reloc::ROPI, llvm::CodeModel::Small};
    case KPACK_AARCH64:
      return {llvm::Reloc::PIC_, llvm::CodeModel::Tiny};  // ADRP would fix the page offset.
    case KPACK_RISCV32:
    case KPACK_RISCV64: return {llvm::Reloc::Static, llvm::CodeModel::Medium};
    default: return {llvm::Reloc::PIC_, llvm::CodeModel::Small};
  }
}

std::unique_ptr<llvm::TargetMachine> make_machine(const Target& target) {
  static std::once_flag registered;
  std::call_once(registered, [] {
    llvm::InitializeAllTargetInfos();
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
    llvm::InitializeAllAsmParsers();
  });
  const Triple triple(target.triple);
  std::string problem;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (backend == nullptr) throw std::logic_error(problem);
  llvm::TargetOptions options;
  options.EmitStackSizeSection = true;
  options.FunctionSections = true;
  options.MCOptions.ABIName = target.llvm_abi;
  options.FloatABIType = is_thumb(target) ? llvm::FloatABI::Soft : llvm::FloatABI::Default;
  const auto [relocations, size] = addressing_of(target.architecture);
  return std::unique_ptr<llvm::TargetMachine>(backend->createTargetMachine(
      triple, target.llvm_cpu, target.llvm_features, options, relocations, size));
}

std::string assemble(llvm::Module& module, llvm::TargetMachine& machine, const Target& target,
                     llvm::CodeGenFileType type) {
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  SparingPassManager manager(target.spared_registers);
  machine.addPassesToEmitFile(manager, stream, nullptr, type);
  manager.run(module);
  return bytes.str().str();
}

/// Adds up the scalable slots in LLVM's remarks on the layout of a frame.
struct ScalableSlots : llvm::DiagnosticHandler {
  explicit ScalableSlots(uint32_t& total) : total(total) {}

  bool isAnyRemarkEnabled() const override { return true; }
  bool isAnalysisRemarkEnabled(llvm::StringRef pass) const override {
    return pass == "stack-frame-layout";
  }
  bool handleDiagnostics(const llvm::DiagnosticInfo& info) override {
    constexpr uint32_t greatest_scale = KPACK_RISCV_MAX_VLEN / 64;
    const auto* remark = llvm::dyn_cast<llvm::DiagnosticInfoOptimizationBase>(&info);
    if (remark == nullptr) return false;
    for (const auto& argument : remark->getArgs()) {
      llvm::StringRef size = argument.Val;
      uint32_t bytes = 0;
      if (argument.Key == "Size" && size.consume_front("vscale x ") &&
          !size.getAsInteger(10, bytes))
        total += (bytes + 15) / 16 * 16 * greatest_scale;
    }
    return true;
  }

  uint32_t& total;
};

/// Helium with no FPU has no arithmetic on float vectors, and LLVM cannot split all of it by
/// itself.
bool needs_scalars(const llvm::Module& module, const Target& target) {
  if (target.architecture != KPACK_ARM_M || (target.features & KPACK_FEATURE_ARM_FP) != 0)
    return false;
  for (const llvm::Function& function : module) {
    for (const llvm::Instruction& instruction : llvm::instructions(function)) {
      const llvm::Type* type = instruction.getType();
      if (type->isVectorTy() && type->isFPOrFPVectorTy()) return true;
    }
  }
  return false;
}

void optimise(llvm::Module& module, llvm::TargetMachine& machine, const char* pipeline) {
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
  llvm::cantFail(builder.parsePassPipeline(manager, pipeline));
  manager.run(module, modules);
}

}  // namespace

Code generate_code(const Kernel& kernel, const Target& target, const std::string& symbol,
                   CodeForm form) {
  const std::unique_ptr<llvm::TargetMachine> machine = make_machine(target);
  Code code;
  llvm::LLVMContext context;
  if (target.architecture == KPACK_RISCV64)
    context.setDiagnosticHandler(std::make_unique<ScalableSlots>(code.scalable_stack_bytes));
  llvm::Module module("kpack", context);
  module.setTargetTriple(Triple(target.triple));
  module.setDataLayout(machine->createDataLayout());
  emit_kernel(kernel, target, symbol, module);

  llvm::SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  if (llvm::verifyModule(module, &stream)) throw std::logic_error(text.str().str());
  optimise(module, *machine, passes);
  if (needs_scalars(module, target)) optimise(module, *machine, "function(scalarizer,dce)");
  for (llvm::Function& function : module) {
    if (function.isDeclaration()) continue;
    // Each value that it hides takes a register of its own, and an instruction to set that.
    if (!target.wants_small_code) hide_invariants(function);
    if (!is_thumb(target)) continue;
    keep_nans_unordered(function);
    hide_binary_scales(function);
  }
  if (form == CodeForm::llvm_ir) {
    module.print(stream, nullptr);
    code.bytes = text.str();
  } else {
    code.bytes = assemble(module, *machine, target,
                          form == CodeForm::object ? llvm::CodeGenFileType::ObjectFile
                                                   : llvm::CodeGenFileType::AssemblyFile);
  }
  return code;
}

std::string generate_routines(const Target& target) {
  const std::unique_ptr<llvm::TargetMachine> machine = make_machine(target);
  llvm::LLVMContext context;
  const auto module = llvm::cantFail(llvm::parseBitcodeFile(
      llvm::MemoryBufferRef(embedded_file("routines"), "routines"), context));
  module->setTargetTriple(Triple(target.triple));
  module->setDataLayout(machine->createDataLayout());
  module->eraseNamedMetadata(module->getModuleFlagsMetadata());
  for (llvm::Function& function : *module) {
    function.removeFnAttr("target-cpu");
    function.removeFnAttr("target-features");
    if (!function.isDeclaration()) function.addFnAttr(llvm::Attribute::NoRedZone);
    function.setAlignment(std::nullopt);
  }
  return assemble(*module, *machine, target, llvm::CodeGenFileType::ObjectFile);
}

}  // namespace kpack
