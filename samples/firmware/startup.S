/* Reset, and the few instructions that C has no words for. */
  .syntax unified
  .thumb

  .section .vectors, "a"
  .word stack_top, start, board_fault, board_fault

  .text
  .thumb_func
start:
  ldr r0, =0xe000ed88 /* CPACR: turn the FPU on. */
  mov r1, #0xf << 20
  str r1, [r0]
  bl board_barrier
  ldr r0, =bss_start
  movs r1, #0
  ldr r2, =bss_end
  subs r2, r0
  bl memset
  bl main
  b board_exit

  .global board_barrier
  .thumb_func
board_barrier:
  dsb
  isb
  bx lr

  .global ask_host
  .thumb_func
ask_host:
  bkpt 0xab
  bx lr
