#pragma once

#include "compiler/frontend/kop_syntax.h"

namespace kpack::kop {

struct Token {
  enum class Kind : uint8_t { word, integer, real, string, symbol, end };
  Kind kind;
  std::string text;
  Place place;
  bool starts_line;
};

/// A character that belongs to no token comes out as a symbol, for the parser to complain of.
std::vector<Token> tokenise(const std::shared_ptr<const Source>& source);

}  // namespace kpack::kop
