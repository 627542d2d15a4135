# Bare-metal firmware for QEMU's Cortex-M4 board. docs/firmware.md walks through it.
ROOT = ../..
KPACK = $(ROOT)/build/kpack
OUT = build

FLAGS = -mcpu=cortex-m4 -mfloat-abi=hard -Os -Wall -Wextra -ffreestanding -ffunction-sections \
  -fdata-sections -I$(ROOT)/runtime/include -I$(ROOT)/schema
CORE = $(wildcard $(ROOT)/runtime/core/*.cpp) $(ROOT)/runtime/cross/libc.cpp
HEADERS = $(wildcard *.h */*.h $(ROOT)/runtime/core/*.h $(ROOT)/runtime/include/kpack/*.h)
SOURCES = startup.S $(wildcard *.c bootloader/*.c) $(OUT)/key.c
PACKS = $(addprefix $(OUT)/,a.kpack b.kpack damaged.kpack unsigned.kpack m55.kpack)

all: $(OUT)/firmware.elf $(PACKS)

# Takes commands from standard input: `make run < demo.txt`.
run: all
	@cd $(OUT) && qemu-system-arm -M mps2-an386 -display none -serial none -monitor none \
	  -semihosting -kernel firmware.elf

$(OUT)/firmware.elf: $(SOURCES) $(OUT)/core.o $(HEADERS) firmware.ld
	arm-none-eabi-gcc $(FLAGS) $(SOURCES) $(OUT)/core.o -nostdlib -lgcc -T firmware.ld \
	  -Wl,--gc-sections -o $@

$(OUT)/core.o: $(CORE) $(HEADERS) | $(OUT)
	arm-none-eabi-g++ $(FLAGS) -fno-exceptions -fno-rtti $(CORE) -nostdlib -r -o $@

$(OUT)/key.c: | $(OUT)
	key=$$($(KPACK) keygen $(OUT)/release) && echo "const unsigned char trusted_key[] = $$key;" > $@

# Packs. None is a prerequisite of the firmware, which knows nothing of them.
SIGN = $(KPACK) sign $@ --key $(OUT)/release.key

$(OUT)/a.kpack: magnitude.json $(OUT)/key.c
	$(KPACK) compile $< --target cortex-m4 -o $@ && $(SIGN)

$(OUT)/b.kpack: peaks.kop $(OUT)/key.c
	$(KPACK) compile $< --target cortex-m4 -o $@ && $(SIGN)

$(OUT)/m55.kpack: peaks.kop $(OUT)/key.c
	$(KPACK) compile $< --target cortex-m55 -o $@ && $(SIGN)

$(OUT)/unsigned.kpack: peaks.kop | $(OUT)
	$(KPACK) compile $< --target cortex-m4 -o $@

$(OUT)/damaged.kpack: $(OUT)/b.kpack
	cp $< $@ && printf oops | dd of=$@ bs=1 seek=300 conv=notrunc status=none

$(OUT):
	mkdir -p $@

.PHONY: all run
.DELETE_ON_ERROR:
