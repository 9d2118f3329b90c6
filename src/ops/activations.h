#pragma once

#include "graph/primitives.h"
#include "plait/activations.h"
