#pragma once

#include "engine/field/field.h"
#include "kernels/tasks.h"

namespace parityd {

// Draws random keys for the digest kernel.
void DrawFingerprintKeys(const Field& field, kernel::FieldTables& tables);

}  // namespace parityd
