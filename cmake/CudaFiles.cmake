# The build needs only cuda.h and nvrtc.h. They come from a CUDA toolkit, or from NVIDIA's wheels.
set(QKILN_CUDA_ROOT "" CACHE PATH "A folder with include/cuda.h and include/nvrtc.h")
if(QKILN_CUDA_ROOT)
  set(cuda_roots ${QKILN_CUDA_ROOT})
else()
  # pip puts the build's site-packages on the prefix path.
  list(TRANSFORM CMAKE_PREFIX_PATH APPEND /nvidia/cu13 OUTPUT_VARIABLE cuda_roots)
  list(APPEND cuda_roots $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda /usr)
endif()

# Found anew each time, so that a change of QKILN_CUDA_ROOT takes effect.
foreach(result QKILN_CUDA_INCLUDE QKILN_NVRTC QKILN_CUDA_STUB)
  unset(${result} CACHE)
endforeach()

find_path(QKILN_CUDA_INCLUDE nvrtc.h PATHS ${cuda_roots} PATH_SUFFIXES include NO_DEFAULT_PATH)
if(NOT QKILN_CUDA_INCLUDE OR NOT EXISTS ${QKILN_CUDA_INCLUDE}/cuda.h)
  message(FATAL_ERROR "cuda.h and nvrtc.h were not found: set QKILN_CUDA_ROOT, or let ./dev build fetch them")
endif()

# The library looks here for NVRTC after the loader's own path.
find_library(QKILN_NVRTC NAMES libnvrtc.so.13 libnvrtc.so.12
  PATHS ${QKILN_CUDA_INCLUDE}/.. PATH_SUFFIXES lib64 lib lib/${CMAKE_LIBRARY_ARCHITECTURE} NO_DEFAULT_PATH)

# For programs that link the Driver API. The wheels have none.
find_library(QKILN_CUDA_STUB NAMES cuda PATHS ${QKILN_CUDA_INCLUDE}/..
  PATH_SUFFIXES lib64/stubs lib/stubs lib/${CMAKE_LIBRARY_ARCHITECTURE}/stubs NO_DEFAULT_PATH)

add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${QKILN_CUDA_INCLUDE})
