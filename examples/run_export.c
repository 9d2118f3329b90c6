/* Runs MiniLM after `plait export model.onnx -o minilm`, and prints the start of each result. */
#include <stdio.h>

#include "minilm.h"

static int fail(void) { return fprintf(stderr, "%s\n", plait_last_error()) > 0; }

int main(void) {
  const int64_t ids[] = {101, 7592, 2088, 1010, 2153, 102};
  const int64_t mask[] = {1, 1, 1, 1, 1, 1};
  const int64_t types[6] = {0};
  plait_model* model;
  if (plait_load_export(&plait_export_minilm, "minilm.safetensors", 0, &model)) return fail();
  for (int64_t length = 3; length <= 6; length += 3) {
    const plait_tensor inputs[] = {{PLAIT_INT64, 2, {1, length}, ids, NULL},
                                   {PLAIT_INT64, 2, {1, length}, mask, NULL},
                                   {PLAIT_INT64, 2, {1, length}, types, NULL}};
    plait_tensor output;
    if (plait_run(model, inputs, 3, &output, 1, NULL)) return fail();
    const float* states = output.data;
    printf("%.7f %.7f %.7f\n", states[0], states[1], states[2]);
    plait_free_tensor(&output);
  }
  plait_free_model(model);
  return 0;
}
