// Recursive descent. After an error it skips to the next statement or op, so a run reports several.
#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <set>

#include "compiler/frontend/kop_tokens.h"

namespace kpack::kop {
namespace {

using Kind = Term::Kind;

constexpr int max_depth = 200;
constexpr size_t max_errors = 20;

/// Loosest first.
const std::vector<std::set<std::string>> operators = {
    {"||"}, {"&&"}, {"==", "!=", "<", "<=", ">", ">="}, {"+", "-"}, {"*", "/", "%"}};
constexpr size_t sum_level = 3;

class Parser {
 public:
  Parser(std::vector<Token> tokens, std::vector<std::string>& errors)
      : tokens_(std::move(tokens)), errors_(errors) {}

  void parse_file(Library& library) {
    while (peek().kind != Token::Kind::end && errors_.size() < max_errors) {
      recovering([&] { return peek().text == "op"; },
                 [&] {
                   Definition op = parse_op();
                   if (library.contains(op.name))
                     report(op.place, fmt::format("op {} is defined twice", op.name));
                   library.emplace(op.name, std::move(op));
                 });
    }
  }

 private:
  struct Abandoned {};

  const Token& peek(size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }
  void report(const Place& place, const std::string& message) {
    if (errors_.size() < max_errors) errors_.push_back(place.describe(message));
  }
  [[noreturn]] void expected(const std::string& what) {
    report(peek().place,
           fmt::format("expected {}, but found {}", what,
                       peek().kind == Token::Kind::end ? "the end of the file"
                                                       : '"' + peek().text.substr(0, 40) + '"'));
    throw Abandoned();
  }
  bool accept(const std::string& text) {
    const bool found = peek().text == text;
    next_ += found ? 1 : 0;
    return found;
  }
  void expect(const std::string& text) {
    if (!accept(text)) expected('"' + text + '"');
  }
  Token word(const std::string& what) {
    if (peek().kind != Token::Kind::word) expected(what);
    return tokens_[next_++];
  }

  /// Items between commas, up to `close`.
  void list(const std::string& close, const std::function<void()>& item) {
    while (!accept(close)) {
      item();
      if (peek().text != close && !accept(",")) expected(fmt::format(R"("," or "{}")", close));
    }
  }

  void recovering(const std::function<bool()>& is_restart, const std::function<void()>& action) {
    const size_t start = next_;
    try {
      action();
    } catch (const Abandoned&) {
      nesting_ = 0;
      next_ = std::max(next_, start + 1);
      while (peek().kind != Token::Kind::end && !is_restart()) ++next_;
    }
  }

  void declare(const std::string& name, const Place& place) {
    if (!names_.insert(name).second) report(place, fmt::format("\"{}\" is defined twice", name));
  }

  void check_depth(int depth, const Place& place) {
    if (depth <= max_depth) return;
    report(place, fmt::format("the expression nests past the limit of {} levels", max_depth));
    throw Abandoned();
  }

  Term make(Kind kind, const Token& token, std::vector<Term> operands = {}) {
    Term term{kind, token.text, token.place, std::move(operands)};
    for (const Term& operand : term.operands) term.depth = std::max(term.depth, operand.depth + 1);
    check_depth(term.depth, token.place);
    return term;
  }

  Term range() {
    const Token name = word("an index");
    expect("<");
    Term extent = binary(sum_level);
    declare(name.text, name.place);
    return make(Kind::range, name, {std::move(extent)});
  }

  /// `sum(k < K: ...)` and `max(a < b, c)` start alike.
  bool has_colon_ahead() const {
    for (size_t ahead = 0, depth = 0; peek(ahead).kind != Token::Kind::end && ahead < 4096;
         ++ahead) {
      const std::string& text = peek(ahead).text;
      if (depth == 0 && (text == ":" || text == ")" || text == "]")) return text == ":";
      if (text == "(" || text == "[") ++depth;
      if (text == ")" || text == "]") --depth;
    }
    return false;
  }

