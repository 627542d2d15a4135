/* Continues a list of token ids with a language model, taking the likeliest token at each step.
 * The pack keeps its cache as state, and has a bound on every dim: see docs/state.md. So all memory
 * is found once, before the first run. */
#include <kpack/host.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 64, MOST_INPUTS = 3, MOST_BLOCKS = MOST_INPUTS + 5 };

typedef struct {
  kpack_context* context;
  uint32_t input_count;
  kpack_tensor_info inputs[MOST_INPUTS]; /* at their largest */
  int64_t* values[MOST_INPUTS];
  float* logits;
  int64_t most_tokens; /* in one run */
} Model;

static kpack_error error;
static void* blocks[MOST_BLOCKS];
static int block_count;

static void quit(const char* message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void check(kpack_status status) {
  char text[256];
  if (status != KPACK_OK) quit(kpack_error_text(&error, text, sizeof text));
}

static void* take(size_t bytes) {
  void* block = aligned_alloc(ALIGNMENT, (bytes / ALIGNMENT + 1) * ALIGNMENT);
  if (block == NULL) quit("out of memory");
  return blocks[block_count++] = block;
}

static int is_named(const kpack_tensor_info* info, const char* name) {
  return strcmp(info->name, name) == 0;
}

static void bind_tensors(Model* model) {
  for (uint32_t i = 0; i < model->input_count; ++i) {
    kpack_tensor_info* input = &model->inputs[i];
    check(kpack_tensor(model->context, KPACK_INPUT, i, KPACK_BOUND, input, &error));
    if (input->dtype != KPACK_INT64 || input->shape.rank != 2)
      quit("expected inputs of int64 rows");
    if (is_named(input, "input_ids")) model->most_tokens = input->shape.dims[1];
    model->values[i] = take((size_t)input->bytes);
    check(kpack_bind_input(model->context, i, model->values[i], (size_t)input->bytes, &error));
  }
  kpack_tensor_info output;
  check(kpack_tensor(model->context, KPACK_OUTPUT, 0, KPACK_BOUND, &output, &error));
  if (model->most_tokens < 1 || output.dtype != KPACK_FLOAT32 || output.shape.rank != 3)
    quit("expected input_ids, and logits of float32");
  model->logits = take((size_t)output.bytes);
  check(kpack_bind_output(model->context, 0, model->logits, (size_t)output.bytes, &error));
}

static Model start(const kpack_variant* variant) {
  const size_t state_bytes = kpack_state_size(variant);
  if (state_bytes == 0 || variant->input_count > MOST_INPUTS || variant->output_count != 1)
    quit("compile the model with --state 'past_key_values.*=present.*'");
  Model model = {.input_count = variant->input_count};
  check(kpack_context_init(variant, take(variant->context_size), variant->context_size,
                           &model.context, &error));
  check(kpack_bind_state(model.context, take(state_bytes), state_bytes, &error));
  check(kpack_reset_state(model.context, &error));

  int64_t arena_bytes;
  check(kpack_arena_size(model.context, KPACK_BOUND, &arena_bytes, &error));
  check(kpack_bind_arena(model.context, take((size_t)arena_bytes), (size_t)arena_bytes, &error));
  bind_tensors(&model);
  return model;
}

/* Adds the tokens to the cache, and gives the likeliest next one. */
static int64_t feed(const Model* model, const int64_t* tokens, int64_t count) {
  int64_t past;
  check(kpack_state_length(model->context, &past, &error));
  kpack_shape shapes[MOST_INPUTS];
  for (uint32_t i = 0; i < model->input_count; ++i) {
    const int is_mask = is_named(&model->inputs[i], "attention_mask");
    shapes[i] = (kpack_shape){2, {1, is_mask ? past + count : count}};
  }
  /* This refuses shapes past the bounds, so the buffers have room for what follows. */
  check(kpack_resize(model->context, shapes, model->input_count, &error));
  for (uint32_t i = 0; i < model->input_count; ++i) {
    const int is_ids = is_named(&model->inputs[i], "input_ids");
    const int is_positions = is_named(&model->inputs[i], "position_ids");
    for (int64_t k = 0; k < shapes[i].dims[1]; ++k)
      model->values[i][k] = is_ids ? tokens[k] : is_positions ? past + k : 1;
  }
  check(kpack_run(model->context, NULL, &error));

  kpack_tensor_info output;
  check(kpack_tensor(model->context, KPACK_OUTPUT, 0, KPACK_ACTUAL, &output, &error));
  const int64_t words = output.shape.dims[2];
  const float* last = model->logits + (output.shape.dims[1] - 1) * words;
  int64_t best = 0;
  for (int64_t word = 1; word < words; ++word) best = last[word] > last[best] ? word : best;
  return best;
}

int main(int argc, char** argv) {
  if (argc < 4) quit("usage: generate PACK COUNT TOKEN...");
  const int64_t wanted = strtoll(argv[2], NULL, 10);
  const int64_t length = argc - 3;
  int64_t* prompt = take((size_t)length * sizeof *prompt);
  for (int64_t i = 0; i < length; ++i) prompt[i] = strtoll(argv[3 + i], NULL, 10);

  kpack_module* module;
  kpack_variant variant;
  check(kpack_module_open(argv[1], &module, &error));
  check(kpack_module_select(module, NULL, &variant, &error));
  const Model model = start(&variant);

  int64_t token = 0;
  for (int64_t done = 0; done < length; done += model.most_tokens) {
    const int64_t left = length - done;
    token = feed(&model, prompt + done, left < model.most_tokens ? left : model.most_tokens);
  }
  for (int64_t i = 0; i < wanted; ++i) {
    if (i > 0) token = feed(&model, &token, 1);
    printf("%lld\n", (long long)token);
  }
  while (block_count > 0) free(blocks[--block_count]);
  kpack_module_close(module);
  return 0;
}
