/* SHA-512, as in FIPS 180-4. */
#ifndef SHA512_H_
#define SHA512_H_

#include <stddef.h>
#include <stdint.h>

typedef struct Sha512 {
  uint64_t state[8];
  uint64_t block[16];
  uint64_t length; /* in bytes */
} Sha512;

void sha512_start(Sha512* hash);
void sha512_add(Sha512* hash, const uint8_t* bytes, size_t size);
void sha512_finish(Sha512* hash, uint8_t digest[64]);

#endif /* SHA512_H_ */