  Term call(const Token& name) {
    std::vector<Term> operands;
    if (peek(1).text == "<" && has_colon_ahead()) {
      const std::set<std::string> outer = names_;
      list(":", [&] { operands.push_back(range()); });
      operands.push_back(expression());
      expect(")");
      names_ = outer;
      return make(Kind::reduction, name, std::move(operands));
    }
    list(")", [&] {
      if (peek(1).text != "=") return operands.push_back(expression());
      const Token attribute = word("an attribute");
      expect("=");
      operands.push_back(make(Kind::argument, attribute, {expression()}));
    });
    return make(Kind::call, name, std::move(operands));
  }

  Term primary() {
    const Token token = peek();
    std::vector<Term> items;
    if (accept("(")) {
      Term inner = expression();
      expect(")");
      return inner;
    }
    if (accept("[")) {
      list("]", [&] { items.push_back(expression()); });
      return make(Kind::list, token, std::move(items));
    }
    if (token.kind == Token::Kind::symbol || token.kind == Token::Kind::end)
      expected("an expression");
    ++next_;
    if (token.kind != Token::Kind::word)
      return make(token.kind == Token::Kind::integer ? Kind::integer
                  : token.kind == Token::Kind::real  ? Kind::real
                                                     : Kind::string,
                  token);
    if (accept("(")) return call(token);
    if (in_signature_) names_.insert(token.text);
    if (!names_.contains(token.text))
      report(token.place, fmt::format("\"{}\" is not defined", token.text));
    return make(Kind::name, token);
  }

  Term ellipsis_or(const std::function<Term()>& other, bool is_first) {
    const Token token = peek();
    return is_first && accept("...") ? make(Kind::ellipsis, token) : other();
  }

  Term unary() {
    const Token token = peek();
    check_depth(++nesting_, token.place);
    Term term = accept("-") || accept("!") ? make(Kind::operation, token, {unary()}) : primary();
    if (accept("[")) {
      std::vector<Term> operands = {std::move(term)};
      list("]", [&] {
        operands.push_back(ellipsis_or([&] { return expression(); }, operands.size() == 1));
      });
      term = make(Kind::index, token, std::move(operands));
    }
    --nesting_;
    return term;
  }

  Term binary(size_t level) {
    if (level == operators.size()) return unary();
    Term left = binary(level + 1);
    while (operators[level].contains(peek().text)) {
      const Token token = tokens_[next_++];
      left = make(Kind::operation, token, {std::move(left), binary(level + 1)});
    }
    return left;
  }

  Term expression() {
    const Token token = peek();
    if (!accept("if")) return binary(0);
    check_depth(++nesting_, token.place);
    std::vector<Term> operands = {expression()};
    for (const char* keyword : {"then", "else"}) {
      expect(keyword);
      operands.push_back(expression());
    }
    --nesting_;
    return make(Kind::operation, token, std::move(operands));
  }

  Parameter parameter(const Definition& op, bool is_attribute) {
    const Token name = word("a name");
    expect(":");
    const Token type = word("a type");
    Parameter result{name.text, name.place, type.text, {}, false, {}};
    const bool is_known = is_attribute
                              ? type.text == "int" || type.text == "float" || type.text == "bool"
                              : op.type_parameters.contains(type.text) || dtype_named(type.text);
    if (!is_known)
      report(type.place,
             fmt::format("\"{}\" is not {}", type.text,
                         is_attribute ? "int, float or bool" : "a dtype or a type parameter"));
    if (!is_attribute) {
      expect("[");
      list("]", [&] {
        result.dims.push_back(ellipsis_or([&] { return binary(sum_level); }, result.dims.empty()));
      });
      return result;
    }
    result.is_list = accept("[");
    if (result.is_list) expect("]");
    if (accept("=")) result.fallback = expression();
    return result;
  }

