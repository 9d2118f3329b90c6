#pragma once

#include "plait/dtype.h"
#include "plait/error.h"
#include "plait/model.h"
#include "plait/numpy_files.h"
#include "plait/tensor.h"
