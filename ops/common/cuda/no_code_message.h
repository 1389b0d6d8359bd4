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

// For a GPU that cannot run kernels with grid barriers, whatever the library was built for.
inline std::string no_cooperative_launch_message(std::string_view gpu, int major, int minor) {
  return "This sceneops operator needs cooperative launch, which " + std::string(gpu) +
         " (compute capability " + std::to_string(major) + "." + std::to_string(minor) +
         ") does not offer. Run it on the CPU, or on a GPU of compute capability 6.0 or later.";
}

}  // namespace sceneops