  void parse_signature(Definition& op) {
    if (accept("<")) {
      list(">", [&] {
        std::vector<DType>& allowed = op.type_parameters[word("a type parameter").text];
        for (bool more = accept(":"); more; more = accept("|")) {
          if (!dtype_named(peek().text)) expected("a dtype");
          allowed.push_back(dtype_named(tokens_[next_++].text).value());
        }
      });
    }
    expect("(");
    list(")", [&] {
      accept("attr") ? op.attributes.push_back(parameter(op, true))
                     : op.inputs.push_back(parameter(op, false));
    });
    expect("->");
    expect("(");
    list(")", [&] { op.outputs.push_back(parameter(op, false)); });
    for (const Parameter& attribute : op.attributes) names_.insert(attribute.name);
    for (const Parameter& input : op.inputs) declare(input.name, input.place);
  }

  void parse_statement(Definition& op) {
    const bool is_local = accept("let");
    Statement statement{peek().place, {}, {}, {}};
    do {
      statement.targets.push_back(word("a tensor's name").text);
      if (!is_local &&
          std::ranges::count(op.outputs, statement.targets.back(), &Parameter::name) == 0) {
        report(statement.place,
               fmt::format("\"{}\" is not an output; a local tensor starts with \"let\"",
                           statement.targets.back()));
      }
    } while (accept(","));
    // Even a statement that goes wrong defines its targets, or every later use would be an error
    // too.
    std::set<std::string> after = names_;
    after.insert(statement.targets.begin(), statement.targets.end());
    if (after.size() != names_.size() + statement.targets.size())
      report(statement.place, "this name is defined already");
    const std::shared_ptr<void> on_leaving(nullptr, [&](void*) { names_ = after; });

    if (statement.targets.size() == 1 && accept("[")) {
      std::vector<Term>& indices = statement.indices.emplace();
      const auto name = [&] {
        const Token index = word("an index");
        declare(index.text, index.place);
        return make(Kind::name, index);
      };
      list("]", [&] {
        indices.push_back(
            ellipsis_or([&] { return is_local ? range() : name(); }, indices.empty()));
      });
    }
    expect("=");
    statement.value = expression();
    if (!peek().starts_line && peek().text != "}" && !accept(";"))
      expected("the end of the statement");
    op.body.push_back(std::move(statement));
  }

  Definition parse_op() {
    expect("op");
    const Token name = word("the op's name");
    Definition op{name.text, name.place, {}, {}, {}, {}, {}};
    names_ = {"true", "false", "inf"};
    in_signature_ = true;
    parse_signature(op);
    in_signature_ = false;
    expect("{");
    const auto ends_body = [&] {
      return peek().text == "}" || peek().text == "op" || peek().kind == Token::Kind::end;
    };
    const auto is_restart = [&] {
      return ends_body() || peek().text == "let" ||
             (peek().starts_line &&
              std::ranges::count(op.outputs, peek().text, &Parameter::name) > 0);
    };
    while (!ends_body()) recovering(is_restart, [&] { parse_statement(op); });
    expect("}");
    for (const Parameter& output : op.outputs) {
      if (!names_.contains(output.name))
        report(output.place, fmt::format("the output \"{}\" is never assigned", output.name));
    }
    return op;
  }

  std::vector<Token> tokens_;
  std::vector<std::string>& errors_;
  size_t next_ = 0;
  int nesting_ = 0;
  bool in_signature_ = false;  ///< There, a new name is a dim.
  std::set<std::string> names_;
};

}  // namespace

void parse(Source source, Library& library, std::vector<std::string>& errors) {
  if (source.text.starts_with("\xef\xbb\xbf")) source.text.erase(0, 3);
  for (size_t i = 0; i < source.text.size(); ++i) {
    if (source.text[i] == '\r' && source.text[i + 1] != '\n') source.text[i] = '\n';
    if (source.text[i] == 0) source.text[i] = '?';  // It would end a message that shows its line.
  }
  Parser(tokenise(std::make_shared<const Source>(std::move(source))), errors).parse_file(library);
}

}  // namespace kpack::kop
