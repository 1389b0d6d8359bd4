// Registers a family's entries for each device. `function` is a function template that takes the
// device type as its template argument, and the torch::Library.

#pragma once

#include <torch/library.h>

// NOLINTBEGIN(bugprone-macro-parentheses): the name of a template cannot have them.
#define SCENEOPS_REGISTER_FOR(key, device, function) \
  TORCH_LIBRARY_IMPL(sceneops, key, m) {             \
    function<c10::DeviceType::device>(m);            \
  }
// NOLINTEND(bugprone-macro-parentheses)

#ifdef SCENEOPS_WITH_CUDA
#define SCENEOPS_REGISTER_CUDA(function) SCENEOPS_REGISTER_FOR(CUDA, CUDA, function)
#else
#define SCENEOPS_REGISTER_CUDA(function)
#endif

#define SCENEOPS_REGISTER_DEVICES(function) \
  SCENEOPS_REGISTER_FOR(CPU, CPU, function) \
  SCENEOPS_REGISTER_CUDA(function)          \
  SCENEOPS_REGISTER_FOR(Meta, Meta, function)

#define SCENEOPS_REGISTER_AUTOCAST(function)        \
  SCENEOPS_REGISTER_FOR(AutocastCPU, CPU, function) \
  SCENEOPS_REGISTER_FOR(AutocastCUDA, CUDA, function)
