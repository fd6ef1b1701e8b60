// Applies a code's equations to a device's fingerprints. See kernels/digest.cl.
#pragma once

#include <span>

#include "engine/devices/digest_report.h"
#include "engine/planning/check_equations.h"

namespace parityd {

// Returns whether the fingerprints confirm the outputs and `consistent` of every report. There is
// at least one report, and all use `equations`. One call for many reports is faster than many.
bool VerifyFingerprints(std::span<const DigestReport> reports, const CheckEquations& equations);

}  // namespace parityd
