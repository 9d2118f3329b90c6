/* Runs a model through the C API: the export whose symbol is EXPORT, or without that an ONNX file.
 *
 *   run_model FILE THREADS < calls > results
 *
 * A tensor is int64s for its type, its rank, its sizes and its bytes, and then those bytes. Each
 * call is the model's inputs. Each result is a status, and then the outputs, or the length of a
 * message and its text. Loading gives a result too, with the number and the names of the outputs.
 */

#include <plait/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int64_t read_number(void) {
  int64_t number;
  if (fread(&number, sizeof number, 1, stdin) != 1) exit(0);
  return number;
}

static void write_number(int64_t number) { fwrite(&number, sizeof number, 1, stdout); }

static void write_bytes(const void* bytes, size_t count) {
  write_number((int64_t)count);
  fwrite(bytes, 1, count, stdout);
}

static plait_tensor read_tensor(void) {
  plait_tensor tensor = {0};
  tensor.dtype = (int32_t)read_number();
  tensor.rank = (int32_t)read_number();
  for (int axis = 0; axis < tensor.rank; ++axis) tensor.shape[axis] = read_number();
  const size_t bytes = (size_t)read_number();
  void* data = malloc(bytes + 1);
  if (fread(data, 1, bytes, stdin) != bytes) exit(1);
  tensor.data = data;
  return tensor;
}

static void write_tensor(const plait_tensor* tensor) {
  static const size_t widths[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16};
  size_t bytes = widths[tensor->dtype];
  write_number(tensor->dtype);
  write_number(tensor->rank);
  for (int axis = 0; axis < tensor->rank; ++axis) {
    write_number(tensor->shape[axis]);
    bytes *= (size_t)tensor->shape[axis];
  }
  write_bytes(tensor->data, bytes);
}

static int write_status(plait_status status) {
  write_number(status);
  if (status != PLAIT_OK) write_bytes(plait_last_error(), strlen(plait_last_error()));
  return status == PLAIT_OK;
}

static void serve_one_call(const plait_model* model) {
  plait_tensor inputs[8];
  plait_tensor outputs[8];
  const size_t given = plait_input_count(model);
  const size_t made = plait_output_count(model);
  for (size_t n = 0; n < given; ++n) inputs[n] = read_tensor();
  const int has_run = write_status(plait_run(model, inputs, given, outputs, made, NULL));
  for (size_t n = 0; has_run && n < made; ++n) {
    write_tensor(&outputs[n]);
    plait_free_tensor(&outputs[n]);
  }
  for (size_t n = 0; n < given; ++n) free((void*)inputs[n].data);
}

#ifdef EXPORT
extern const plait_export EXPORT;

static double product(const double* arguments, size_t count, void* data) {
  (void)data;
  return arguments[0] * arguments[count - 1];
}

static plait_status load(const char* path, int threads, plait_model** model) {
  plait_register_scalar_function("product", product, NULL);
  return plait_load_export(&EXPORT, path, threads, model);
}
#else
static plait_status load(const char* path, int threads, plait_model** model) {
  return plait_load(path, NULL, threads, NULL, model);
}
#endif

int main(int count, char** words) {
  plait_model* model;
  if (count != 3 || !write_status(load(words[1], atoi(words[2]), &model))) return 0;
  write_number((int64_t)plait_output_count(model));
  for (size_t n = 0; n < plait_output_count(model); ++n) {
    write_bytes(plait_output(model, n)->name, strlen(plait_output(model, n)->name));
  }
  for (;;) serve_one_call(model);
}
