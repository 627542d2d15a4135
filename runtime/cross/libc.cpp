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
}
