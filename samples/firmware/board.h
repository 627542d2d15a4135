/* All that depends on the board. Here the console and the downloads are QEMU's semihosting. */
#ifndef BOARD_H_
#define BOARD_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void board_print(const char* text);
void board_print_number(int32_t number);

/* Reads up to the next white space. False at the end of the input. */
bool board_read_word(char* word, size_t capacity);

/* Gives a handle, or -1, and the download's size. */
int board_open_download(const char* name, size_t* size);
/* Gives the number of bytes that arrived. */
size_t board_receive(int download, void* bytes, size_t capacity);
void board_close_download(int download);

/* As in NOR flash, erasing sets every bit, and programming only clears bits. */
void board_erase(const void* flash, size_t size);
void board_program(const void* flash, const void* bytes, size_t size);

/* Waits for all writes, and drops any instructions that were fetched ahead. */
void board_barrier(void);

void board_read_sensor(int8_t* samples, size_t count);

/* The flash keeps its contents. */
_Noreturn void board_reset(void);

#endif /* BOARD_H_ */
