/* Two places in flash for a pack. An update never writes to the one that is in use. */
#ifndef SLOTS_H_
#define SLOTS_H_

#include <stdint.h>

#define SLOT_BYTES (1 << 20)
#define UNCOMMITTED UINT32_MAX /* what erased flash reads as */

typedef struct Slot {
  /* Counts the updates. It is written last, once the pack has passed every check. */
  uint32_t generation;
  _Alignas(64) uint8_t pack[SLOT_BYTES - 64];
} Slot;

/* Placed by firmware.ld. */
extern Slot flash_slots[2];

#endif /* SLOTS_H_ */
