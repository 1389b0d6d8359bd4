// What the families' schemas share.

#pragma once

#include <torch/library.h>

#include <initializer_list>
#include <string>
#include <vector>

#include "registration/define.h"

namespace sceneops {

template <class... Parts>
c10::FunctionSchema joined_schema(const Parts&... parts) {
  return torch::schema((std::string() + ... + parts).c_str());
}

// For the Autograd entries of operators that have no derivative.
inline void skip_autograd(torch::Library& m, std::initializer_list<const char*> names) {
  for (const char* name : names) m.impl(name, torch::CppFunction::makeFallthrough());
}

}  // namespace sceneops
