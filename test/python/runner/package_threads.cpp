// Eight threads share one runner of test_package_guard.py's package. Each must get the right
// result, or the message of its own mistake.

#include <ATen/ops/full.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <atomic>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

namespace {

bool is_answered(torch::inductor::AOTIModelPackageLoader& loader, int64_t width, int64_t length) {
  const at::Tensor points = at::rand({3, 6, 2}).permute({2, 1, 0});
  try {
    const std::vector<at::Tensor> results =
        loader.run({at::rand({1, 3, 4, width}), points, at::full({2}, length, at::kLong),
                    at::zeros({5, 1}, at::kInt), at::zeros({2, 3})});
    return width == 5 && length <= 6 && results.at(1).equal(points.add(length));
  } catch (const std::exception& error) {
    const std::string cause = width != 5 ? "got float32 (1, 3, 4, " + std::to_string(width) + ")"
                                         : "got " + std::to_string(length);
    return (width != 5 || length > 6) && std::string(error.what()).find(cause) != std::string::npos;
  }
}

}  // namespace

int main(int /*argc*/, char** argv) {
  torch::inductor::AOTIModelPackageLoader loader(argv[1]);
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> threads;
    for (int64_t i = 0; i < 8; ++i) {
      threads.emplace_back([&, i] {
        for (int call = 0; call < 30; ++call) {
          wrong += is_answered(loader, 5, i % 7) ? 0 : 1;
          wrong += is_answered(loader, 6 + i, 6) ? 0 : 1;
          wrong += is_answered(loader, 5, 100 + i) ? 0 : 1;
        }
      });
    }
  }
  std::cout << wrong << " wrong answers\n";
  return wrong == 0 ? 0 : 1;
}
