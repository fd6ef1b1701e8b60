// Builds and formats the diagnostic report, for parityd and parityctl.
#pragma once

#include <string>

#include "parityd/v1/doctor.pb.h"

namespace parityd {

// The host probe that is OK only if the daemon's device selection includes a GPU.
inline constexpr char kGpuProbe[] = "GPU";

v1::Finding MakeFinding(v1::Verdict verdict, const std::string& detail,
                        const std::string& remedy = "");

// Sets the report's verdict to the most severe of its findings.
void SetOverallVerdict(v1::ExamineResponse& report);

// Formats the report for standard output.
std::string FormatReport(const v1::ExamineResponse& report);

}  // namespace parityd
