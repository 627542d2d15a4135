// The fixed start of a pack, and its checksum. Freestanding: the runtime core includes it.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace kpack::schema {

/// The line ends and the high bit show a transfer that treated the file as text.
inline constexpr uint8_t file_magic[8] = {0x89, 'K', 'P', 'K', '\r', '\n', 0x1a, '\n'};
inline constexpr uint16_t format_version = 1;

enum class SignatureKind : uint16_t { none, ed25519 };

/// Little-endian, like the rest of the file. The index follows at once.
struct FileHeader {
  uint8_t magic[8];
  uint16_t format;
  uint16_t abi;
  uint32_t alignment;  ///< What the pack's address must be a multiple of.
  uint64_t file_size;
  uint32_t index_size;
  uint32_t index_checksum;
  SignatureKind signature_kind;
  uint16_t signature_size;  ///< The file ends with this many bytes that are not signed.
  uint8_t reserved[24];
  uint32_t header_checksum;  ///< Of the bytes before it.
};
static_assert(sizeof(FileHeader) == 64);

/// Follows the last segment, unaligned. A signature of any kind starts with such a checksum.
struct Ed25519Signature {
  uint8_t checksum[4];  ///< Of the rest, so that damage shows without a key.
  uint8_t bytes[64];    ///< Of the whole file up to this struct.
};

/// XXH32 with seed 0. It needs no table, and every step is a bijection, so a change within one
/// aligned word always changes the result.
[[gnu::noinline]] inline uint32_t checksum(const void* data, size_t size) {
  constexpr uint32_t prime[] = {2654435761U, 2246822519U, 3266489917U, 668265263U, 374761393U};
  const auto rotate = [](uint32_t x, int bits) { return x << bits | x >> (32 - bits); };
  const auto* next = static_cast<const uint8_t*>(data);
  const auto word = [&next] {
    uint32_t value = 0;
    __builtin_memcpy(&value, next, sizeof value);
    next += sizeof value;
    return value;
  };

  uint32_t hash = prime[4];
  if (size >= 16) {
    uint32_t lane[] = {prime[0] + prime[1], prime[1], 0, 0 - prime[0]};
    for (size_t stripes = size / 16; stripes > 0; --stripes) {
      for (uint32_t& state : lane) state = rotate(state + word() * prime[1], 13) * prime[0];
    }
    hash = rotate(lane[0], 1) + rotate(lane[1], 7) + rotate(lane[2], 12) + rotate(lane[3], 18);
  }
  hash += static_cast<uint32_t>(size);
  for (size_t i = size % 16 / 4; i > 0; --i) hash = rotate(hash + word() * prime[2], 17) * prime[3];
  for (size_t i = size % 4; i > 0; --i) hash = rotate(hash + *next++ * prime[4], 11) * prime[0];
  hash = (hash ^ hash >> 15) * prime[1];
  hash = (hash ^ hash >> 13) * prime[2];
  return hash ^ hash >> 16;
}

}  // namespace kpack::schema
