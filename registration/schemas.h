// What the families' schemas share.

#pragma once

#include <torch/library.h>

#include <initializer_list>
#include <string>
#include <vector>

namespace sceneops {

inline const std::vector<at::Tag> kCompilable{at::Tag::pt2_compliant_tag};
// Inside a compiler's CUDA graph, these operators would skip their checks or could not wait.
inline const std::vector<at::Tag> kWaiting{at::Tag::pt2_compliant_tag, at::Tag::cudagraph_unsafe};
// These wait for the size of their result.
inline const std::vector<at::Tag> kSizedByData{
    at::Tag::pt2_compliant_tag, at::Tag::dynamic_output_shape, at::Tag::cudagraph_unsafe};

template <class... Parts>
c10::FunctionSchema joined_schema(const Parts&... parts) {
  return torch::schema((std::string() + ... + parts).c_str());
}

// For the Autograd entries of operators that have no derivative.
inline void skip_autograd(torch::Library& m, std::initializer_list<const char*> names) {
  for (const char* name : names) m.impl(name, torch::CppFunction::makeFallthrough());
}

}  // namespace sceneops
