// setup.py compiles this file once for each instruction set, with INSTRUCTION_SET and VECTOR_BITS defined.
#include "attention.h"
#include "norm.h"

namespace bioseqlm {
const Kernels INSTRUCTION_SET = {attend, add_norm};
}
