// A CUDA runtime that runs nothing, and refuses the launches that a described GPU would refuse.

#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <vector>

#include "ops/common/cuda/runtime.h"

namespace sceneops::fake {

struct Card {
  const char* name;
  int architecture;  // Of the code that it runs, such as 86.
  int multiprocessors;
  int shared_kibibytes;           // The most that one block may opt in to.
  int green_multiprocessors = 0;  // Those of the stream's green context, if it has one.
};

struct Launch {
  size_t blocks;
  int threads;
  size_t shared_bytes;
};

// Makes the card current, and describes it as GpuScope would.
Gpu use(const Card& card);

// Those accepted since use().
const std::vector<Launch>& launches();

}  // namespace sceneops::fake
