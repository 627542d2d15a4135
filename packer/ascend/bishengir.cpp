// The compiler writes an ELF file but no metadata. It does leave the last IR that it made, whose
// entry declares what a launch must pass:
//
//   func.func @f(%arg0: i64 {... <ffts_base_address>}, %arg1: memref<?xi8> {... <sync_block_lock>},
//                %arg2: memref<?xi8> {... <workspace>}, %arg3: memref<?xf32>, %arg4: memref<?xf32>,
//                %arg5: i32, %arg6: i32, %arg7: i32) attributes {hivm.func_core_type = ...<AIV>}
//
// That is the synchronisation address, two buffers that our kernels never use, the tensors, and the
// number of blocks along each of three axes. We write that down as a TBE kernel's metadata, and
// import the pair like any other.
#include "packer/ascend/bishengir.h"

#include <fmt/format.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Process.h>
#include <llvm/Support/SHA256.h>

#include "packer/ascend/tbe_import.h"
#include "packer/ascend/vendor_tool.h"
#include "packer/support/json_reader.h"

namespace kpack {
namespace {

namespace fs = std::filesystem;
using llvm::StringRef;

constexpr const char* compiler_name = "bishengir-compile";
constexpr size_t grid_axes = 3;

/// pip puts no program of the wheel on the PATH, so this looks in the Python environments that are.
std::optional<std::string> find_in_wheel() {
  const std::string path = llvm::sys::Process::GetEnv("PATH").value_or("");
  for (const StringRef bin : llvm::split(path, ':')) {
    std::error_code none_there;
    std::vector<fs::path> pythons(
        fs::directory_iterator(fs::path(bin.rtrim('/').str()).parent_path() / "lib", none_there),
        {});
    std::ranges::sort(pythons);
    for (const fs::path& python : pythons) {
      if (!python.filename().string().starts_with("python3")) continue;
      const fs::path program = python / "site-packages/ascendnpuir/bin" / compiler_name;
      if (fs::is_regular_file(program, none_there)) return program.string();
    }
  }
  return std::nullopt;
}

/// CANN's own tools find each other through BISHENG_INSTALL_PATH too.
std::optional<std::string> find_in_cann(const std::string& name) {
  if (auto found = find_tool(name)) return found;
  const auto folder = llvm::sys::Process::GetEnv("BISHENG_INSTALL_PATH");
  std::error_code none_there;
  if (!folder || !fs::is_regular_file(fs::path(*folder) / name, none_there)) return std::nullopt;
  return (fs::path(*folder) / name).string();
}

/// The line of the final IR that declares a function.
StringRef declaration_of(StringRef ir, const std::string& function) {
  const size_t start = ir.find("func.func @" + function + '(');
  if (start == StringRef::npos) throw Error("its final IR has no function {}", function);
  return ir.substr(start).split('\n').first;
}

struct Signature {
  bool synchronises = false;
  std::vector<uint32_t> null_slots;
  size_t tensors = 0;
  size_t scalars = 0;
};

Signature read_signature(StringRef declaration) {
  Signature signature;
  const StringRef parameters = declaration.split("(%").second.split(") attributes").first;
  for (const StringRef parameter : llvm::split(parameters, ", %")) {
    const StringRef type = parameter.split(": ").second;
    const StringRef role = type.split("#hacc.arg_type<").second.split('>').first;
    const bool leads = signature.tensors + signature.scalars == 0;
    if (role == "ffts_base_address" && leads && signature.null_slots.empty()) {
      signature.synchronises = true;
    } else if ((role == "sync_block_lock" || role == "workspace") && leads) {
      signature.null_slots.push_back(static_cast<uint32_t>(signature.null_slots.size()));
    } else if (type.starts_with("memref<") && signature.scalars == 0) {
      ++signature.tensors;
    } else if (type.starts_with("i32") && role.empty()) {
      ++signature.scalars;
    } else {
      throw Error("its final IR has an argument that kpack cannot supply: {}", type.str());
    }
  }
  if (signature.tensors == 0 || signature.scalars != grid_axes)
    throw Error("its final IR has arguments that kpack cannot supply: {}", parameters.str());
  return signature;
}

/// The compiler states the size of either buffer in a function of its own, if there is any need.
void check_needs_no_buffers(StringRef ir) {
  for (const StringRef kind : {"infer_workspace_shape_function", "infer_sync_block_lock_num"}) {
    const StringRef body = ir.split("host_func_type<" + kind.str()).second.split("return").first;
    if (!body.empty() && !body.contains("arith.constant 0 :"))
      throw Error("its final IR needs a workspace or a lock, which kpack did not plan");
  }
}

Json derive_metadata(const PrebuiltKernel& kernel, StringRef ir, const Signature& signature,
                     const std::string& binary) {
  const std::string& name = kernel.tbe.function;
  const StringRef core = declaration_of(ir, name).split("func_core_type<").second.split('>').first;
  if (core != "AIV" && core != "AIC")
    throw Error("its final IR is for the core \"{}\", not a vector or a cube core", core.str());
  return {{"binFileName", name},
          {"binFileSuffix", ".o"},
          {"kernelName", name},
          {"blockDim", kernel.block_dim},
          {"core_type", core.str()},
          {"magic", core == "AIV" ? "RT_DEV_BINARY_MAGIC_ELF_AIVEC" : "RT_DEV_BINARY_MAGIC_ELF"},
          {"sha256", llvm::toHex(llvm::SHA256::hash(llvm::arrayRefFromStringRef(binary)), true)},
          {"parameters", std::vector<Json>(signature.tensors)},
          {"kpackArguments",
           {{"syncAddress", signature.synchronises},
            {"leadingNulls", signature.null_slots.size()},
            {"scalars", {kernel.block_dim, 1, 1}}}}};
}

}  // namespace

Bishengir::Bishengir(const std::string& last_tool) {
  std::optional<std::string> compiler = find_in_cann(compiler_name);
  if (!compiler) compiler = find_in_wheel();
  const std::optional<std::string> last = find_in_cann(last_tool);
  std::string missing;
  if (!compiler) {
    missing += fmt::format(
        "\n  {} is not on the PATH: run `pip install ascendnpu-ir`, and add the package's folder "
        "ascendnpuir/bin to the PATH",
        compiler_name);
  }
  if (!last) {
    missing += fmt::format(
        "\n  {} is not on the PATH: install Huawei's CANN toolkit, which alone has it, and source "
        "its set_env.sh",
        last_tool);
  }
  if (!compiler || !last) throw Error("a tool that makes AI Core code is missing{}", missing);
  compiler_ = fs::absolute(*compiler);
  last_tool_ = fs::absolute(*last);
}

std::vector<std::string> Bishengir::flags(const TbePlatform& platform) {
  std::vector<std::string> all = {"--enable-hfusion-compile", "--enable-triton-kernel-compile",
                                  "--target=" + platform.soc};
  if (!platform.has_sync_address) all.emplace_back("--disable-ffts");
  return all;
}

PrebuiltKernel Bishengir::build(const PrebuiltKernel& kernel, const TbePlatform& platform) const {
  const std::string& name = kernel.tbe.function;
  const ScratchFolder folder;
  std::vector<std::string> arguments = flags(platform);
  arguments.insert(arguments.begin(), {compiler_, folder.write(name + ".mlir", kernel.source)});
  arguments.insert(arguments.end(),
                   {"--save-temps=" + folder.path("temps"), "-o", folder.path(name + ".o")});
  return within(fmt::format("the kernel {}, which --emit mlir shows", name), [&] {
    // For some chips it hands over to a second program, which lies beside it.
    run_tool(arguments, folder, {last_tool_.parent_path(), fs::canonical(compiler_).parent_path()});
    if (!fs::exists(folder.path(name + ".o")))
      throw Error("{} wrote no binary", last_tool_.filename().string());
    const std::string ir = read_file(folder.path("temps/module.hivm.opt.mlir"));
    check_needs_no_buffers(ir);
    const Signature signature = read_signature(declaration_of(ir, name));
    const Json metadata =
        derive_metadata(kernel, ir, signature, read_file(folder.path(name + ".o")));

    TbeUse use;
    use.output_count = 1;
    use.inputs.assign(signature.tensors - use.output_count, true);
    FileLog temporary;
    return import_tbe(folder.write(name + ".json", metadata.dump(2) + '\n'), use, temporary);
  });
}

}  // namespace kpack
