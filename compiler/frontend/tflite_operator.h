#pragma once

#include "compiler/frontend/model.h"
#include "compiler/frontend/tflite_table.h"

namespace kpack::tflite {

/// The builtin op that an entry of the file's list of operator codes stands for, or "CUSTOM".
std::string name_of(const Table& code);

/// A node with the type that `code` names, and with the options of `op` as its attributes.
Node read_operator(const Table& op, const Table& code);

}  // namespace kpack::tflite
