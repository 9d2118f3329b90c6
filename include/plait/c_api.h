#ifndef PLAIT_C_API_H
#define PLAIT_C_API_H

/* Plait for C. libplait has all of it, and libplait_runtime all but plait_load.
 *
 * No function throws or aborts. One that fails gives a status, leaves a message for
 * plait_last_error, and changes nothing. Any number of threads may use one model at once. */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* NOLINTBEGIN(performance-enum-size) */
typedef enum plait_status {
  PLAIT_OK = 0,
  /* Anything else, such as running out of memory. */
  PLAIT_ERROR = 1,
  PLAIT_FORMAT_ERROR = 2,
  PLAIT_UNSUPPORTED = 3,
  PLAIT_ARGUMENT_ERROR = 4,
  PLAIT_CANCELLED = 5
} plait_status;

/* The later types of plait::DType pass too, by their numbers there. Strings do not. */
typedef enum plait_dtype {
  PLAIT_BOOL = 0,
  PLAIT_INT8,
  PLAIT_INT16,
  PLAIT_INT32,
  PLAIT_INT64,
  PLAIT_UINT8,
  PLAIT_UINT16,
  PLAIT_UINT32,
  PLAIT_UINT64,
  PLAIT_FLOAT16,
  PLAIT_BFLOAT16,
  PLAIT_FLOAT32,
  PLAIT_FLOAT64,
  PLAIT_COMPLEX64,
  PLAIT_COMPLEX128,
  PLAIT_INT4
} plait_dtype;
/* NOLINTEND(performance-enum-size) */

#define PLAIT_MAX_RANK 16

/* Elements in row-major order. An input is read in place, and has no owner. */
typedef struct plait_tensor {
  int32_t dtype;
  int32_t rank;
  int64_t shape[PLAIT_MAX_RANK];
  const void* data;
  void* owner;
} plait_tensor;

/* An input or output. An open size is -1, and so are an open rank and an unknown type. */
typedef struct plait_description {
  const char* name;
  int32_t dtype;
  int32_t rank;
  int64_t shape[PLAIT_MAX_RANK];
} plait_description;

typedef struct plait_model plait_model;
typedef struct plait_cancellation plait_cancellation;
/* The object file of an export defines one, and its header declares it. */
typedef struct plait_export plait_export;

/* The message of this thread's last failure, valid until its next. */
const char* plait_last_error(void);

/* For both, 0 `threads` means PLAIT_THREADS, or else every core that the process may use. */

/* Compiles an ONNX file. A null `device` is the CPU, and `cancellation` may be null. */
plait_status plait_load(const char* path, const char* device, int threads,
                        const plait_cancellation* cancellation, plait_model** model);
plait_status plait_load_export(const plait_export* code, const char* weights_path, int threads,
                               plait_model** model);
/* Outputs outlive it. Like the other two that free, it takes null. */
void plait_free_model(plait_model* model);

/* These last as long as the model. A position past the end gives null. */
size_t plait_input_count(const plait_model* model);
size_t plait_output_count(const plait_model* model);
const plait_description* plait_input(const plait_model* model, size_t position);
const plait_description* plait_output(const plait_model* model, size_t position);

/* Both lists are in the model's order. Each output must be freed. `cancellation` may be null. */
plait_status plait_run(const plait_model* model, const plait_tensor* inputs, size_t input_count,
                       plait_tensor* outputs, size_t output_count,
                       const plait_cancellation* cancellation);
void plait_free_tensor(plait_tensor* output);

/* The working memory and the outputs of a call on such inputs. */
plait_status plait_peak_memory(const plait_model* model, const plait_tensor* inputs,
                               size_t input_count, int64_t* bytes);

/* As in plait/memory.h. A negative limit is none. */
int64_t plait_memory_in_use(void);
void plait_set_memory_limit(int64_t bytes);
void plait_release_memory(void);

/* plait_cancel stops the calls that were given it, now and later. Any thread or a signal handler
 * may call it. */
plait_status plait_create_cancellation(plait_cancellation** cancellation);
void plait_cancel(const plait_cancellation* cancellation);
void plait_free_cancellation(plait_cancellation* cancellation);

/* Supplies a scalar function that an export calls, before it is loaded. Several threads may call
 * `function` at once. */
plait_status plait_register_scalar_function(const char* name,
                                            double (*function)(const double* arguments,
                                                               size_t count, void* data),
                                            void* data);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
