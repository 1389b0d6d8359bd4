#include "ops/common/cuda/no_code_message.h"

#include <gtest/gtest.h>

namespace sceneops {
namespace {

TEST(NoCodeMessage, NamesTheGpuTheBuildAndTheRemedy) {
  EXPECT_EQ(no_code_message("NVIDIA H100", 9, 0, "7.5 8.0"),
            "sceneops has no code for this GPU, NVIDIA H100 (compute capability 9.0): it was built "
            "for 7.5 8.0. Build it again with TORCH_CUDA_ARCH_LIST=\"9.0\".");
}

}  // namespace
}  // namespace sceneops
