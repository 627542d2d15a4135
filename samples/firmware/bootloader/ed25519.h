/* Stands for the crypto that a product's bootloader already has. It follows RFC 8032 as plainly as
 * it can, and is tested to accept just what libsodium does. It has had no security review: in a
 * product, call your own library instead. */
#ifndef ED25519_H_
#define ED25519_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

bool ed25519_verify(const uint8_t key[32], const uint8_t signature[64], const uint8_t* message,
                    size_t size);

#endif /* ED25519_H_ */
