// The syntax tree of a .kop file. docs/op-language.md describes the language.
#pragma once

#include "compiler/frontend/model.h"

namespace kpack::kop {

struct Source {
  std::string path;
  std::string text;
};

/// A place in a file.
struct Place {
  std::shared_ptr<const Source> source;
  size_t offset = 0;

  /// `file:line:column: message`, then the line with a caret under the place.
  std::string describe(const std::string& message) const;
};

struct Term {
  enum class Kind : uint8_t {
    integer,
    real,
    string,
    name,
    ellipsis,
    list,       ///< [operands...]
    operation,  ///< `text` is the operator, or "if".
    index,      ///< operands[0][operands[1]...]
    call,       ///< text(operands...)
    argument,   ///< text = operands[0]
    range,      ///< text < operands[0]
    reduction,  ///< text(ranges...: operands.back())
  };

  Kind kind = Kind::name;
  std::string text;
  Place place;
  std::vector<Term> operands;
  int depth = 1;
};

struct Parameter {
  std::string name;
  Place place;
  std::string type;
  std::vector<Term> dims;  ///< Of a tensor.
  bool is_list = false;    ///< Of an attribute, as is the next.
  std::optional<Term> fallback;
};

struct Statement {
  Place place;
  std::vector<std::string> targets;
  /// Names for an output, whose shape gives their extents; ranges for a local tensor.
  std::optional<std::vector<Term>> indices;
  Term value;
};

struct Definition {
  std::string name;
  Place place;
  std::map<std::string, std::vector<DType>> type_parameters;  ///< An empty list allows any.
  std::vector<Parameter> inputs;
  std::vector<Parameter> attributes;
  std::vector<Parameter> outputs;
  std::vector<Statement> body;
};

using Library = std::map<std::string, Definition>;

/// Adds a file's ops to `library`, and what is wrong with them to `errors`.
void parse(Source source, Library& library, std::vector<std::string>& errors);

}  // namespace kpack::kop
