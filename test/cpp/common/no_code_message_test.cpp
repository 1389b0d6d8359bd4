#include "ops/common/cuda/no_code_message.h"

#include <gtest/gtest.h>

namespace sceneops {
namespace {

TEST(NoCodeMessage, NamesTheGpuTheBuildAndTheRemedy) {
  EXPECT_EQ(no_code_message("NVIDIA H100", 9, 0, "7.5 8.0"),
            "sceneops has no code for this GPU, NVIDIA H100 (compute capability 9.0): it was built "
            "for 7.5 8.0. Build it again with TORCH_CUDA_ARCH_LIST=\"9.0\".");
}

TEST(NoCodeMessage, SaysWhereACooperativeKernelCanRun) {
  EXPECT_EQ(no_cooperative_launch_message("Tesla M40", 5, 2),
            "This sceneops operator needs cooperative launch, which Tesla M40 (compute capability "
            "5.2) does not offer. Run it on the CPU, or on a GPU of compute capability 6.0 or "
            "later.");
}

}  // namespace
}  // namespace sceneops
