// The first argument of a kernel entry point, which says where it runs. on_device() in
// torch/launch.h supplies it, and overloading picks the entry point in cpu/ or in cuda/.

#pragma once

struct CUstream_st;

namespace sceneops {

struct Cpu {};

// The current CUDA device.
struct Gpu {
  CUstream_st* stream;  // A cudaStream_t, spelled so that a build without CUDA can read this file.
  int multiprocessors;
  int shared_bytes;  // The most shared memory that one block may ask for.
};

}  // namespace sceneops
