/* The board's code memory stands for flash: the firmware, then two slots of 1 MiB. */
flash_slots = 1M;
stack_top = 0x20000000 + 16K;

SECTIONS {
  .text 0 : { KEEP(*(.vectors)) *(.text* .rodata*) }
  .ARM.exidx : { *(.ARM.exidx*) }
  .bss stack_top (NOLOAD) : { bss_start = .; *(.bss*) bss_end = .; }
  .data : { *(.data*) }
}
ASSERT(SIZEOF(.data) == 0, "startup.S does not copy initialised data")
