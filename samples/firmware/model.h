/* All that this firmware has to do with kpack. */
#ifndef MODEL_H_
#define MODEL_H_

#include <kpack/kpack.h>

typedef struct Model {
  const char* name;
  kpack_variant variant;
} Model;

/* Checks the signature, every byte and the CPU. The model stays where it is, in flash. */
kpack_status model_open(Model* model, const void* flash, size_t size, kpack_error* error);

/* The model's first output, until the next run. */
typedef struct Result {
  const int8_t* bytes;
  size_t size;
} Result;

/* Runs the model on the sensor's samples. One that does not fit in RAM is refused. */
kpack_status model_run(const Model* model, Result* result, kpack_error* error);

#endif /* MODEL_H_ */
