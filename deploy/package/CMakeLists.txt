# What `cmake --install` installs. Each component is one Debian package.
include(GNUInstallDirs)

include(runtime.cmake)
include(libraries.cmake)
include(programs.cmake)
include(debian/packages.cmake)
