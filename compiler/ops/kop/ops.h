#pragma once

#include "compiler/frontend/kop_syntax.h"
#include "compiler/ops/table.h"

namespace kpack::kop {

/// Reads .kop files. One Error reports all that is wrong with them, unknown calls and recursion
/// too.
Library read_library(const std::vector<std::string>& paths, FileLog& files);

/// The ONNX op of this name or, failing that, the Ascend one. Null if there is neither.
const OpDefinition* find_builtin(const std::string& name);

/// Gives the outputs of one use of an op.
Tensors instantiate(const Library& library, const Definition& op, const Call& call);

/// One model for each op, whose dims are symbols. `types` binds type parameters; one that it leaves
/// out takes its first choice, or float32. `attributes` holds numbers between commas.
std::vector<Model> standalone_models(const Library& library,
                                     const std::map<std::string, DType>& types,
                                     const std::map<std::string, std::string>& attributes);

KnownAttributes attributes_of(const Definition& op);

}  // namespace kpack::kop
