#include "board.h"

enum Request {
  OPEN = 0x01,
  CLOSE = 0x02,
  WRITE = 0x05,
  READ = 0x06,
  FILE_LENGTH = 0x0c,
  EXIT = 0x20,
};
enum Mode { READING = 1, WRITING = 5 };

int ask_host(enum Request request, const uintptr_t* arguments);

static size_t length_of(const char* text) {
  size_t length = 0;
  while (text[length] != 0) ++length;
  return length;
}

static int open_file(const char* name, enum Mode mode) {
  return ask_host(OPEN, (uintptr_t[]){(uintptr_t)name, mode, length_of(name)});
}

static int console(enum Mode mode) {
  static int handles[2];
  int* handle = &handles[mode == WRITING];
  if (*handle == 0) *handle = open_file(":tt", mode);
  return *handle;
}

void board_print(const char* text) {
  ask_host(WRITE, (uintptr_t[]){(uintptr_t)console(WRITING), (uintptr_t)text, length_of(text)});
}

void board_print_number(int32_t number) {
  if (number < 0) board_print("-");
  if (number / 10 != 0) board_print_number(number < 0 ? -(number / 10) : number / 10);
  board_print((char[]){(char)('0' + (number < 0 ? -(number % 10) : number % 10)), 0});
}

bool board_read_word(char* word, size_t capacity) {
  size_t length = 0;
  for (uint8_t next = 0; board_receive(console(READING), &next, 1) == 1;) {
    if (next <= ' ' && length > 0) break;
    if (next > ' ' && length + 1 < capacity) word[length++] = (char)next;
  }
  word[length] = 0;
  return length > 0;
}

int board_open_download(const char* name, size_t* size) {
  const int download = open_file(name, READING);
  if (download >= 0) *size = (size_t)ask_host(FILE_LENGTH, (uintptr_t[]){(uintptr_t)download});
  return download;
}

size_t board_receive(int download, void* bytes, size_t capacity) {
  const uintptr_t arguments[] = {(uintptr_t)download, (uintptr_t)bytes, capacity};
  const size_t unread = (size_t)ask_host(READ, arguments);
  return unread < capacity ? capacity - unread : 0;
}

void board_close_download(int download) { ask_host(CLOSE, (uintptr_t[]){(uintptr_t)download}); }

void board_erase(const void* flash, size_t size) { __builtin_memset((void*)flash, 0xff, size); }

void board_program(const void* flash, const void* bytes, size_t size) {
  for (size_t i = 0; i < size; ++i) ((uint8_t*)flash)[i] &= ((const uint8_t*)bytes)[i];
}

/* The emulated board has no sensor, so this is a sawtooth. */
void board_read_sensor(int8_t* samples, size_t count) {
  for (size_t i = 0; i < count; ++i) samples[i] = (int8_t)((int)(i * 37 % 101) - 50);
}

void board_reset(void) {
  *(volatile uint32_t*)0xe000ed0c = 0x05fa0004; /* AIRCR: request a system reset. */
  for (;;) board_barrier();
}

_Noreturn void board_exit(int status) {
  const uintptr_t application_exit = 0x20026;
  for (;;) ask_host(EXIT, (uintptr_t[]){application_exit, (uintptr_t)status});
}

void board_fault(void) {
  board_print("fault\n");
  board_exit(3);
}
