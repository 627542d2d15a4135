#include "packer/signing.h"

#include <sodium.h>

#include <cstring>

#include "packer/support/error.h"
#include "schema/file_header.h"

namespace kpack {

std::vector<std::byte> sign_pack(Bytes pack, const PrivateKey& key) {
  schema::FileHeader header;
  schema::Ed25519Signature signature;
  std::memcpy(&header, pack.data(), sizeof header);
  const size_t signed_size = header.file_size - header.signature_size;

  // The header is signed too, so it must first say that there is a signature.
  header.signature_kind = schema::SignatureKind::ed25519;
  header.signature_size = sizeof signature;
  header.file_size = signed_size + sizeof signature;
  header.header_checksum = schema::checksum(&header, offsetof(schema::FileHeader, header_checksum));
  std::vector<std::byte> file(header.file_size);
  std::memcpy(file.data(), pack.data(), signed_size);
  std::memcpy(file.data(), &header, sizeof header);

  if (sodium_init() < 0) throw Error("libsodium cannot start");
  PublicKey public_key;
  uint8_t expanded[crypto_sign_ed25519_SECRETKEYBYTES];
  crypto_sign_ed25519_seed_keypair(public_key.data(), expanded, key.seed.data());
  crypto_sign_ed25519_detached(signature.bytes, nullptr,
                               reinterpret_cast<const uint8_t*>(file.data()), signed_size,
                               expanded);
  const uint32_t checksum = schema::checksum(signature.bytes, sizeof signature.bytes);
  std::memcpy(signature.checksum, &checksum, sizeof checksum);
  std::memcpy(&file[signed_size], &signature, sizeof signature);
  return file;
}

}  // namespace kpack
