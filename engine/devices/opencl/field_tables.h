#pragma once

#include <vector>

#include "kernels/tasks.h"

namespace parityd {

// The kernels' tables for every field, in the order of Field::id().
std::vector<kernel::FieldTables> MakeFieldTables();

}  // namespace parityd
