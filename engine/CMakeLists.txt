# One library for each directory. Each depends only on those before it.
foreach(directory field codes planning devices devices/cpu verification devices/opencl operations)
  add_subdirectory(${directory})
endforeach()
