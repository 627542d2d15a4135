/* Firmware that runs a pack from one flash slot, and takes updates into the other. It obeys:
 *
 *   run             run the present model
 *   update FILE     receive a pack, and switch to it if it passes every check
 *   interrupt FILE  the same, but lose power halfway through
 *   reset           start again
 */
#include "board.h"
#include "model.h"
#include "slots.h"

static const Slot* active; /* NULL until there is a good pack */
static Model model;

static void report(const char* event, const char* detail) {
  board_print(event);
  board_print(": ");
  board_print(detail);
  board_print("\n");
}

static void report_error(const char* event, const kpack_error* error) {
  char text[128];
  report(event, kpack_error_text(error, text, sizeof text));
}

static void switch_to(const Slot* slot, const Model* opened) {
  active = slot;
  model = *opened;
  report(slot == &flash_slots[0] ? "using slot 0" : "using slot 1", model.name);
}

/* Takes the newest committed slot that still passes its checks. */
static void boot(void) {
  const bool second_is_newer = flash_slots[1].generation > flash_slots[0].generation;
  for (int i = 0; i < 2; ++i) {
    const Slot* slot = &flash_slots[i ^ second_is_newer];
    Model opened;
    if (slot->generation != UNCOMMITTED &&
        model_open(&opened, slot->pack, sizeof slot->pack, NULL) == KPACK_OK) {
      switch_to(slot, &opened);
      return;
    }
  }
  report("boot", "no pack yet");
}

/* Gives the number of bytes that it wrote. */
static size_t download(const Slot* slot, const char* name, bool loses_power) {
  size_t size = 0;
  const int source = board_open_download(name, &size);
  if (source < 0) return 0;
  board_erase(slot, sizeof *slot);
  uint8_t page[64];
  size_t written = 0;
  while (written < sizeof slot->pack) {
    if (loses_power && written >= size / 2) {
      report(name, "power lost");
      board_reset();
    }
    const size_t room = sizeof slot->pack - written;
    const size_t count = board_receive(source, page, room < sizeof page ? room : sizeof page);
    if (count == 0) break;
    board_program(slot->pack + written, page, count);
    written += count;
  }
  board_close_download(source);
  return written;
}

static void update(const char* name, bool loses_power) {
  const Slot* spare = &flash_slots[active == &flash_slots[0]];
  const size_t size = download(spare, name, loses_power);

  /* A trial run also shows that the model fits, and that it needs no op from the firmware. */
  Model candidate;
  Result ignored;
  kpack_error error;
  if (model_open(&candidate, spare->pack, size, &error) != KPACK_OK ||
      model_run(&candidate, &ignored, &error) != KPACK_OK) {
    board_print("refused ");
    report_error(name, &error);
    return;
  }
  const uint32_t generation = active != NULL ? active->generation + 1 : 1;
  board_program(&spare->generation, &generation, sizeof generation);
  switch_to(spare, &candidate);
}

static void run(void) {
  Result result;
  kpack_error error;
  if (active == NULL) {
    report("run", "no pack yet");
  } else if (model_run(&model, &result, &error) != KPACK_OK) {
    report_error(model.name, &error);
  } else {
    board_print(model.name);
    board_print(":");
    for (size_t i = 0; i < result.size; ++i) {
      board_print(" ");
      board_print_number(result.bytes[i]);
    }
    board_print("\n");
  }
}

static bool is(const char* word, const char* command) {
  return __builtin_strcmp(word, command) == 0;
}

int main(void) {
  boot();
  for (char word[256]; board_read_word(word, sizeof word);) {
    const bool loses_power = is(word, "interrupt");
    if (is(word, "run")) {
      run();
    } else if (is(word, "reset")) {
      board_reset();
    } else if (loses_power || is(word, "update")) {
      if (board_read_word(word, sizeof word)) update(word, loses_power);
    } else {
      report(word, "expected run, update FILE, interrupt FILE or reset");
    }
  }
  return 0;
}
