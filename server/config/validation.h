#pragma once

#include <vector>

#include "server/config/settings.h"
#include "server/diagnostics/doctor.h"

namespace parityd {

// Runs start-up's checks of the addresses, TLS files and memory sizes, without side effects. An
// address that is in use passes, because the daemon may already be running.
std::vector<SettingCheck> CheckSettings(const Settings& settings, bool can_open_devices);

}  // namespace parityd
