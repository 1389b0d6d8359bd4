// Runs a saved flow model, such as the demo's pwcnet.pt, on noise that moves 3 pixels to the right.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/rand.h>
#include <c10/core/InferenceMode.h>
#include <dlfcn.h>
#include <torch/csrc/jit/serialization/import.h>

#include <cmath>
#include <exception>
#include <iostream>

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    std::cerr << "usage: " << argv[0] << " MODEL.pt [path/to/libsceneops.so]\n";
    return 2;
  }
  // The operators register themselves as the library loads, which must be before the model does.
  if (argc == 3 && dlopen(argv[2], RTLD_NOW | RTLD_LOCAL) == nullptr) {
    std::cerr << dlerror() << '\n';
    return 1;
  }
  try {
    const c10::InferenceMode no_gradients;
    torch::jit::Module model = torch::jit::load(argv[1]);
    // Blocks of 4x4 pixels, since a pyramid's coarse levels cannot match finer noise.
    const at::Tensor noise = at::rand({1, 3, 32, 32}, at::detail::createCPUGenerator(0));
    const at::Tensor first = noise.repeat_interleave(4, 2).repeat_interleave(4, 3);
    const at::Tensor flow = model.forward({first, first.roll(3, -1)}).toTensor()[0];
    std::cout << "median flow: " << std::lround(flow[0].median().item<float>()) << ", "
              << std::lround(flow[1].median().item<float>()) << " px\n";
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
