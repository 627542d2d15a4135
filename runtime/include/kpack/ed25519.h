/* Signature checks by libsodium. They are all in this header, so only a program that includes it
 * needs that library: link it with -lsodium. */
#ifndef KPACK_ED25519_H_
#define KPACK_ED25519_H_

#include <sodium.h>

#include "kpack/kpack.h"

#define KPACK_PUBLIC_KEY_BYTES 32

static inline int kpack_check_ed25519(void* key, const uint8_t* signature, const uint8_t* message,
                                      size_t size) {
  if (sodium_init() < 0) return -1;
  return crypto_sign_ed25519_verify_detached(signature, message, size, (const uint8_t*)key);
}

/* Hooks with which only a pack that is signed with this key opens. The key must outlive them. */
static inline kpack_hooks kpack_trust_key(const uint8_t key[KPACK_PUBLIC_KEY_BYTES]) {
  /* NOLINTNEXTLINE(modernize-use-nullptr): this is C too. */
  const kpack_hooks hooks = {(void*)key, kpack_check_ed25519, NULL, {0}};
  return hooks;
}

#endif /* KPACK_ED25519_H_ */
