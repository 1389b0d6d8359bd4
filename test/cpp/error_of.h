#pragma once

#include <string>

#include "serving/error.h"

namespace sceneops {

/// The message of the serving::Error that `action` throws, or "none".
template <typename Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const serving::Error& error) {
    return error.what();
  }
  return "none";
}

}  // namespace sceneops
