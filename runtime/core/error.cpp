#include "runtime/core/error.h"

namespace kpack::core {

kpack_status fail(kpack_error* error, kpack_status status, const char* pattern,
                  const char* subject) {
  return fail(error, status, pattern, subject, 0);
}

kpack_status fail(kpack_error* error, kpack_status status, const char* pattern, const char* subject,
                  int64_t first, int64_t second, int64_t third) {
  if (error != nullptr) *error = {status, pattern, subject, {first, second, third}};
  return status;
}

}  // namespace kpack::core

const char* kpack_error_text(const kpack_error* error, char* text, size_t size) {
  if (size == 0) return text;
  size_t length = 0;
  const auto put = [&](char c) {
    if (length + 1 < size) text[length++] = c;
  };
  for (const char* next = error->pattern; next != nullptr && *next != 0; ++next) {
    if (*next != '%') {
      put(*next);
    } else if (*++next == 's') {
      for (const char* c = error->subject; *c != 0; ++c) put(*c);
    } else {
      const int64_t value = error->values[*next - '0'];
      if (value < 0) put('-');
      const auto magnitude =
          value < 0 ? 0 - static_cast<uint64_t>(value) : static_cast<uint64_t>(value);
      uint64_t unit = 1;
      while (magnitude / unit >= 10) unit *= 10;
      for (; unit > 0; unit /= 10) put(static_cast<char>('0' + magnitude / unit % 10));
    }
  }
  text[length] = 0;
  return text;
}
