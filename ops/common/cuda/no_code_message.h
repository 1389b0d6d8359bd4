#pragma once

#include <string>
#include <string_view>

namespace sceneops {

// For a GPU that none of the library's architectures, `built`, can serve.
inline std::string no_code_message(std::string_view gpu, int major, int minor,
                                   std::string_view built) {
  const std::string needed = std::to_string(major) + "." + std::to_string(minor);
  return "sceneops has no code for this GPU, " + std::string(gpu) + " (compute capability " +
         needed + "): it was built for " + std::string(built) +
         ". Build it again with TORCH_CUDA_ARCH_LIST=\"" + needed + "\".";
}

}  // namespace sceneops
