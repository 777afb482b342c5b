# Makes llama-cpp-python compile only the library that antmoot calls. Before `pip install '.[local]'`, set the
# environment variable CMAKE_TOOLCHAIN_FILE to this file's absolute path. CMAKE_ARGS still selects a GPU backend.

# llama-cpp-python forces this cache entry on. A normal variable takes precedence over it, whereas -D does not.
set(LLAMA_BUILD_COMMON OFF)
set(LLAVA_BUILD OFF)

# The compute kernels are in the `ggml` targets, which keep their flags. These settings are tested only with GCC.
function(antmoot_configure_llama)
  if(NOT TARGET llama OR NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    return()
  endif()
  target_precompile_headers(llama PRIVATE
    <algorithm> <array> <cmath> <functional> <map> <memory> <set> <sstream> <string> <unordered_map>
    <unordered_set> <vector>)
  set_target_properties(llama PROPERTIES UNITY_BUILD_BATCH_SIZE 48)

  # Only the sources that loop over tokens, cache cells or weights need full optimization. They skip the
  # precompiled header, because GCC 12 crashes if it was compiled at another optimization level.
  target_compile_options(llama PRIVATE -O1)
  get_target_property(source_directory llama SOURCE_DIR)
  file(GLOB hot_sources "${source_directory}/*.cpp")
  list(FILTER hot_sources INCLUDE REGEX "/(llama-(batch|context|graph|kv-cache|quant|vocab)|unicode)\\.cpp$")
  set_source_files_properties(${hot_sources} TARGET_DIRECTORY llama
    PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
endfunction()
cmake_language(DEFER CALL antmoot_configure_llama)
