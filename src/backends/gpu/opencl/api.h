#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "platform/shared_library.h"

namespace plait::gpu::opencl {

/// The functions of OpenCL 1.2 that Plait calls, from the system's loader.
struct Api {
  /// Throws Error if there is no loader.
  static const Api& get() {
    static const auto* const api = new Api;
    return *api;
  }

  SharedLibrary library{{"libOpenCL.so.1"}};
#define PLAIT_OPENCL_FUNCTION(name) \
  decltype(::name)* name = library[#name]  // NOLINT(bugprone-macro-parentheses)
  PLAIT_OPENCL_FUNCTION(clGetPlatformIDs);
  PLAIT_OPENCL_FUNCTION(clGetDeviceIDs);
  PLAIT_OPENCL_FUNCTION(clGetDeviceInfo);
  PLAIT_OPENCL_FUNCTION(clCreateContext);
  PLAIT_OPENCL_FUNCTION(clCreateCommandQueue);
  PLAIT_OPENCL_FUNCTION(clCreateBuffer);
  PLAIT_OPENCL_FUNCTION(clReleaseMemObject);
  PLAIT_OPENCL_FUNCTION(clEnqueueWriteBuffer);
  PLAIT_OPENCL_FUNCTION(clEnqueueReadBuffer);
  PLAIT_OPENCL_FUNCTION(clEnqueueCopyBuffer);
  PLAIT_OPENCL_FUNCTION(clEnqueueCopyBufferRect);
  PLAIT_OPENCL_FUNCTION(clEnqueueFillBuffer);
  PLAIT_OPENCL_FUNCTION(clEnqueueNDRangeKernel);
  PLAIT_OPENCL_FUNCTION(clFlush);
  PLAIT_OPENCL_FUNCTION(clFinish);
  PLAIT_OPENCL_FUNCTION(clCreateProgramWithSource);
  PLAIT_OPENCL_FUNCTION(clBuildProgram);
  PLAIT_OPENCL_FUNCTION(clGetProgramBuildInfo);
  PLAIT_OPENCL_FUNCTION(clReleaseProgram);
  PLAIT_OPENCL_FUNCTION(clCreateKernel);
  PLAIT_OPENCL_FUNCTION(clGetKernelWorkGroupInfo);
  PLAIT_OPENCL_FUNCTION(clSetKernelArg);
  PLAIT_OPENCL_FUNCTION(clReleaseKernel);
#undef PLAIT_OPENCL_FUNCTION
};

}  // namespace plait::gpu::opencl
