/* An export of -sort(x) in format version 1, which every later runtime must run. The description is
 * as Plait wrote it. The kernel is C, so that it serves on any architecture; so the one change is
 * that the target is this machine's. Never bring this file up to date. */

#include <stdint.h>

#if defined(__x86_64__)
#define TARGET "ix86-64-v2"
#else
#define TARGET "gaarch64"
#endif

static const char description[] =
    "\247finputs\201\242dnameaxdtype\242edtypegfloat32eshape\202\202\000\202\001\202\000drows\202"
    "\000\202\001\202\001gcolumnsloutput_names\201goutput0eplans\201\243iconstants\200elinks\202"
    "\243fkernel\366fnested\200dsort\243jdescending\364edtypegfloat32flength\202\000\202\001\202"
    "\001gcolumns\243fkernel\000fnested\200dsort\366dplan\250kband_symbol\003fbanded\200gbuffers"
    "\203\245fparent\366hposition\000drole\000estart\000dtype\242edtypegfloat32eshape\202\202\000"
    "\202\001\202\000drows\202\000\202\001\202\001gcolumns\245fparent\366hposition\000drole\003es"
    "tart\000dtype\242edtypegfloat32eshape\202\202\000\202\001\202\000drows\202\000\202\001\202"
    "\001gcolumns\245fparent\366hposition\000drole\002estart\000dtype\242edtypeeint64eshape\202"
    "\202\000\202\001\202\000drows\202\000\202\001\202\001gcolumnsfguards\200loutput_types\201"
    "\242edtypegfloat32eshape\202\202\000\202\001\202\000drows\202\000\202\001\202\001gcolumnsgou"
    "tputs\201\001esteps\202\246fchecks\200dhost\366flaunch\243x\031floating_point_operations\000"
    "mscratch_bytes\202\000\202\020\202\001gcolumnsetasks\202\000\202\001\202\000drowsereads\201"
    "\000pscalar_functions\200fwrites\201\002\246fchecks\201\242fextent\202\000\202\001\202\001gc"
    "olumnsforigin\140dhost\366flaunch\243x\031floating_point_operations\202\000\203\001\202\000d"
    "rows\202\001gcolumnsmscratch_bytes\000etasks\202\000\203\001\202\000drows\203b\057\057\202"
    "\031\007\377\202\001\202\001gcolumns\031\010\000ereads\202\000\002pscalar_functions\200fwrit"
    "es\201\001mthread_symbol\002pscalar_functions\200estate\200ftarget" TARGET
    "nweights_digestx 99aa06d3014798d86001c324468d497f";

/* A task is up to 2048 elements of a row, and the test's rows are shorter. */
static void gather_and_negate(void* const* buffers, const int64_t* symbols, int64_t begin,
                              int64_t end, void* scratch, void* status, const void* context) {
  const float* x = buffers[0];
  const int64_t* order = buffers[1];
  float* result = buffers[2];
  const int64_t columns = symbols[1];
  (void)scratch, (void)status, (void)context;
  for (int64_t n = begin * columns; n < end * columns; ++n)
    result[n] = -x[n - n % columns + order[n]];
}

typedef void Kernel(void* const*, const int64_t*, int64_t, int64_t, void*, void*, const void*);
static Kernel* const kernels[] = {gather_and_negate};

const struct {
  uint64_t format_version;
  const char* description;
  uint64_t description_bytes;
  Kernel* const* kernels;
  void* scalar_slots;
} plait_export_stored = {1, description, sizeof description - 1, kernels, 0};
