%.kpack %_pack.h %_pack.o: %.json
	kpack compile '$<' $(KPACKFLAGS) -o '$*.kpack' \
	  --header '$*_pack.h' --object '$*_pack.o' --depfile '$*.kpack.d'

classify: classify.c classify.kpack classify_pack.o
	$(CC) -o $@ classify.c classify_pack.o $(shell pkg-config --cflags --libs kpack)

-include $(wildcard *.kpack.d)
