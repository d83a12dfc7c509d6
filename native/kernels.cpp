// setup.py compiles this file once for each instruction set, with INSTRUCTION_SET and VECTOR_BITS defined.
#include "attention.h"
#include "attention_gradient.h"
#include "linear.h"
#include "norm.h"

namespace bioseqlm {
const Kernels INSTRUCTION_SET = {attend, attention_gradient, add_norm, kLanes == 8 ? linear : nullptr};
}
