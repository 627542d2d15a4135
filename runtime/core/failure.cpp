#include "failure.h"

#include "divide.h"

namespace kpack::core {

#if KPACK_STATIC_SHAPES

kpack_status fail_briefly(kpack_error* error, kpack_status status) {
  if (error == nullptr) return status;
  error->status = status;
  error->pattern = "status %0 (KPACK_STATIC_SHAPES)";
  error->subject = "";
  error->values[0] = status;
  return status;
}

#else

[[gnu::noinline]] kpack_status fail(kpack_error* error, kpack_status status, const char* pattern,
                                    const char* subject, const int64_t (&values)[3]) {
  if (error == nullptr) return status;
  error->status = status;
  error->pattern = pattern;
  error->subject = subject != nullptr ? subject : "";
  __builtin_memcpy(error->values, values, sizeof values);
  return status;
}

[[gnu::noinline]] kpack_status fail(kpack_error* error, kpack_status status, const char* pattern,
                                    const char* subject, size_t first, size_t second) {
  return fail(error, status, pattern, subject,
              {static_cast<int64_t>(first), static_cast<int64_t>(second), 0});
}

kpack_status fail(kpack_error* error, kpack_status status, const char* pattern,
                  const char* subject) {
  return fail(error, status, pattern, subject, 0, 0);
}

#endif

kpack_status check_alignment(kpack_error* error, const void* address, size_t alignment,
                             const char* subject) {
  if ((reinterpret_cast<uintptr_t>(address) & (alignment - 1)) == 0) return KPACK_OK;
  return fail(error, KPACK_MISALIGNED, "the %s must be aligned to %0 bytes", subject, alignment);
}

kpack_status outside(kpack_error* error) {
  return fail(error, KPACK_BUFFER_TOO_SMALL, "a tensor lies outside its buffer");
}

kpack_status no_such(kpack_error* error, const char* kind, uint32_t index) {
  return fail(error, KPACK_INVALID_ARGUMENT, "there is no %s %0", kind, index);
}

}  // namespace kpack::core

namespace {

/// Writes a number so that it ends at `end`, and returns its start.
const char* decimal(int64_t value, char* end) {
  auto rest = value < 0 ? 0 - static_cast<uint64_t>(value) : static_cast<uint64_t>(value);
  *end = 0;
  do {
    const uint64_t tens = kpack::core::divide(rest, 10);
    *--end = static_cast<char>('0' + (rest - 10 * tens));
    rest = tens;
  } while (rest != 0);
  if (value < 0) *--end = '-';
  return end;
}

}  // namespace

const char* kpack_error_text(const kpack_error* error, char* text, size_t size) {
  if (size == 0) return text;
  char digits[sizeof "-9223372036854775808"];
  const char* pattern = error->pattern != nullptr ? error->pattern : "";
  const char* insert = "";
  char* out = text;
  while (out < text + size - 1 && (*insert != 0 || *pattern != 0)) {
    if (*insert != 0) {
      *out++ = *insert++;
    } else if (*pattern != '%') {
      *out++ = *pattern++;
    } else {
      insert = pattern[1] == 's'
                   ? error->subject
                   : decimal(error->values[pattern[1] - '0'], &digits[sizeof digits - 1]);
      pattern += 2;
    }
  }
  *out = 0;
  return text;
}
