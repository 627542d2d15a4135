// All of the C library that the core needs, for a toolchain that comes without one.
#include <stddef.h>
#include <stdint.h>

extern "C" {

void* memcpy(void* to, const void* from, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) static_cast<char*>(to)[i] = static_cast<const char*>(from)[i];
  return to;
}

void* memset(void* to, int value, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) static_cast<char*>(to)[i] = static_cast<char>(value);
  return to;
}

int memcmp(const void* a, const void* b, size_t bytes) {
  int difference = 0;
  for (size_t i = 0; i < bytes && difference == 0; ++i)
    difference = static_cast<const uint8_t*>(a)[i] - static_cast<const uint8_t*>(b)[i];
  return difference;
}

int strcmp(const char* a, const char* b) {
  for (; *a != 0 && *a == *b; ++a) ++b;
  return static_cast<uint8_t>(*a) - static_cast<uint8_t>(*b);
}

#ifdef __ARM_EABI__
// Clang calls the same by the Arm ABI's names. A 4 or an 8 promises that alignment.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
#define KPACK_ARM_ABI_NAMES(suffix)                                                     \
  [[gnu::weak]] void __aeabi_memcpy##suffix(void* to, const void* from, size_t bytes) { \
    memcpy(to, from, bytes);                                                            \
  }                                                                                     \
  [[gnu::weak]] void __aeabi_memset##suffix(void* to, size_t bytes, int value) {        \
    memset(to, value, bytes);                                                           \
  }                                                                                     \
  [[gnu::weak]] void __aeabi_memclr##suffix(void* to, size_t bytes) { memset(to, 0, bytes); }
KPACK_ARM_ABI_NAMES()
KPACK_ARM_ABI_NAMES(4)
KPACK_ARM_ABI_NAMES(8)
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
#endif
}
