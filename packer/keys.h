// Ed25519 keys, in the PEM files that OpenSSL also reads and writes (RFC 8410).
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>

namespace kpack {

using PublicKey = std::array<uint8_t, 32>;

struct PrivateKey {
  std::array<uint8_t, 32> seed;
};

/// These two throw an Error that names the file, and says what it holds instead.
PublicKey read_public_key(const std::filesystem::path& path);
PrivateKey read_private_key(const std::filesystem::path& path);

/// Writes a new pair, replacing no file. Only its owner can read the private key.
PublicKey generate_keys(const std::filesystem::path& private_path,
                        const std::filesystem::path& public_path);

}  // namespace kpack
