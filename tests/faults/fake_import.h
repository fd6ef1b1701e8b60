#pragma once

#include <CL/cl_ext.h>

namespace parityd::testing {

// Whether `buffer` is an imported memfd that commands may not use now.
bool IsUnacquiredImport(cl_mem buffer);

}  // namespace parityd::testing
